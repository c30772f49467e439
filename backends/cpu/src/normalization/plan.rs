//! The blocking of a normalization. Each `outer × channels × inner` image is split into *blocks* of channels, which
//! should fit the L2, and each block into *tiles*, which are the parallel tasks of a split reduction.
//!
//! The split does not depend on the number of threads, so neither does the order in which sums are added.

use std::ops::Range;

use polyop_handle::{DType, Element, Isa, Result, ViewMut};
use polyop_ops::normalization::{Arranged, NormalizationKind, Shape};

use crate::{
    caches,
    partition::Target,
    simd::{MAX_LANES, Store},
    threads::PLANNED_THREADS,
};

/// The most channels of a block, and the most columns that have a coefficient or a sum each. Four such arrays take
/// half the L1.
pub(super) const MAX_COLUMNS: usize = 1024;

/// Blocks that are strips of the same rows have at least this many columns, so that each reads several cache lines
/// of a row.
const MIN_STRIP_COLUMNS: usize = 128;

/// Vectors along planes shorter than this would spend most of their time on tails.
const SHORT_PLANE: usize = 2 * MAX_LANES;

/// From this many rows on, it pays to expand the coefficients to one for each column.
const MANY_ROWS: usize = 16;

/// The input of a task: a few microseconds of work, which is the least that is worth handing to a worker that is awake.
const TASK_BYTES: usize = 48 << 10;

/// The hardware prefetcher follows a stream only within a page.
const PAGE_BYTES: usize = 4096;

/// A tile has at least this many values of each channel, which keeps its two f64 sums under 2% of its input.
const MIN_TILE_VALUES: usize = 256;

/// Images take turns with one workspace, so with several of them tiles may be smaller, by up to this factor.
const MAX_IMAGES_PER_WORKSPACE: usize = 4;

/// The tiles of a block: enough for 64 threads to balance, and few enough for one thread to add up their sums.
const MAX_TILES: usize = 256;

/// A contiguous range of this many values is read at full speed.
const LONG_RUN: usize = 4096;

/// The fewest rows that share a row of partial gradients of gamma and beta, which keeps the partials at 3% of the
/// input.
const MIN_ROWS_PER_PARTIAL: usize = 64;

/// A channel of an image with fewer values than this, or a row with fewer, goes to `small_planes`. Measured on a
/// Zen 5, where the other kernels spend 10 ns on each.
const FEW_VALUES: usize = 32;

/// The elements of a tile of `small_planes`, whose dozen arrays then fit the L1.
const SMALL_TILE: usize = 1024;

/// The tiles of a task of `small_planes`, which share the work of repeating gamma and beta.
const SMALL_TILES_PER_TASK: usize = 8;

/// The prefetch distance in elements, where the L2 has no room for the next block.
const NEAR_PREFETCH_DISTANCE: usize = 512;

/// Whole blocks are the tasks if they keep at least this fraction as many threads busy as tiles would, since tiles
/// cost two joins for each block. Where blocks are strips of the same rows, they have false sharing at their edges,
/// and must do better than tiles.
const BLOCK_HANDICAP: f64 = 0.85;
const STRIP_HANDICAP: f64 = 1.15;

/// The dimension along which vectors lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Vectorization {
    /// For NCHW: along a plane of `inner` elements, with one channel's coefficients broadcast.
    AlongPlanes,
    /// For NHWC, and NCHW with short planes: along a row of `channels × inner` columns, each with its own
    /// coefficients and sums.
    AcrossChannels,
}

/// The elements of one tile of one block.
#[derive(Clone, Debug)]
pub(super) struct Tile {
    /// Indices along `outer`, counted through all images.
    pub rows: Range<usize>,
    pub channels: Range<usize>,
    /// All of `0..inner`, unless planes are long.
    pub inner: Range<usize>,
}

impl Tile {
    /// Number `index` of `parts` nearly equal ranges of its rows.
    pub(super) fn part(self, parts: usize, index: usize) -> Self {
        let rows = even_range(self.rows.len(), parts, index, 1);
        Self { rows: self.rows.start + rows.start..self.rows.start + rows.end, ..self }
    }
}

