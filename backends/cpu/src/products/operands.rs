//! How a block of A or of B reaches a kernel: where it lies if that is as quick, and otherwise as a copy.

use super::{
    call::ProductCall,
    input_tile::{ByIndex, InputTile, TileSource},
    prepack::{PackedFormat, Prepack, gather_b},
    tiling::{KBlock, TileBuffers},
};
use crate::{
    caches::exceeds_llc,
    gemm::{
        IndirectA, PrefetchList, max_offset,
        operand::{Submatrix, TensorMatrix},
        strided_offsets,
    },
    matrix::Shape,
    simd::{Lane, Vector},
    span::{Span, SpanMut},
};

/// With fewer uses of each element, a block's arithmetic is too short to hide a prefetch from the LLC behind it.
const PREFETCHED_REUSE: usize = 128;

/// Whether the next block of `matrix` should be prefetched. From the LLC that pays only before a copy, and only if the kernel uses
/// each element often; `copy_reuse` says how often, if there is such a copy.
fn is_worth_prefetching<S: Lane>(
    call: &ProductCall<'_, S>,
    matrix: &TensorMatrix,
    copy_reuse: Option<usize>,
) -> bool {
    let bytes = matrix.tensor.map_or(0, |role| call.tensors.inputs[role].footprint().bytes);
    copy_reuse.is_some_and(|uses| uses >= PREFETCHED_REUSE) || exceeds_llc(4 * bytes)
}

/// The lanes of each element of A: 1 in a GEMM, and a tile's columns in a compact batch.
#[derive(Clone, Copy)]
pub(super) struct LaneRun {
    /// The offset of the first in the tensor.
    pub offset: isize,
    pub count: usize,
}

impl LaneRun {
    pub(super) const SCALAR: Self = Self { offset: 0, count: 1 };
}

/// A, which is M × K.
#[derive(Clone, Debug)]
pub(super) struct OperandA {
    pub matrix: TensorMatrix,
    /// Without one, the indirection buffers lead into the tensor itself.
    pub input_tile: Option<Box<InputTile>>,
}

impl OperandA {
    pub(super) fn block(&self, block: &KBlock<'_>) -> Submatrix<'_> {
        let tile = &block.work.tile;
        self.matrix.submatrix(tile.batch, tile.rows.clone(), block.k.clone())
    }

    /// The scratch elements that [`Self::indirect`] needs.
    pub(super) fn scratch_len(&self) -> usize {
        self.input_tile.as_ref().map_or(0, |tile| tile.len)
    }

    /// What the input tile holds for `block`, and whether that has to be copied now or is there from the block before.
    fn source(&self, input_tile: &InputTile, block: &KBlock<'_>, lanes: LaneRun) -> (TileSource, bool) {
        let has_own_copy = input_tile.k_blocks.is_some();
        let k = if has_own_copy { &block.k } else { &block.work.k };
        let source = TileSource {
            origin: self.matrix.origin_of(block.work.tile.batch).offset.wrapping_add(lanes.offset),
            lanes: lanes.count,
            block: ByIndex { m: block.work.tile.rows.clone(), k: k.clone() },
        };
        (source, has_own_copy || block.is_first())
    }

    /// Builds the indirection buffers for `block`, and copies the input tile if there is one. Otherwise the matrix must be
    /// [addressable in place](TensorMatrix::is_addressable_in_place).
    pub(super) fn indirect<'a, V: Vector>(
        &self,
        call: &'a ProductCall<'_, V::Scalar>,
        block: &KBlock<'_>,
        lanes: LaneRun,
        buffers: TileBuffers<'a, V::Scalar>,
    ) -> IndirectA<'a, V::Scalar> {
        let (input, tile) = (call.input(&self.matrix), &block.work.tile);
        let Some(input_tile) = &self.input_tile else {
            let origin = self.matrix.origin_of(tile.batch).offset.wrapping_add(lanes.offset);
            return IndirectA {
                data: input.as_accumulators().expect("it is addressable in place"),
                row_offsets: self.matrix.rows.offsets(tile.rows.clone(), origin, buffers.a_row_offsets),
                k_offsets: self.matrix.columns.offsets(block.k.clone(), 0, buffers.a_k_offsets),
            };
        };
        let (source, needs_copy) = self.source(input_tile, block, lanes);
        if needs_copy {
            input_tile.copy::<V>(input, self.matrix.is_dense, &source, buffers.a);
            input_tile.row_offsets(&source, buffers.a_row_offsets);
        }
        IndirectA {
            data: *buffers.a,
            row_offsets: *buffers.a_row_offsets,
            k_offsets: input_tile.k_offsets(&source, block.k.clone(), buffers.a_k_offsets),
        }
    }

    /// Lists the cache lines that `block` will read, if that pays. See [`is_worth_prefetching`] for `copy_reuse`.
    pub(super) fn prefetch<S: Lane>(
        &self,
        call: &ProductCall<'_, S>,
        block: &KBlock<'_>,
        lanes: LaneRun,
        copy_reuse: Option<usize>,
        list: &mut PrefetchList<'_>,
    ) {
        if !is_worth_prefetching(call, &self.matrix, copy_reuse) {
            return;
        }
        let Some(input_tile) = &self.input_tile else { return call.prefetch(self.block(block), list) };
        if let (source, true) = self.source(input_tile, block, lanes) {
            input_tile.prefetch(call.input(&self.matrix).footprint(), &source, list);
        }
    }
}

