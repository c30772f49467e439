//! Attention without a matrix of scores in memory. It chooses between [`prefill`](super::prefill) for many queries and
//! [`decode`](super::decode) for a few. Where the tokens of several sequences are packed, it chooses for each sequence.

use polyop_handle::{Config, Element, Isa, Result};
use polyop_ops::{
    Context, Operand, Operator,
    attention::{AttentionShape, FusedAttention, PageTables, fused_attention},
};

use super::{
    call::{AttentionCall, TASK_FMAS},
    decode, prefill,
};
use crate::{
    any_tensor::AnyTensor,
    machine,
    partition::input_slice,
    simd::{self, SimdKernel, Vector},
    span::{Extent, SharedMut},
    threads::Team,
};

pub(super) struct AttentionKernel {
    isa: Isa,
    shape: AttentionShape,
    /// For decoding, how many parts the keys are split into.
    key_splits: Option<usize>,
}

impl Operator<FusedAttention> for AttentionKernel {
    fn make(problem: &mut fused_attention::Problem, config: &Config) -> Result<Self> {
        let isa = machine::isa(config)?;
        for cache in [&mut problem.key, &mut problem.value] {
            if simd::storage_dtype(isa, cache.dtype()) != cache.dtype() {
                cache.require_rows(cache.dtype().accumulator());
            }
        }
        let shape = AttentionShape::require(problem, simd::storage_dtype(isa, problem.query.dtype()));
        problem.logsumexp.iter_mut().for_each(Operand::require_contiguous);
        Ok(Self {
            isa,
            shape,
            key_splits: decode::key_splits(&shape).filter(|_| problem.logsumexp.is_none()),
        })
    }

    fn workspace_size_in_bytes(&self) -> usize {
        let partials = self.shape.rows() * self.key_splits.unwrap_or(0);
        partials * decode::partial_len(&self.shape) * simd::lane_size(self.shape.query.dtype())
    }

    fn call(&self, operands: fused_attention::Operands<'_>, context: Context<'_>) -> Result<()> {
        simd::dispatch(self.isa, self.shape.key.dtype(), Run { kernel: self, operands, context })
    }
}

struct Run<'a, 'b, 'c> {
    kernel: &'a AttentionKernel,
    operands: fused_attention::Operands<'b>,
    context: Context<'c>,
}

impl SimdKernel for Run<'_, '_, '_> {
    type Output = Result<()>;

    fn run<V: Vector, T: Element>(self) -> Result<()> {
        let Self { kernel: AttentionKernel { shape, key_splits, .. }, mut operands, mut context } = self;
        let pages = input_slice::<i64>(&operands.tables)?.zip(input_slice::<i64>(&operands.lengths)?);
        let (query_starts, window) = (input_slice::<i64>(&operands.query_starts)?, operands.window as usize);
        let pages = pages.map(|(tables, lengths)| PageTables { tables, lengths, query_starts, window });
        pages
            .iter()
            .try_for_each(|pages| pages.check(shape.batch, shape.key.shape()[0], shape.key.shape()[2]))?;
        // A query's fixed cost is about that of 16 keys.
        let fmas = (operands.query.len() + operands.out.len()).saturating_mul(shape.keys + 16);
        let call = AttentionCall::<T, V::Scalar> {
            team: Team::of(context.stream, fmas / TASK_FMAS)?,
            shape,
            query: AnyTensor::of(operands.query),
            key: Extent::of(Some(&operands.key)),
            value: Extent::of(Some(&operands.value)),
            mask: Extent::of(operands.mask.as_ref()),
            pages,
            out: AnyTensor::of_mut(operands.out.view_mut()),
            logsumexp: SharedMut::of(operands.logsumexp.as_mut())?,
            scale: operands.scale,
            is_causal: operands.is_causal,
            mask_is_boolean: operands.mask_is_boolean,
        };
        if let Some(splits) = *key_splits {
            decode::run::<V, T>(&call, splits, bytemuck::cast_slice_mut(context.workspace.as_mut_bytes()?));
        }
        if key_splits.is_none() || query_starts.is_some() {
            prefill::run::<V, T>(&call);
        }
        Ok(())
    }
}
