//! The cache-blocked GEMM, which takes every product. For a convolution it is an implicit GEMM: im2col happens a block at a time, if
//! at all.
//!
//! ```text
//! in parallel, for each MC × NC tile of the result
//!     for each KC block of K
//!         A: read in place, or copied by im2col or by a prologue, or through a padded input tile
//!         B: prepacked panels, which are widened if they have 16 bits, or read in place, or copied
//!         macrokernel, which meanwhile prefetches the next block; after the last block it may store through the fused epilogue
//! ```
//!
//! Unlike in BLIS, K is the inner loop, so a tile's accumulators stay in the cache until its epilogue.

use polyop_ops::products::{GemmSize, Mode};

use super::algorithm::Algorithm;
use crate::{
    blocking::Blocks,
    gemm::{
        MR, MatrixA, PanelsB, PrefetchList, accumulator_capacity, interleave_bf16, macrokernel, nr,
        operand::gather, strided_offsets,
    },
    matrix::{MatrixMut, MatrixRef, Shape},
    products::{
        call::ProductCall,
        input_tile::{ByIndex, InputTile, Lanes},
        operands::{LaneRun, OperandA, OperandB},
        planning::{GemmView, Planning},
        prepack::{PackedFormat, PackedIn, PackedKey, PanelFormat, Prepack, packed_k, panels_len},
        tiling::{KBlock, ScratchNeeds, TileBuffers, TileWork, Tiling},
        tuning::{
            GEMM_INPUT_TILE, GEMM_SPLIT_K, IN_PLACE_A_CYCLES, KC, PACKED_READ_CYCLES, PACKING_CYCLES,
            SCATTERED_STRIDE, SimdShape, TILE_CYCLES, TINY_TILE_ROWS, UNPACKED_BLOCKS,
        },
    },
    simd::Vector,
    span::Span,
};

/// Whether B is the product's own B, which is usually a weight. Otherwise the product was transposed, and B is an activation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::products) enum KindOfB {
    Weight,
    Activation,
}

#[derive(Clone, Debug)]
pub(in crate::products) struct ImplicitGemm {
    tiling: Tiling,
    a: OperandA,
    /// Whether each block of A is copied to a row-major matrix.
    uses_im2col: bool,
    b: OperandB,
    vnni: bool,
}

/// The choices that decide the cost.
struct Blocking {
    k_blocks: Blocks,
    max_tile: Shape,
    b_packed_in: Option<PackedIn>,
}

impl Blocking {
    fn new(planning: &Planning<'_>, view: &GemmView, kind: KindOfB) -> Self {
        let (simd, GemmSize { m, n, k, .. }) = (planning.simd, view.size);
        // Packing at each call pays if several tiles down M read each block. An activation is packed only if it is slow to copy.
        let is_reused = m > UNPACKED_BLOCKS.mc && m > k / 4;
        let may_pack = kind == KindOfB::Weight || is_reused && view.b.rows.copy_cycles() > 0.5;
        let len = panels_len(&view.b, simd.nr, simd.uses_vnni);
        let b_packed_in = PackedIn::choose(planning, &view.b, len, is_reused).filter(|_| may_pack);

        let blocks = if b_packed_in.is_some() { simd.packed_blocks() } else { UNPACKED_BLOCKS };
        // A product with ones is a bias's gradient. Its terms are often equal and so all round the same way; short blocks bound that.
        let kc = if view.a.tensor.is_none() { blocks.kc.min(96) } else { blocks.kc };
        let k_blocks = Blocks::balanced(k, if simd.uses_vnni { 2 * kc } else { kc }, 16);
        // A narrow or shallow tile has room in the L2 for more rows.
        let rows_for_accumulators = blocks.mc * blocks.nc / n.next_multiple_of(simd.lanes).min(blocks.nc);
        let rows_for_a = UNPACKED_BLOCKS.mc * KC / k_blocks.size;
        let mc = rows_for_accumulators.min(rows_for_a).clamp(blocks.mc, 4 * UNPACKED_BLOCKS.mc);
        // With a tiny M and K, a tile of the usual width would be little more than its fixed cost.
        let nc = blocks.nc * (TINY_TILE_ROWS / (m + k)).max(1);
        Self { k_blocks, max_tile: Shape::new(mc, nc), b_packed_in }
    }
}