/// A KC × NC block of B whose row `k` starts at `data[k_offsets[k]]`, and can be read in whole vectors.
#[derive(Clone, Copy)]
pub(super) struct RowsOfB<'a, S> {
    pub data: Span<'a, S>,
    pub k_offsets: Span<'a, usize>,
}

/// B, as its transpose: N × K.
#[derive(Clone, Debug)]
pub(super) struct OperandB {
    pub matrix: TensorMatrix,
    pub prepack: Option<Prepack>,
    /// Whether a block that is not prepacked is read where it lies, if its columns are neighbours there.
    pub is_read_in_place: bool,
}

impl OperandB {
    fn block(&self, block: &KBlock<'_>) -> Submatrix<'_> {
        let tile = &block.work.tile;
        self.matrix.submatrix(tile.batch, tile.columns.clone(), block.k.clone())
    }

    /// The scratch elements that [`Self::unpacked`] needs for a KC × NC block, and the rows that it gathers.
    pub(super) fn scratch_needs(&self, block: Shape) -> (usize, usize) {
        match self.prepack.as_ref().map(|prepack| prepack.key.format) {
            Some(PackedFormat::Panels(format)) if format.narrow.is_some() => {
                (block.rows * block.columns.next_multiple_of(format.nr), 0)
            }
            Some(_) => (0, 0),
            None => (block.capacity(), block.rows),
        }
    }

    /// `block` where it lies, or else a copy. `k_offsets` has an entry for each row, of which the VNNI layout has half as many.
    pub(super) fn unpacked<'a, V: Vector>(
        &self,
        call: &'a ProductCall<'_, V::Scalar>,
        block: &KBlock<'_>,
        vnni: bool,
        k_offsets: SpanMut<'a, usize>,
        buffers: TileBuffers<'a, V::Scalar>,
    ) -> RowsOfB<'a, V::Scalar> {
        self.in_place::<V>(call, block, k_offsets).unwrap_or_else(|| {
            let copy = gather_b::<V>(&call.tensors, self.block(block), vnni, buffers.b, buffers.spare);
            RowsOfB { data: *copy.data, k_offsets: strided_offsets(k_offsets, copy.pitch) }
        })
    }

    fn in_place<'a, V: Vector>(
        &self,
        call: &'a ProductCall<'_, V::Scalar>,
        block: &KBlock<'_>,
        table: SpanMut<'a, usize>,
    ) -> Option<RowsOfB<'a, V::Scalar>> {
        let (b, tile) = (&self.matrix, &block.work.tile);
        if !self.is_read_in_place || !b.rows.is_contiguous_over(&tile.columns) {
            return None;
        }
        let data = call.input(b).as_accumulators()?;
        let first = b.origin_of(tile.batch) + b.rows.location(tile.columns.start);
        let k_offsets = b.columns.offsets(block.k.clone(), first.offset, table);
        // A last vector may reach beyond the tile. Its extra lanes do no harm, if they are elements of the tensor.
        let read = tile.columns.len().next_multiple_of(V::LANES);
        let is_safe = read == tile.columns.len() || b.is_dense && max_offset(k_offsets) + read <= data.len();
        is_safe.then_some(RowsOfB { data, k_offsets })
    }

    /// As [`OperandA::prefetch`]. Prepacked weights are left to the kernel.
    pub(super) fn prefetch<S: Lane>(
        &self,
        call: &ProductCall<'_, S>,
        block: &KBlock<'_>,
        copy_reuse: Option<usize>,
        list: &mut PrefetchList<'_>,
    ) {
        if self.prepack.is_none() && is_worth_prefetching(call, &self.matrix, copy_reuse) {
            call.prefetch(self.block(block), list);
        }
    }
}