#[derive(Debug)]
pub(super) struct Plan {
    pub isa: Isa,
    /// The dtype in which the kernel gets the large tensors, and the one that the caller has. Without SIMD, 16-bit floats come as f32.
    pub dtype: DType,
    pub given_dtype: DType,
    pub images: usize,
    pub outer: usize,
    pub channels: usize,
    pub inner: usize,
    /// The neighbouring channels that share a statistic. No block splits them.
    pub channels_per_stat: usize,
    /// Whether the kind is `layer` or `rms`, whose images are rows.
    pub is_row_wise: bool,
    /// False for `rms`, which subtracts no mean.
    pub is_centered: bool,
    pub zeroes_infinite_invstd: bool,
    /// Whether the call has a reduction over the tensor. Inference has none.
    pub reduces: bool,

    /// The rows of partial sums in the split reduction over images, or 0 if there is none, and the images that
    /// share a row.
    pub partial_rows: usize,
    pub images_per_partial: usize,
    /// Whether there is one row of partial gradients, which is then written straight to `grad_gamma` and `grad_beta`.
    pub partials_are_results: bool,

    pub vectorization: Vectorization,
    pub store: Store,
    /// Whether the tensors are several times the L2, so that [`Vectorization::AcrossChannels`] prefetches them.
    pub exceeds_l2: bool,
    /// In elements, for the affine pass. If the L2 holds two blocks, it prefetches the same place of the next block.
    pub prefetch_distance: usize,

    pub block_channels: usize,
    /// A tile is one of `row_tiles` ranges of rows, and one of `plane_tiles` ranges of each plane.
    row_tiles: usize,
    plane_tiles: usize,
    /// The images of a tile of `small_planes`, or 0 for the other kernels.
    pub small_tile_images: usize,
}

/// Range `index` of `parts` nearly equal ranges of `0..len`, with boundaries at multiples of `granularity`.
fn even_range(len: usize, parts: usize, index: usize, granularity: usize) -> Range<usize> {
    let boundary = |index: usize| {
        if index == parts {
            len
        } else {
            (len as u128 * index as u128 / parts as u128) as usize / granularity * granularity
        }
    };
    boundary(index)..boundary(index + 1)
}

/// The channels of a block. `channel_bytes` is what the reduction reads of one channel of one image.
fn block_channels(
    shape: &Shape,
    dtype: DType,
    vectorization: Vectorization,
    channel_bytes: usize,
    max_tiles: usize,
) -> usize {
    let Shape { channels, inner, channels_per_stat, .. } = *shape;
    let widest = match vectorization {
        // With too few rows for several tiles, the parallelism has to come from narrower blocks.
        Vectorization::AcrossChannels if max_tiles == 1 => {
            (2 * TASK_BYTES / channel_bytes * inner).clamp(MIN_STRIP_COLUMNS, MAX_COLUMNS) / inner
        }
        Vectorization::AcrossChannels => MAX_COLUMNS / inner,
        // Enough channels to make a task. Short planes take more, to read whole pages, as long as the block fits
        // half the L2.
        Vectorization::AlongPlanes => {
            let for_a_page =
                (PAGE_BYTES / (inner * dtype.size_in_bytes())).min(caches::l2_bytes() / 2 / channel_bytes);
            (TASK_BYTES / channel_bytes).max(for_a_page).clamp(1, MAX_COLUMNS)
        }
    };
    let balanced = channels.div_ceil(channels.div_ceil(widest).max(1)).max(1);
    balanced
        .next_multiple_of(MAX_LANES)
        .min(widest)
        .next_multiple_of(channels_per_stat.max(1))
        .min(channels)
        .max(1)
}