/// Whether the microkernel should read A where it lies.
fn reads_a_in_place(view: &GemmView, simd: SimdShape) -> bool {
    let (row_stride, k_stride) =
        (view.a.rows.stride().unsigned_abs(), view.a.columns.stride().unsigned_abs());
    // If many columns read it, a copy is cheap. It then pays for a strided K, and for rows that fall into the same cache sets.
    let is_cache_friendly = match view.size.n <= 128 {
        true => k_stride <= 2 || row_stride <= 2,
        false => k_stride == 1 && (simd.has_large_panels() || !row_stride.is_multiple_of(512)),
    };
    is_cache_friendly && view.a.is_addressable_in_place() && !simd.uses_vnni
}

/// Likewise for a B that is not prepacked. If many rows read it, a copy saves them the TLB misses of a large stride along K.
fn reads_b_in_place(view: &GemmView, simd: SimdShape) -> bool {
    let is_near = view.size.m <= 64 || view.b.columns.stride().unsigned_abs() <= SCATTERED_STRIDE;
    view.b.is_readable_in_place() && view.b.rows.stride() == 1 && is_near && !simd.uses_vnni
}

impl ImplicitGemm {
    /// With A read in place, or copied by im2col.
    pub(in crate::products) fn new(planning: &Planning<'_>, view: GemmView, kind: KindOfB) -> Self {
        let blocking = Blocking::new(planning, &view, kind);
        Self::with(planning, view, blocking, None)
    }

    /// With A always copied, through the prologue of the call.
    pub(in crate::products) fn with_prologue(planning: &Planning<'_>, view: GemmView) -> Self {
        Self { uses_im2col: true, ..Self::new(planning, view, KindOfB::Weight) }
    }

    /// With A in a padded input tile, if it would otherwise need im2col. `view` must have these modes, and not be transposed.
    pub(in crate::products) fn with_input_tile(
        planning: &Planning<'_>,
        view: GemmView,
        modes: ByIndex<&[Mode]>,
    ) -> Option<Self> {
        if planning.simd.uses_vnni || view.a.tensor.is_none() || reads_a_in_place(&view, planning.simd) {
            return None;
        }
        let mut blocking = Blocking::new(planning, &view, KindOfB::Weight);
        let max_block = ByIndex { m: blocking.max_tile.rows.max(128), k: blocking.k_blocks.size };
        let input_tile = InputTile::new(planning.product, modes, Lanes::SCALAR, max_block, GEMM_INPUT_TILE)?;
        blocking.max_tile.rows = input_tile.mc;
        blocking.k_blocks = input_tile.k_blocks.unwrap_or(blocking.k_blocks);
        Some(Self::with(planning, view, blocking, Some(Box::new(input_tile))))
    }

    fn with(
        planning: &Planning<'_>,
        view: GemmView,
        blocking: Blocking,
        input_tile: Option<Box<InputTile>>,
    ) -> Self {
        let (simd, vnni) = (planning.simd, planning.simd.uses_vnni);
        let Blocking { k_blocks, max_tile, b_packed_in } = blocking;
        let mut tiling = Tiling::new(&view, k_blocks, max_tile, Shape::new(MR, simd.nr));
        tiling.m_modes = input_tile.as_ref().map(|tile| tile.m_modes());
        // Tiles that keep within one long run of the output's columns can read B and store in place.
        const LONG_RUN: usize = 512;
        let run = view.output.out.columns.innermost().size;
        if run >= LONG_RUN && b_packed_in.is_none() {
            tiling.n_period = run;
        }
        let prepack = b_packed_in.map(|place| {
            let dtype = view.b.tensor.and_then(|role| planning.spec(role)).map(|spec| spec.dtype());
            let narrow =
                dtype.filter(|dtype| dtype.size_in_bytes() == 2 && place == PackedIn::Constant && !vnni);
            let format = PanelFormat { nr: simd.nr, vnni, k_blocks, narrow };
            Prepack {
                key: PackedKey { matrix: view.b.clone(), format: PackedFormat::Panels(format) },
                place,
                len: format.stored_len(panels_len(&view.b, simd.nr, vnni)),
            }
        });
        let mut plan = Self {
            tiling,
            uses_im2col: input_tile.is_none() && !reads_a_in_place(&view, simd),
            b: OperandB {
                is_read_in_place: prepack.is_none() && reads_b_in_place(&view, simd),
                matrix: view.b,
                prepack,
            },
            a: OperandA { matrix: view.a, input_tile },
            vnni,
        };
        plan.tiling.set_cycles(plan.kernel_cycles(simd), true);
        plan.tiling.split_k(&GEMM_SPLIT_K);
        plan
    }

