//! The outer loops that all algorithms but Winograd's forward convolution share.
//!
//! ```text
//! in parallel, for each product of the batch × part of K × MC × NC tile of the result
//!     for each KC block of that part: the algorithm's kernel
//!     epilogue, or with split-K a copy of the partial sums to the workspace
//! with split-K, in parallel for each tile: add up the parts in order, and run the epilogue
//! ```
//!
//! The blocks and parts of K decide the order of the additions, so they depend on the problem alone. MC and NC change no result, and
//! shrink at run time until every thread has its share of tiles.

use std::ops::Range;

use polyop_ops::products::GemmSize;

use super::{
    call::ProductCall,
    planning::GemmView,
    tuning::{FUSED_STORE_CYCLES, STORE_BOUND_K, SplitK, TASK_CYCLES},
};
use crate::{
    activation::convert_and_store,
    blocking::{Blocks, nth_block},
    gemm::{
        Beta, GemmEpilogue, OutputMatrices, PREFETCH_CAPACITY, PrefetchList, Tile, TileStore,
        accumulator_capacity, epilogue_capacity, operand::gather_capacity,
    },
    matrix::{MatrixMut, Shape},
    scratch::Scratch,
    simd::{Store, Vector},
    span::{SharedMut, Span, SpanMut},
    threads::PLANNED_THREADS,
};

#[derive(Clone, Debug)]
pub(super) struct Tiling {
    pub size: GemmSize,
    pub output: OutputMatrices,
    pub k_blocks: Blocks,
    /// How many blocks of K one task sums. With fewer than all, this is split-K.
    blocks_per_part: usize,
    /// The largest MC × NC, and what both should be multiples of.
    pub max_tile: Shape,
    tile_multiple: Shape,
    /// If so, a tile's rows must be a box in modes of these sizes.
    pub m_modes: Option<Vec<usize>>,
    /// No tile crosses a multiple of this many columns.
    pub n_period: usize,
    /// Whether consecutive tiles go along N, and so share their rows of A.
    pub is_row_major: bool,
    /// The estimate for the whole product.
    pub cycles: f64,
}

/// The unit of work: a tile, and one part of K.
pub(super) struct TileWork {
    pub tile: Tile,
    pub k: Range<usize>,
    part: usize,
}

/// One block of K of a tile.
pub(super) struct KBlock<'a> {
    pub work: &'a TileWork,
    pub k: Range<usize>,
}

impl KBlock<'_> {
    /// Whether it is the first that its task sums for this tile.
    pub(super) fn is_first(&self) -> bool {
        self.k.start == self.work.k.start
    }
}

/// The scratch elements that an algorithm needs for a tile.
pub(super) struct ScratchNeeds {
    pub accumulators: usize,
    pub a: usize,
    pub b: usize,
    /// The most rows of a block that it gathers.
    pub gathered_rows: usize,
}

/// A thread's memory for one tile.
#[derive(Clone, Copy)]
pub(super) struct TileBuffers<'a, S> {
    pub accumulators: MatrixMut<'a, S>,
    pub a: SpanMut<'a, S>,
    pub b: SpanMut<'a, S>,
    /// For gathers, and then for the epilogue.
    pub spare: SpanMut<'a, S>,
    /// For a [`PrefetchList`].
    pub prefetch: SpanMut<'a, usize>,
    /// The indirection buffers.
    pub a_row_offsets: SpanMut<'a, usize>,
    pub a_k_offsets: SpanMut<'a, usize>,
    pub b_k_offsets: SpanMut<'a, usize>,
    out_row_offsets: SpanMut<'a, usize>,
}

/// An algorithm's kernel. It gets a unit of work, and the one that its thread will probably do next, to prefetch. It gives the sums,
/// unless a fused epilogue has written them to the output.
pub(super) type TileKernel<'k, S> =
    dyn for<'a> Fn(&TileWork, Option<&TileWork>, TileBuffers<'a, S>) -> Option<MatrixMut<'a, S>> + Sync + 'k;

