//! An attention problem on a device, and the vectors in which its rows can be loaded.

use polyop_handle::{Result, TensorSpec};
use polyop_ops::{Operand, attention::AttentionShape};

use crate::{Gpu, Machine, Vectorization, launch::machine_for};

pub(super) struct Heads {
    pub shape: AttentionShape,
    pub machine: Machine,
    /// The largest offset in any tensor, or index of a key.
    pub index_bound: usize,
    /// The tensors whose last dimension is the features.
    with_rows: Vec<TensorSpec>,
}

impl Heads {
    /// `with_rows` are the tensors whose last dimension is the features, with their requirements set.
    pub(super) fn new<G: Gpu>(shape: AttentionShape, with_rows: &[&Operand]) -> Result<Self> {
        let names = with_rows.iter().map(|tensor| tensor.name()).chain(["attn_mask"]);
        let with_rows = Vec::from_iter(with_rows.iter().map(|tensor| tensor.as_required()));
        let named: Vec<(&str, &TensorSpec)> = names.zip(with_rows.iter().chain(&shape.mask)).collect();
        let index_bound = named.iter().map(|(_, spec)| spec.extent().len()).fold(shape.keys, usize::max);
        Ok(Self { shape, machine: machine_for::<G>(&named)?, index_bound, with_rows })
    }

    /// The vectorizations whose lanes divide the features, the longest first. There are none unless the features are contiguous.
    pub(super) fn vectors(&self) -> impl Iterator<Item = Vectorization> {
        let has_vectors = |tensor: &TensorSpec, lanes: usize| {
            !tensor.is_empty()
                && tensor.strides().last() == Some(&1)
                && tensor.shape()[tensor.rank() - 1].is_multiple_of(lanes)
        };
        let is_aligned = |tensor: &TensorSpec, lanes: usize| {
            let mut outer = tensor.shape().iter().zip(tensor.strides()).rev().skip(1);
            outer.all(|(&size, stride)| size == 1 || stride % lanes as isize == 0)
        };
        let all = self.machine.vectors(self.shape.query.dtype(), self.index_bound);
        all.filter(move |it| self.with_rows.iter().all(|tensor| has_vectors(tensor, it.lanes))).map(
            move |it| Vectorization {
                vector_access: self.with_rows.iter().all(|tensor| is_aligned(tensor, it.lanes)),
                ..it
            },
        )
    }
}
