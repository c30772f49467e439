//! Runs the two passes over a block of channels, on one thread or on a team. The tiles are the same either way, and
//! their sums are added in the same order, so the results have the same bits.

use std::{marker::PhantomData, ops::Range};

use polyop_handle::{Element, Result, Stream};
use polyop_ops::Activation;

use super::affine::{ACTIVATION, Affine, CLAMP, Coefficients, PLUS_DY};
use crate::{
    activation::Epilogue,
    normalization::{moments::Sums, plan::Plan, reduce::Inputs},
    scratch::Scratch,
    simd::{MAX_LANES, Vector},
    span::{SharedMut, Span, SpanMut},
    threads::Team,
};

/// A large call without a reduction has a task for about this many tiles, so that other threads can steal from a
/// slow one.
const TILES_PER_TASK: usize = 16;

/// From so many threads on, adding up the sums of the tiles is a parallel loop too, with so many sums for each task.
const MIN_MERGING_THREADS: usize = 8;
const MERGED_SUMS_PER_TASK: usize = 2048;

/// A tensor that is read: the caller's, or `None` to read the output.
pub(super) type Source<'a, T> = Option<&'a [T]>;

/// One block of channels of one image, or some tiles of one. While this exists, only its own team touches those
/// elements.
pub(super) struct Block<'a, V, T> {
    image: usize,
    pub channels: Range<usize>,
    /// The tiles that it writes. They are all the block's tiles, unless the call has no reduction.
    tiles: Range<usize>,
    plan: &'a Plan,
    out: &'a SharedMut<'a, T>,
    team: &'a Team,
    /// The workspace for the sums of each tile. It is empty for a team of one.
    tile_sums: &'a mut [f64],
    vector: PhantomData<fn() -> V>,
}