type TileVisitor<'k, S> = dyn Fn(&TileWork, Option<&TileWork>, TileBuffers<'_, S>) + Sync + 'k;

/// The blocks of M and of N.
#[derive(Clone, Copy)]
struct Grid {
    rows: Blocks,
    columns: Blocks,
}

/// Planning.
impl Tiling {
    /// Without split-K, and with no cost yet.
    pub(super) fn new(view: &GemmView, k_blocks: Blocks, max_tile: Shape, tile_multiple: Shape) -> Self {
        Self {
            size: view.size,
            output: view.output.clone(),
            k_blocks,
            blocks_per_part: k_blocks.count().max(1),
            max_tile,
            tile_multiple,
            m_modes: None,
            n_period: view.size.n,
            // A thread's consecutive tiles then cover a part of the larger operand, and all of the smaller.
            is_row_major: view.size.m >= view.size.n,
            cycles: 0.0,
        }
    }

    /// How many tiles of the largest size there are down M, and across N.
    pub(super) fn tile_counts(&self) -> (f64, f64) {
        (self.size.m.div_ceil(self.max_tile.rows) as f64, self.size.n.div_ceil(self.max_tile.columns) as f64)
    }

    /// Sets the estimate, from the kernel's cycles for one product of the batch. A kernel that `can_fuse` its epilogue stores for less.
    pub(super) fn set_cycles(&mut self, kernel_cycles: f64, can_fuse: bool) {
        let out = &self.output.out;
        let is_fused = can_fuse && out.needs_no_conversion && out.columns.is_contiguous();
        let storing = (self.size.m * self.size.n) as f64
            * if is_fused { FUSED_STORE_CYCLES } else { out.copy_cycles() };
        self.cycles = self.size.batch as f64 * (kernel_cycles + storing);
    }

    /// Splits a long K, if the result has too few tiles to keep a large machine busy.
    pub(super) fn split_k(&mut self, rule: &SplitK) {
        let GemmSize { batch, m, n, k } = self.size;
        let tiles = batch * m.div_ceil(rule.tile.rows) * n.div_ceil(rule.tile.columns);
        let parts = PLANNED_THREADS.div_ceil(tiles).min(k / rule.min_k).max(1);
        self.blocks_per_part = self.k_blocks.count().div_ceil(parts);
    }

    pub(super) fn k_parts(&self) -> usize {
        self.k_blocks.count().div_ceil(self.blocks_per_part).max(1)
    }

    /// The workspace elements for the partial sums of split-K.
    pub(super) fn partial_sums_len(&self) -> usize {
        let GemmSize { batch, m, n, .. } = self.size;
        if self.k_parts() > 1 { batch * m * n * self.k_parts() } else { 0 }
    }

    /// Shrinks the tiles until they can be shared evenly among `threads`, or are too small to shrink.
    fn grid(&self, threads: usize) -> Grid {
        let GemmSize { batch, m, n, .. } = self.size;
        let multiple = self.tile_multiple;
        let mut max = self.max_tile;
        loop {
            let rows = match &self.m_modes {
                Some(sizes) => Blocks::boxes(sizes, max.rows),
                None => Blocks::balanced(m, max.rows, multiple.rows),
            };
            let columns = Blocks::periodic(n, self.n_period, max.columns, multiple.columns);
            let tiles = batch * self.k_parts() * rows.count() * columns.count();
            // A GEMV is best off with one long sweep through its weights for each thread.
            let is_balanced = threads == 1
                || tiles >= 8 * threads
                || (tiles >= 2 * threads || m <= 3) && tiles.is_multiple_of(threads);
            // One more tile across reads A again, and one more down reads B again, so the tiles are kept about square.
            let shrinks_n = rows.size <= multiple.rows
                || columns.size > multiple.columns && columns.size >= 2 * rows.size;
            let (size, smallest, limit) = match shrinks_n {
                true => (columns.size, multiple.columns, &mut max.columns),
                false => (rows.size, multiple.rows, &mut max.rows),
            };
            if is_balanced || self.cycles < 2.0 * TASK_CYCLES * tiles as f64 || size <= smallest {
                return Grid { rows, columns };
            }
            *limit = size.min(*limit) * 7 / 8;
        }
    }
}

