//! What the tasks of one product share while it runs.

use polyop_handle::Element;

use super::prologue::Prologue;
use crate::{
    gemm::{
        GemmEpilogue, OutputMatrices, PrefetchList, Tile,
        operand::{GemmTensors, Input, Submatrix, TensorMatrix},
    },
    matrix::MatrixMut,
    simd::Vector,
    span::SpanMut,
    threads::Team,
};

/// `S` is the accumulator's type.
pub(super) struct ProductCall<'a, S> {
    pub team: Team,
    pub tensors: GemmTensors<'a, S>,
    /// Only a plan that was made for one gets one.
    pub prologue: Option<Prologue<'a, S>>,
    pub epilogue: GemmEpilogue,
}

impl<'a, S: Element> ProductCall<'a, S> {
    /// The tensor that `matrix` views, which must have one.
    pub(super) fn input(&self, matrix: &TensorMatrix) -> &Input<'a, S> {
        &self.tensors.inputs[matrix.tensor.expect("a matrix of ones is only ever gathered")]
    }

    /// Lists the cache lines of a block of an input.
    pub(super) fn prefetch(&self, block: Submatrix<'_>, list: &mut PrefetchList<'_>) {
        if let Some(role) = block.matrix.tensor {
            block.prefetch(self.tensors.inputs[role].footprint(), list);
        }
    }

    /// See [`GemmEpilogue::run`].
    pub(super) fn run_epilogue<V: Vector<Scalar = S>>(
        &self,
        output: &OutputMatrices,
        tile: &Tile,
        sums: MatrixMut<'_, S>,
        spare: SpanMut<'_, S>,
    ) {
        self.epilogue.run::<V>(&self.tensors, output, tile, sums, spare);
    }
}