    /// The estimate for one product of the batch, without its stores.
    fn kernel_cycles(&self, simd: SimdShape) -> f64 {
        let size = self.tiling.size;
        let [m, n, k] = [size.m, size.n, size.k].map(|size| size as f64);
        let (tiles_down, tiles_across) = self.tiling.tile_counts();
        let (a, b, penalties) = (&self.a.matrix, &self.b.matrix, simd.penalties());

        let has_split_loads =
            self.b.is_read_in_place && !b.columns.stride().unsigned_abs().is_multiple_of(simd.lanes);
        let multiplying = simd.microkernel_cycles(size.m, size.n, packed_k(size.k, self.vnni))
            * if has_split_loads { penalties.split_loads } else { 1.0 };
        // A is fetched again for each tile across, and B for each tile down.
        let fetching_a = match &self.a.input_tile {
            Some(tile) => {
                let tables = 2.0 * (m + k * tiles_down);
                tile.cycles + tables + penalties.indirection * multiplying / tiles_across
            }
            None if self.uses_im2col => m * k * a.copy_cycles(),
            None if a.columns.stride().unsigned_abs() > SCATTERED_STRIDE => m * k * penalties.scattered_a,
            None => m * k * IN_PLACE_A_CYCLES,
        };
        let each_of_b = match self.b.prepack.as_ref().map(|prepack| prepack.place) {
            None if self.b.is_read_in_place && b.rows.has_one_mode() => PACKED_READ_CYCLES * tiles_down,
            None => b.transposed_copy_cycles() * tiles_down,
            Some(PackedIn::Workspace) => b.transposed_copy_cycles() + PACKING_CYCLES,
            Some(PackedIn::Constant) => PACKED_READ_CYCLES * tiles_down,
        };
        // Some of a tile's fixed cost recurs with each block of K.
        let fixed =
            TILE_CYCLES * tiles_down * tiles_across * (0.7 + 0.3 * self.tiling.k_blocks.count() as f64);
        multiplying + fetching_a * tiles_across + k * n * each_of_b + fixed
    }

