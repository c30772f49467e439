//! The keys or the values of one KV head of one sequence, in a plain tensor or in a paged cache.

use std::ops::Range;

use polyop_handle::{Element, TensorSpec};

use super::call::{AttentionCall, QueryHead};
use crate::{
    gemm::{GEMV_STREAMS, PrefetchList},
    matrix::{MatrixMut, TensorRows},
    simd::{Lane, Vector},
    span::{Span, SpanMut},
};

pub(super) struct KvRows<'a, T> {
    /// In a paged cache, those of block 0.
    rows: TensorRows<'a, T>,
    spec: &'a TensorSpec,
    /// In a paged cache, the sequence's blocks.
    blocks: Option<&'a [i64]>,
}

impl<'a, T: Element> KvRows<'a, T> {
    /// The keys and the values that `head` attends to.
    pub(super) fn of<S: Lane>(call: &AttentionCall<'a, T, S>, head: QueryHead) -> [Self; 2] {
        let blocks = call.pages.map(|pages| pages.blocks(head.sequence));
        let outer = if blocks.is_some() { 0 } else { head.sequence };
        [
            Self { rows: call.keys(outer, head.kv_head), spec: &call.shape.key, blocks },
            Self { rows: call.values(outer, head.kv_head), spec: &call.shape.value, blocks },
        ]
    }

    /// Converts the rows at some `positions` to the accumulator's type, as a padded matrix in `scratch`. `buffer` has room for a row.
    pub(super) fn load<'b, V: Vector>(
        &self,
        positions: Range<usize>,
        scratch: SpanMut<'b, V::Scalar>,
        buffer: SpanMut<'a, T>,
    ) -> MatrixMut<'b, V::Scalar> {
        if self.blocks.is_none() {
            return self.rows.load::<V>(positions, 1.0, scratch);
        }
        let matrix = MatrixMut::new(scratch, self.rows.len);
        for (index, position) in positions.enumerate().filter(|_| self.rows.len > 0) {
            let row = TensorRows { tensor: self.get(position, buffer), first: 0, ..self.rows };
            row.load::<V>(0..1, 1.0, matrix.row(index));
        }
        matrix
    }

    /// Lists the rows at some `positions`, unless they are in a paged cache.
    pub(super) fn prefetch(&self, positions: Range<usize>, list: &mut PrefetchList<'_>) {
        if self.blocks.is_none() {
            list.add_rows(self.rows, positions);
        }
    }

    /// The features at one position. A cache that has them strided is copied to `buffer`.
    #[inline(always)]
    fn get(&self, position: usize, buffer: SpanMut<'a, T>) -> Span<'a, T> {
        let rows = self.rows;
        let Some(blocks) = self.blocks.filter(|_| rows.len > 0) else { return rows.row(position) };
        let (block_size, strides) = (self.spec.shape()[2], self.spec.strides());
        let offset = strides[0] * blocks[position / block_size] as isize
            + rows.stride * (position % block_size) as isize;
        let first = rows.first.wrapping_add_signed(offset);
        if strides[3] == 1 {
            return rows.tensor.slice(first, rows.len);
        }
        let copy = buffer.slice(0, rows.len);
        copy.gather_from(rows.tensor, first, strides[3]);
        *copy
    }

    /// Goes through `block` in four streams, each with a quarter of it. `visit` gets an index within the block from each, and its
    /// row. An index beyond the block comes with the last row.
    #[inline(always)]
    pub(super) fn for_each_in_streams(
        &self,
        block: &Range<usize>,
        buffers: [SpanMut<'a, T>; GEMV_STREAMS],
        mut visit: impl FnMut([usize; GEMV_STREAMS], [Span<'a, T>; GEMV_STREAMS]),
    ) {
        let per_stream = block.len().div_ceil(GEMV_STREAMS);
        for first in 0..per_stream {
            let indices: [usize; GEMV_STREAMS] = std::array::from_fn(|stream| first + stream * per_stream);
            let mut rows = [self.rows.tensor; GEMV_STREAMS];
            for stream in 0..GEMV_STREAMS {
                rows[stream] = self.get(block.start + indices[stream].min(block.len() - 1), buffers[stream]);
            }
            visit(indices, rows);
        }
    }
}