/// For an algorithm's kernel.
impl Tiling {
    pub(super) fn k_blocks_of<'a>(&self, work: &'a TileWork) -> impl Iterator<Item = KBlock<'a>> {
        self.k_blocks.within(work.k.clone()).map(move |k| KBlock { work, k })
    }

    /// The block after `block`: of its own tile, or else the first of the `next`.
    pub(super) fn block_after<'a>(
        &self,
        block: &KBlock<'a>,
        next: Option<&'a TileWork>,
    ) -> Option<KBlock<'a>> {
        let (work, start) = match block.k.end < block.work.k.end {
            true => (block.work, block.k.end),
            false => next.map(|next| (next, next.k.start))?,
        };
        Some(KBlock { work, k: self.k_blocks.starting_at(start) })
    }

    /// Whether a fused epilogue, whose stores go through the caches, is at least as quick as the separate one.
    pub(super) fn hides_stores<S>(&self, call: &ProductCall<'_, S>) -> bool {
        call.epilogue.store == Store::Cached || self.size.k >= STORE_BOUND_K
    }

    /// Where the kernel stores the sums of `block`. If that completes them, this is the output wherever `may_fuse` and the epilogue
    /// allow it, and the lines that the epilogue will need are added to `prefetch`. It takes over the spare buffer.
    pub(super) fn store_for<'a, V: Vector>(
        &self,
        call: &'a ProductCall<'_, V::Scalar>,
        block: &KBlock<'_>,
        may_fuse: bool,
        buffers: TileBuffers<'a, V::Scalar>,
        prefetch: &mut PrefetchList<'_>,
    ) -> TileStore<'a, V::Scalar> {
        let (tile, tensors) = (&block.work.tile, &call.tensors);
        let completes = block.k.end == self.size.k && block.work.k.start == 0;
        let fuse =
            || call.epilogue.fused::<V>(tensors, &self.output, tile, buffers.spare, buffers.out_row_offsets);
        let fused = if completes && may_fuse { fuse() } else { None };
        match fused {
            Some(fused) if fused.has_residual() => {
                GemmEpilogue::prefetch_residual(tensors, &self.output, tile, prefetch)
            }
            None if completes => call.epilogue.prefetch(tensors, &self.output, tile, prefetch),
            _ => {}
        }
        let beta = if block.is_first() { Beta::Zero } else { Beta::One };
        TileStore::new::<V>(tile.shape(), buffers.accumulators, beta, fused)
    }
}