    /// The loop over the blocks of K. Gives whether the results are in the output already.
    fn compute_tile<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        packed: &[V::Scalar],
        work: &TileWork,
        next_work: Option<&TileWork>,
        buffers: TileBuffers<'_, V::Scalar>,
    ) -> bool {
        let mut is_written = false;
        for block in self.tiling.k_blocks_of(work) {
            let next = self.tiling.block_after(&block, next_work);
            let a = self.block_of_a::<V>(call, &block, buffers);
            let b = self.block_of_b::<V>(call, packed, &block, next.as_ref(), buffers);
            let mut prefetch = PrefetchList::new(buffers.prefetch);
            let may_fuse = !self.vnni && self.tiling.hides_stores(call);
            let store = self.tiling.store_for::<V>(call, &block, may_fuse, buffers, &mut prefetch);
            if let Some(next) = &next {
                let Shape { rows, columns } = next.work.tile.shape();
                let copies_a = self.uses_im2col || self.a.input_tile.is_some();
                self.a.prefetch(call, next, LaneRun::SCALAR, copies_a.then_some(columns), &mut prefetch);
                self.b.prefetch(call, next, (!self.b.is_read_in_place).then_some(rows), &mut prefetch);
            }
            if const { V::HAS_BF16_DOT } && self.vnni {
                macrokernel::<V, true>(a, b, &store, &prefetch);
            } else {
                macrokernel::<V, false>(a, b, &store, &prefetch);
            }
            is_written = store.writes_output();
        }
        is_written
    }

    fn block_of_a<'a, V: Vector>(
        &self,
        call: &'a ProductCall<'_, V::Scalar>,
        block: &KBlock<'_>,
        buffers: TileBuffers<'a, V::Scalar>,
    ) -> MatrixA<'a, V::Scalar> {
        let (a, tile, kc) = (&self.a.matrix, &block.work.tile, block.k.len());
        let in_place = || {
            let is_row_major = a.is_addressable_in_place()
                && a.rows.has_one_mode()
                && a.columns.is_contiguous_over(&block.k);
            let tensor = is_row_major.then(|| call.input(a).as_accumulators()).flatten()?;
            let first = a.origin_of(tile.batch)
                + a.rows.location(tile.rows.start)
                + a.columns.location(block.k.start);
            let data = tensor.slice(first.offset as usize, tensor.len() - first.offset as usize);
            Some(MatrixRef { data, pitch: a.rows.stride() as usize })
        };
        if !self.uses_im2col {
            return match self.a.input_tile.is_none().then(in_place).flatten() {
                Some(matrix) => MatrixA::RowMajor(matrix),
                None => MatrixA::Indirect(self.a.indirect::<V>(call, block, LaneRun::SCALAR, buffers)),
            };
        }
        let copy = MatrixMut::new(buffers.a, kc);
        let gathered = || {
            gather::<V>(&call.tensors, self.a.block(block), copy, buffers.spare);
            copy.as_ref()
        };
        match &call.prologue {
            Some(prologue) => prologue.apply::<V>(
                in_place().unwrap_or_else(gathered),
                copy,
                tile.rows.clone(),
                block.k.clone(),
            ),
            None => _ = gathered(),
        }
        if V::HAS_BF16_DOT && self.vnni {
            let half = packed_k(kc, true);
            V::vectorize(
                #[inline(always)]
                || {
                    for row in 0..tile.rows.len() {
                        interleave_bf16(copy.row(row), *copy.row(row).slice(half, kc - half));
                    }
                },
            );
        }
        MatrixA::RowMajor(copy.as_ref())
    }

    fn block_of_b<'a, V: Vector>(
        &self,
        call: &'a ProductCall<'_, V::Scalar>,
        packed: &'a [V::Scalar],
        block: &KBlock<'_>,
        next: Option<&KBlock<'_>>,
        buffers: TileBuffers<'a, V::Scalar>,
    ) -> PanelsB<'a, V::Scalar> {
        let table = buffers.b_k_offsets.slice(0, packed_k(block.k.len(), self.vnni));
        let Some(PackedFormat::Panels(format)) = self.b.prepack.as_ref().map(|prepack| prepack.key.format)
        else {
            let rows = self.b.unpacked::<V>(call, block, self.vnni, table, buffers);
            return PanelsB::row_major::<V>(rows.data, rows.k_offsets);
        };
        let size = Shape::new(self.tiling.size.k, self.tiling.size.n);
        let offset = |block: &KBlock<'_>| {
            format.offset(size, block.work.tile.batch, &block.k, block.work.tile.columns.start)
        };
        if format.narrow.is_some() {
            let len = block.k.len() * block.work.tile.columns.len().next_multiple_of(format.nr);
            format.widen::<V>(packed, offset(block), buffers.b.slice(0, len));
            return PanelsB::packed::<V>(*buffers.b, 0, 0, strided_offsets(table, nr::<V>()));
        }
        PanelsB::packed::<V>(
            Span::new(packed),
            offset(block),
            next.map_or(0, offset),
            strided_offsets(table, nr::<V>()),
        )
    }
}

impl Algorithm for ImplicitGemm {
    fn cycles(&self) -> f64 {
        self.tiling.cycles
    }

    fn prepack(&self) -> Option<&Prepack> {
        self.b.prepack.as_ref()
    }

    fn workspace_len(&self) -> usize {
        self.tiling.partial_sums_len()
    }

    fn run<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        packed: &[V::Scalar],
        workspace: &mut [V::Scalar],
    ) {
        let kc = self.tiling.k_blocks.size;
        let needs = |tile: Shape| {
            let a =
                if self.uses_im2col { Shape::new(tile.rows, kc).capacity() } else { self.a.scratch_len() };
            let (b, rows_of_b) = self.b.scratch_needs(Shape::new(kc, tile.columns));
            ScratchNeeds {
                accumulators: accumulator_capacity(tile),
                a,
                b,
                gathered_rows: tile.rows.max(rows_of_b),
            }
        };
        self.tiling.run::<V>(call, workspace, &needs, &|work, next, buffers| {
            let is_written = self.compute_tile::<V>(call, packed, work, next, buffers);
            (!is_written).then_some(buffers.accumulators)
        });
    }
}
