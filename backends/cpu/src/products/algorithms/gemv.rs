//! GEMV, for an M of up to 8: dot products with B where it lies. B is read once, so packing it would not pay.
//!
//! ```text
//! in parallel, for each block of up to 256 columns
//!     for each block of K
//!         copy the M rows of A
//!         for each 4 columns, a quarter of the block apart: their dot products with those rows
//! ```

use super::algorithm::Algorithm;
use crate::{
    blocking::{Blocks, blocks_of},
    gemm::{
        GEMV_PREFETCH_BYTES, GEMV_STREAMS, accumulator_capacity, add_dot_products,
        operand::{Input, TensorMatrix, gather, with_elements},
    },
    matrix::{MatrixMut, Shape, padded_pitch},
    products::{
        call::ProductCall,
        planning::{GemmView, Planning},
        tiling::{KBlock, ScratchNeeds, TileBuffers, Tiling},
        tuning::{GEMV_SPLIT_K, TILE_CYCLES},
    },
    simd::Vector,
};

const MAX_M: usize = 8;
const NC: usize = 256;

/// KC if B is read in place, and if it is copied, which needs room in the L1 beside A.
const IN_PLACE_KC: usize = 4096;
const COPIED_KC: usize = 1024;

#[derive(Clone, Debug)]
pub(in crate::products) struct Gemv {
    tiling: Tiling,
    a: TensorMatrix,
    /// N × K.
    b: TensorMatrix,
    /// Whether B is contiguous along K, without padding.
    is_b_contiguous: bool,
}

impl Gemv {
    pub(in crate::products) fn new(planning: &Planning<'_>, view: GemmView) -> Option<Self> {
        if view.size.m > MAX_M {
            return None;
        }
        let is_b_contiguous = view.b.bounds.is_none() && view.b.columns.is_contiguous();
        let k_blocks =
            Blocks::balanced(view.size.k, if is_b_contiguous { IN_PLACE_KC } else { COPIED_KC }, 16);
        let mut tiling = Tiling::new(&view, k_blocks, Shape::new(MAX_M, NC), Shape::new(MAX_M, GEMV_STREAMS));

        const VECTOR_CYCLES: f64 = 0.7;
        const HORIZONTAL_SUM_CYCLES: f64 = 30.0;
        const STREAMED_ELEMENT_CYCLES: f64 = 0.05;
        let [m, n, k] = [view.size.m, view.size.n, view.size.k].map(|size| size as f64);
        let dot_product = VECTOR_CYCLES * k / planning.simd.lanes as f64 + HORIZONTAL_SUM_CYCLES;
        let multiplying = view.size.n.next_multiple_of(GEMV_STREAMS) as f64 * m * dot_product;
        let column_of_b =
            k * if is_b_contiguous { STREAMED_ELEMENT_CYCLES } else { view.b.columns.copy_cycles() };
        let copying_a = m * k * view.a.copy_cycles() * (n / NC as f64).ceil();
        tiling.set_cycles(multiplying + n * column_of_b + copying_a + TILE_CYCLES, false);
        tiling.split_k(&GEMV_SPLIT_K);
        Some(Self { tiling, a: view.a, b: view.b, is_b_contiguous })
    }

    fn add_block<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        block: &KBlock<'_>,
        buffers: TileBuffers<'_, V::Scalar>,
    ) {
        let (tile, kc) = (&block.work.tile, block.k.len());
        let (shape, sums) = (tile.shape(), buffers.accumulators);
        let a = MatrixMut::new(buffers.a, kc);
        gather::<V>(
            &call.tensors,
            self.a.submatrix(tile.batch, tile.rows.clone(), block.k.clone()),
            a,
            buffers.spare,
        );

        if self.is_b_contiguous && self.b.tensor.is_some() {
            // Each stream has a quarter of the columns, so that it goes on in memory where its last column ended.
            let per_stream = shape.columns.div_ceil(GEMV_STREAMS);
            let origin = self.b.origin_of(tile.batch);
            for first in 0..per_stream {
                let columns = std::array::from_fn(|stream| first + stream * per_stream);
                let starts = columns.map(|column| {
                    let column = tile.columns.start + column.min(shape.columns - 1);
                    (origin + self.b.rows.location(column)).offset as usize + block.k.start
                });
                with_elements!(V, Input, call.input(&self.b), |b| {
                    add_dot_products::<V, _>(
                        a,
                        (starts.map(|start| b.span().slice(start, kc)), GEMV_PREFETCH_BYTES),
                        columns,
                        sums,
                        shape,
                    )
                });
            }
            return;
        }
        let copy = MatrixMut::new(buffers.b, kc);
        for group in blocks_of(tile.columns.clone(), GEMV_STREAMS) {
            gather::<V>(
                &call.tensors,
                self.b.submatrix(tile.batch, group.clone(), block.k.clone()),
                copy,
                buffers.spare,
            );
            let b = std::array::from_fn(|stream| *copy.row(stream.min(group.len() - 1)).slice(0, kc));
            let columns = std::array::from_fn(|stream| group.start - tile.columns.start + stream);
            add_dot_products::<V, V::Scalar>(a, (b, GEMV_PREFETCH_BYTES), columns, sums, shape);
        }
    }
}

impl Algorithm for Gemv {
    fn cycles(&self) -> f64 {
        self.tiling.cycles
    }

    fn workspace_len(&self) -> usize {
        self.tiling.partial_sums_len()
    }

    fn run<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        _: &[V::Scalar],
        workspace: &mut [V::Scalar],
    ) {
        let rows = MAX_M * padded_pitch(self.tiling.k_blocks.size);
        let needs = |tile| ScratchNeeds {
            accumulators: accumulator_capacity(tile),
            a: rows,
            b: rows,
            gathered_rows: MAX_M,
        };
        self.tiling.run::<V>(call, workspace, &needs, &|work, _, buffers| {
            buffers.accumulators.clear(work.tile.rows.len());
            self.tiling.k_blocks_of(work).for_each(|block| self.add_block::<V>(call, &block, buffers));
            Some(buffers.accumulators)
        });
    }
}