impl Plan {
    pub(super) fn new(isa: Isa, [dtype, given_dtype]: [DType; 2], arranged: &Arranged) -> Self {
        let Arranged { shape, inputs, reduces, sums_over_images, uses_input_stats, .. } = *arranged;
        let Shape { images, outer, channels, inner, channels_per_stat, layout, .. } = shape;
        let values = outer * inner;
        let input_bytes = dtype.size_in_bytes() * inputs;
        let channel_bytes = (values * input_bytes).max(1);

        let is_across_channels = inner < if outer < MANY_ROWS { MAX_LANES } else { SHORT_PLANE };
        let vectorization =
            if is_across_channels { Vectorization::AcrossChannels } else { Vectorization::AlongPlanes };
        let min_tile_values =
            MIN_TILE_VALUES / if is_across_channels { images.clamp(1, MAX_IMAGES_PER_WORKSPACE) } else { 1 };
        let max_tiles =
            if reduces { 1 << (values / min_tile_values).clamp(1, MAX_TILES).ilog2() } else { MAX_TILES };
        let mut block_channels = block_channels(&shape, dtype, vectorization, channel_bytes, max_tiles);
        let block_bytes = block_channels * channel_bytes;

        let tiles = (block_bytes / TASK_BYTES).next_power_of_two().min(max_tiles).max(1);
        let row_tiles = tiles.min(outer).max(1);
        // Short ranges of many planes are slow to read, so planes are split that finely only if there are too few
        // other tasks.
        let other_tasks = (images * channels.div_ceil(block_channels) * row_tiles).max(1);
        let max_plane_tiles = (inner / LONG_RUN).max(PLANNED_THREADS / other_tasks);
        let plane_tiles = (tiles / row_tiles).min(inner / MIN_TILE_VALUES).min(max_plane_tiles).max(1);
        let prefetches_next_block =
            reduces && block_channels < channels && block_bytes <= caches::l2_bytes() / 3;

        let is_row_wise = shape.is_row_wise();
        let has_few_values = if is_row_wise { channels } else { values } < FEW_VALUES;
        let is_small = uses_input_stats && reduces && !layout.is_empty() && has_few_values;
        let mut small_tile_images = 0;
        if is_small {
            let statistics = (SMALL_TILE / (values * channels_per_stat)).max(1);
            block_channels = statistics.saturating_mul(channels_per_stat).min(channels);
            small_tile_images = (SMALL_TILE / (values * channels)).max(1);
        }

        let min_images_per_partial = match (is_small, sums_over_images) {
            (true, true) => MIN_ROWS_PER_PARTIAL.max(SMALL_TILES_PER_TASK * small_tile_images),
            (true, false) => SMALL_TILES_PER_TASK * small_tile_images,
            (false, true) if is_row_wise => MIN_ROWS_PER_PARTIAL,
            (false, _) => 1,
        };
        let images_per_partial = images.div_ceil((images / min_images_per_partial).max(1)).max(1);
        let partial_rows = if sums_over_images { images.div_ceil(images_per_partial) } else { 0 };

        let traffic = layout.len() * (input_bytes + dtype.size_in_bytes());
        Self {
            isa,
            dtype,
            given_dtype,
            images,
            outer,
            channels,
            inner,
            channels_per_stat,
            is_row_wise,
            is_centered: shape.kind != NormalizationKind::Rms,
            zeroes_infinite_invstd: shape.kind.zeroes_infinite_invstd(),
            reduces,
            partial_rows,
            images_per_partial,
            // Of the calls that have partial sums, only a backward one reads two tensors.
            partials_are_results: partial_rows == 1 && inputs == 2,
            vectorization,
            store: Store::for_traffic(traffic),
            exceeds_l2: traffic > 4 * caches::l2_bytes(),
            prefetch_distance: if prefetches_next_block {
                block_channels * inner
            } else {
                NEAR_PREFETCH_DISTANCE
            },
            block_channels,
            row_tiles,
            plane_tiles,
            small_tile_images,
        }
    }

    /// For the kernels that use the parallel loop of `partition`.
    pub(super) fn target(&self) -> Target {
        Target { isa: self.isa, dtype: self.dtype, store: self.store }
    }

    pub(super) fn has_small_planes(&self) -> bool {
        self.small_tile_images > 0
    }

    /// The blocks of all images.
    pub(super) fn blocks(&self) -> usize {
        self.images * self.channels.div_ceil(self.block_channels)
    }

    /// The tiles of one block.
    pub(super) fn tiles(&self) -> usize {
        self.row_tiles * self.plane_tiles
    }

    /// The fewest rows that a tile has.
    pub(super) fn min_tile_rows(&self) -> usize {
        (self.outer / self.row_tiles).max(1)
    }

    /// The values of one channel of one image.
    pub(super) fn values_per_channel(&self) -> usize {
        self.outer * self.inner
    }

    /// Whether this is group norm with each group contiguous and inside one tile. The channels of a group then
    /// share a center, and are summed as one range.
    pub(super) fn has_contiguous_groups(&self) -> bool {
        self.channels_per_stat > 1
            && self.vectorization == Vectorization::AlongPlanes
            && self.outer == 1
            && self.plane_tiles == 1
    }