/// Running.
impl Tiling {
    /// Computes the product. `needs` gives the scratch memory of `kernel` for the largest tile.
    pub(super) fn run<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        partial_sums: &mut [V::Scalar],
        needs: &dyn Fn(Shape) -> ScratchNeeds,
        kernel: &TileKernel<'_, V::Scalar>,
    ) {
        let (grid, parts) = (self.grid(call.team.size()), self.k_parts());
        let shared = SharedMut::new(&mut *partial_sums);
        self.for_each_tile::<V>(call, grid, parts, needs, &|work, next, buffers| {
            let tile = &work.tile;
            let Some(sums) = kernel(work, next, buffers) else {
                return call.epilogue.finish_fused::<V>(&call.tensors, &self.output, tile);
            };
            if parts == 1 {
                return call.run_epilogue::<V>(&self.output, tile, sums, buffers.spare);
            }
            for (index, row) in tile.rows.clone().enumerate() {
                // SAFETY: each part of each tile has elements of its own.
                let own = unsafe { shared.claim() }
                    .slice(self.partial_row(tile, work.part, row), tile.columns.len());
                convert_and_store::<V, V::Scalar>(*sums.row(index), own, Store::Cached);
            }
        });
        if parts > 1 {
            self.reduce_parts::<V>(call, grid, partial_sums);
        }
    }

    /// Where a row of a tile's partial sums starts. They are batch × parts × M × N.
    fn partial_row(&self, tile: &Tile, part: usize, row: usize) -> usize {
        ((tile.batch * self.k_parts() + part) * self.size.m + row) * self.size.n + tile.columns.start
    }

    /// The second pass of split-K.
    fn reduce_parts<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        grid: Grid,
        partial_sums: &[V::Scalar],
    ) {
        // The result is small, or K would not have been split, so short tiles are needed to share it out.
        let grid = Grid { rows: Blocks::balanced(self.size.m, grid.rows.size.min(32), 1), ..grid };
        let needs = |tile: Shape| ScratchNeeds {
            accumulators: accumulator_capacity(tile),
            a: tile.capacity(),
            b: 0,
            gathered_rows: 0,
        };
        self.for_each_tile::<V>(call, grid, 1, &needs, &|TileWork { tile, .. }, _, buffers| {
            let sums = buffers.accumulators;
            for part in 0..self.k_parts() {
                let copy = if part == 0 { sums } else { MatrixMut::new(buffers.a, tile.columns.len()) };
                for (index, row) in tile.rows.clone().enumerate() {
                    let partial = Span::new(&partial_sums[self.partial_row(tile, part, row)..]);
                    convert_and_store::<V, V::Scalar>(
                        partial,
                        copy.row(index).slice(0, tile.columns.len()),
                        Store::Cached,
                    );
                }
                if part > 0 {
                    sums.axpby::<V>(tile.shape(), 1.0, copy, 1.0);
                }
            }
            call.run_epilogue::<V>(&self.output, tile, sums, buffers.spare);
        });
    }

    fn for_each_tile<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        grid: Grid,
        parts: usize,
        needs: &dyn Fn(Shape) -> ScratchNeeds,
        visit: &TileVisitor<'_, V::Scalar>,
    ) {
        let (largest, kc) = (Shape::new(grid.rows.size, grid.columns.size), self.k_blocks.size);
        let needs = needs(largest);
        let spare_len = epilogue_capacity(largest).max(gather_capacity(needs.gathered_rows));
        let (down, across) = (grid.rows.count(), grid.columns.count());
        let count = self.size.batch * parts * down * across;
        let work = |index: usize| {
            let (outer, within) = (index / (down * across), index % (down * across));
            let (row, column) = if self.is_row_major {
                (within / across, within % across)
            } else {
                (within % down, within / down)
            };
            let tile =
                Tile { batch: outer / parts, rows: grid.rows.get(row), columns: grid.columns.get(column) };
            let part = outer % parts;
            let [start, end] = [part, part + 1].map(|part| self.k_blocks.start(part * self.blocks_per_part));
            (index < count).then_some(TileWork { tile, k: start..end, part })
        };
        let per_task = ((TASK_CYCLES * count as f64 / self.cycles) as usize).clamp(1, count);
        call.team.for_each(count.div_ceil(per_task), &|task| {
            let (mut scratch, mut tables) = (Scratch::take(), Scratch::take());
            let [accumulators, a, b, spare] =
                scratch.spans([needs.accumulators, needs.a, needs.b, spare_len]);
            let [prefetch, a_row_offsets, a_k_offsets, b_k_offsets, out_row_offsets] =
                tables.spans([PREFETCH_CAPACITY, largest.rows, kc, kc, largest.rows]);
            let mut next = work(task * per_task);
            for index in nth_block(count, per_task, task) {
                let own =
                    std::mem::replace(&mut next, work(index + 1)).expect("the index is below the count");
                let accumulators = MatrixMut::new(accumulators, own.tile.columns.len());
                let buffers = TileBuffers {
                    accumulators,
                    a,
                    b,
                    spare,
                    prefetch,
                    a_row_offsets,
                    a_k_offsets,
                    b_k_offsets,
                    out_row_offsets,
                };
                visit(&own, next.as_ref(), buffers);
            }
        });
    }
}