/// Calls `process` for each block, and decides whether the threads share out the blocks or the tiles of each.
pub(super) fn for_each_block<V: Vector, T: Element>(
    plan: &Plan,
    stream: Option<&dyn Stream>,
    tile_sums: &mut [f64],
    out: &mut [T],
    process: impl Fn(Block<'_, V, T>) + Sync,
) -> Result<()> {
    let team = Team::of(stream, plan.blocks() * plan.tiles())?;
    let out = SharedMut::new(out);
    let run = |block: usize, tiles: Range<usize>, team: &Team, tile_sums: &mut [f64]| {
        let (image, channels) = plan.block(block);
        process(Block { image, channels, tiles, plan, out: &out, team, tile_sums, vector: PhantomData });
    };
    if plan.prefers_whole_blocks(team.size()) {
        team.for_each(plan.blocks(), &|block| run(block, 0..plan.tiles(), &Team::ALONE, &mut []));
    } else if !plan.reduces {
        // Each task computes the block's coefficients again, which costs less than loading them from another core's
        // cache.
        let shares = plan.tiles().min(team.size().max(plan.tiles() / TILES_PER_TASK));
        team.for_each(plan.blocks() * shares, &|task| {
            let (share, block) = (task / plan.blocks(), task % plan.blocks());
            let tiles = plan.tiles() * share / shares..plan.tiles() * (share + 1) / shares;
            run(block, tiles, &Team::ALONE, &mut []);
        });
    } else {
        (0..plan.blocks()).for_each(|block| run(block, 0..plan.tiles(), &team, tile_sums));
    }
    Ok(())
}

impl<'a, V: Vector, T: Element> Block<'a, V, T> {
    /// The indices of its statistics.
    pub(super) fn statistics(&self) -> Range<usize> {
        let index =
            |channel: usize| (self.image * self.plan.channels + channel) / self.plan.channels_per_stat;
        index(self.channels.start)..index(self.channels.end)
    }

    /// `range` of a small output, which must belong to this block. Where several tasks share a block, only the
    /// first gets it.
    fn claim<'b, A: Copy>(
        &self,
        tensor: &Option<SharedMut<'b, A>>,
        range: Range<usize>,
    ) -> Option<SpanMut<'b, A>> {
        let tensor = tensor.as_ref().filter(|_| self.tiles.start == 0);
        // SAFETY: blocks have no channel of an image in common, only one task has a block's first tile, and a span
        // stays on its thread.
        tensor.map(|tensor| unsafe { tensor.claim() }.slice(range.start, range.len()))
    }

    /// Its part of an output that has a value for each statistic.
    pub(super) fn own_statistics<'b, A: Copy>(
        &self,
        tensor: &Option<SharedMut<'b, A>>,
    ) -> Option<SpanMut<'b, A>> {
        self.claim(tensor, self.statistics())
    }

    /// Its channels of its image's row of partial sums.
    pub(super) fn own_partials<'b, A: Copy>(
        &self,
        partials: &Option<SharedMut<'b, A>>,
    ) -> Option<SpanMut<'b, A>> {
        let first = self.image * self.plan.channels;
        self.claim(partials, first + self.channels.start..first + self.channels.end)
    }

    /// All of `source`, of which only this block's elements may be read.
    #[inline(always)]
    fn span<'b>(out: &SharedMut<'b, T>, source: Source<'b, T>) -> Span<'b, T> {
        // SAFETY: in place, an element is read by its own block before the affine pass, and then by the one task
        // that writes it.
        source.map_or_else(|| *unsafe { out.claim() }, Span::new)
    }

    /// A function that reads one element of `x`, by its row in the image, its channel in the block, and its index
    /// in the plane.
    #[inline(always)]
    pub(super) fn reader<'b>(&self, x: Source<'b, T>) -> impl Fn(usize, usize, usize) -> f64 + use<'b, V, T>
    where
        'a: 'b,
    {
        let x = Self::span(self.out, x);
        let plan = self.plan;
        let first_row = self.image * plan.outer;
        let first_channel = self.channels.start;
        #[inline(always)]
        move |row, c, inner| x.get(plan.offset(first_row + row, first_channel + c, inner)).to_f64()
    }

    /// The reduction pass: sets the sums of each channel of the block.
    pub(super) fn reduce<const WITH_DY: bool>(
        &mut self,
        x: Source<'_, T>,
        dy: Source<'_, T>,
        centers: &[V::Scalar],
        totals: Sums<&mut [f64]>,
    ) {
        let Self { image, plan, out, ref channels, .. } = *self;
        let count = channels.len();
        // A tile's sums are one array: `sum` for each channel, and then `dot`.
        let reduce_tile = |index: usize, sums: &mut [f64]| {
            sums.fill(0.0);
            let inputs = Inputs::<T, WITH_DY> { x: Self::span(out, x), dy: Self::span(out, dy) };
            let tile = plan.tile(image, channels, index);
            let (sum, dot) = sums.split_at_mut(count);
            V::vectorize(
                #[inline(always)]
                || inputs.reduce_tile::<V>(plan, &tile, centers, Sums { sum, dot }),
            );
        };
        totals.sum.fill(0.0);
        totals.dot.fill(0.0);
        let add = |totals: &mut [f64], sums: &[f64]| {
            totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum)
        };
        if self.tile_sums.is_empty() {
            let mut scratch = Scratch::take();
            let [sums] = scratch.arrays(2 * count);
            for tile in 0..plan.tiles() {
                reduce_tile(tile, sums);
                add(totals.sum, &sums[..count]);
                add(totals.dot, &sums[count..]);
            }
            return;
        }
        let tile_sums = &mut self.tile_sums[..plan.tiles() * 2 * count];
        let shared = SharedMut::new(tile_sums);
        self.team.for_each(plan.tiles(), &|tile| {
            // The sums are accumulated in scratch memory, since in the workspace neighbouring tiles would have
            // false sharing.
            let mut scratch = Scratch::take();
            let [sums] = scratch.arrays(2 * count);
            reduce_tile(tile, sums);
            // SAFETY: each tile has its own range.
            let own = unsafe { shared.claim() }.slice(tile * 2 * count, 2 * count);
            sums.iter().enumerate().for_each(|(index, &sum)| own.set(index, sum));
        });
        // On a large team, one thread would take longer to add up the tiles' sums than all took to compute them.
        let chunk_len = (MERGED_SUMS_PER_TASK / plan.tiles()).next_multiple_of(MAX_LANES);
        let merging_team = if self.team.size() >= MIN_MERGING_THREADS { self.team } else { &Team::ALONE };
        let mut scratch = Scratch::take();
        let [merged] = scratch.arrays::<f64, 1>(2 * count);
        merging_team.for_each_chunk(merged, chunk_len, &|chunk, merged| {
            merged.fill(0.0);
            tile_sums.chunks(2 * count).for_each(|sums| add(merged, &sums[chunk * chunk_len..]));
        });
        totals.sum.copy_from_slice(&merged[..count]);
        totals.dot.copy_from_slice(&merged[count..]);
    }

    /// Writes `activation(affine(x))`, or with a `dy`, `dy·activation′(affine(x))`.
    pub(super) fn write(
        &self,
        x: Source<'_, T>,
        dy: Option<Source<'_, T>>,
        coefficients: &Coefficients<&[V::Scalar]>,
        epilogue: &Epilogue,
    ) {
        match epilogue.clamp.is_some() && dy.is_none() {
            true => self.affine_pass::<CLAMP>(x, dy, coefficients, epilogue),
            false => self.affine_pass::<ACTIVATION>(x, dy, coefficients, epilogue),
        }
    }

    /// Writes `affine(x) + dy·dy_scale`.
    pub(super) fn write_gradient(
        &self,
        x: Source<'_, T>,
        dy: Source<'_, T>,
        coefficients: &Coefficients<&[V::Scalar]>,
    ) {
        let epilogue = Epilogue::new(Activation::identity(), self.plan.store);
        self.affine_pass::<PLUS_DY>(x, Some(dy), coefficients, &epilogue);
    }

    fn affine_pass<const MODE: u8>(
        &self,
        x: Source<'_, T>,
        dy: Option<Source<'_, T>>,
        coefficients: &Coefficients<&[V::Scalar]>,
        epilogue: &Epilogue,
    ) {
        let Self { image, plan, out, channels, tiles, .. } = self;
        // The order of this pass changes no result, so tiles are split further if threads would be idle.
        let parts = (self.team.size() / tiles.len()).clamp(1, plan.min_tile_rows());
        self.team.for_each(tiles.len() * parts, &|index| {
            // SAFETY: tiles have no element in common.
            let own = unsafe { out.claim() };
            let affine = Affine::<T, MODE> {
                x: Self::span(out, x),
                dy: dy.map(|dy| Self::span(out, dy)),
                out: own,
                epilogue: *epilogue,
                prefetch_distance: plan.prefetch_distance,
            };
            let tile = plan.tile(*image, channels, tiles.start + index / parts).part(parts, index % parts);
            V::vectorize(
                #[inline(always)]
                || affine.apply::<V>(plan, &tile, coefficients),
            );
        });
    }
}