    /// The first part of the workspace: two f64 sums for each channel of each tile of one block.
    pub(super) fn tile_sums_bytes(&self) -> usize {
        let is_split = self.reduces && !self.is_row_wise && !self.has_small_planes() && self.tiles() > 1;
        if is_split { self.tiles() * self.block_channels * 2 * size_of::<f64>() } else { 0 }
    }

    /// The second part of the workspace: the two arrays of partial sums over images.
    pub(super) fn partials_bytes(&self) -> usize {
        let rows = if self.partials_are_results { 0 } else { self.partial_rows };
        2 * rows * self.channels * self.dtype.accumulator().size_in_bytes()
    }

    /// The two parts of the workspace, where `A` is the accumulator's type.
    pub(super) fn split_workspace<'a, A: Element>(
        &self,
        workspace: &'a mut ViewMut<'_>,
    ) -> Result<(&'a mut [f64], &'a mut [A])> {
        fn typed<E: Element>(bytes: &mut [u8]) -> &mut [E] {
            if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
        }
        let (tile_sums, partials) = workspace.as_mut_bytes()?.split_at_mut(self.tile_sums_bytes());
        Ok((typed(tile_sums), typed(partials)))
    }

    /// Whether `threads` should take a whole block each, and not share the tiles of one block at a time.
    pub(super) fn prefers_whole_blocks(&self, threads: usize) -> bool {
        let utilization = |tasks: usize| tasks as f64 / tasks.next_multiple_of(threads) as f64;
        let has_strips =
            self.vectorization == Vectorization::AcrossChannels && self.block_channels < self.channels;
        let handicap = if has_strips && self.tiles() >= threads { STRIP_HANDICAP } else { BLOCK_HANDICAP };
        threads == 1 || utilization(self.blocks()) >= handicap * utilization(self.tiles())
    }

    /// The image and the channels of a block.
    pub(super) fn block(&self, block: usize) -> (usize, Range<usize>) {
        let per_image = self.channels.div_ceil(self.block_channels);
        let first = block % per_image * self.block_channels;
        (block / per_image, first..self.channels.min(first + self.block_channels))
    }

    /// Tile `index` of a block. Every element is in exactly one tile.
    pub(super) fn tile(&self, image: usize, channels: &Range<usize>, index: usize) -> Tile {
        let top = image * self.outer;
        let rows = even_range(self.outer, self.row_tiles, index / self.plane_tiles, 1);
        Tile {
            rows: top + rows.start..top + rows.end,
            channels: channels.clone(),
            inner: even_range(self.inner, self.plane_tiles, index % self.plane_tiles, 4 * MAX_LANES),
        }
    }

    #[inline(always)]
    pub(super) fn offset(&self, row: usize, channel: usize, inner: usize) -> usize {
        (row * self.channels + channel) * self.inner + inner
    }
}

#[cfg(test)]
mod tests {
    use polyop_handle::Layout;

    use super::*;

    fn plans() -> impl Iterator<Item = Plan> {
        let shapes =
            [[1, 3, 300_000], [70_000, 3, 1], [40, 700, 49], [300, 1100, 1], [3, 1, 50_000], [9, 37, 5]];
        let layouts =
            shapes.into_iter().flat_map(|shape| [Layout::contiguous(&shape), Layout::channels_last(&shape)]);
        let arranged = |layout| Arranged::plain(Shape::of_batch(layout));
        layouts.map(move |layout| Plan::new(Isa::Fallback, [DType::F32; 2], &arranged(layout.unwrap())))
    }

    #[test]
    fn tiles_cover_every_element_once() {
        for plan in plans() {
            let mut visits = vec![0_u8; plan.values_per_channel() * plan.channels];
            for (block, tile) in
                (0..plan.blocks()).flat_map(|block| (0..plan.tiles()).map(move |tile| (block, tile)))
            {
                let tile = plan.tile(0, &plan.block(block).1, tile);
                for (row, channel) in
                    tile.rows.flat_map(|row| tile.channels.clone().map(move |channel| (row, channel)))
                {
                    tile.inner.clone().for_each(|inner| visits[plan.offset(row, channel, inner)] += 1);
                }
            }
            assert!(visits.iter().all(|&visits| visits == 1), "{plan:?}");
        }
    }
}
