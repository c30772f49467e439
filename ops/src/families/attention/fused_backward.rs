//! Attention's gradient as one core, for a back end that has a kernel that takes it. Others run the loop of [`tiles`](super::tiles).

use polyop_handle::{Error, Result};

use crate::{Core, operator};

operator! {
    /// The gradients of [`FusedAttention`](super::FusedAttention). The inputs have one dtype, except that `logsumexp` and `mask`
    /// have its accumulator's.
    pub struct FusedAttentionBackward: Core in fused_attention_backward {
        /// B × KV × G × L × E.
        grad_output: Input,
        /// B × KV × G × L × D.
        query: Input,
        /// B × KV × S × D.
        key: Input,
        /// B × KV × S × E.
        value: Input,
        /// The forward call's `out`.
        output: Input,
        /// B × KV × G × L.
        logsumexp: Input,
        /// B × KV × G × L × S.
        mask: Option<Input>,
        /// That of the forward call.
        scale: Scalar,
        /// That of the forward call.
        is_causal: bool,
        /// That of the forward call.
        mask_is_boolean: bool,
    } -> {
        /// The query's shape, and any float dtype.
        grad_query: Output,
        /// The key's.
        grad_key: Output,
        /// The value's.
        grad_value: Output,
    }
}

impl Core for FusedAttentionBackward {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        problem.query.check_float()?;
        let (dtype, real) = (problem.query.dtype(), problem.query.dtype().accumulator());
        let [batch, heads, group, queries, key_features] = problem.query.sizes("B × KV × G × L × D")?;
        let [.., keys, value_features] = problem.value.sizes::<4>("B × KV × S × E")?;
        let per_query = |last: &[usize]| [&[batch, heads, group, queries], last].concat();
        problem.key.check_exactly(dtype, &[batch, heads, keys, key_features])?;
        problem.value.check_exactly(dtype, &[batch, heads, keys, value_features])?;
        problem.output.check_exactly(dtype, &per_query(&[value_features]))?;
        problem.grad_output.check_like(&problem.output)?;
        problem.logsumexp.check_exactly(real, &per_query(&[]))?;
        problem.mask.iter().try_for_each(|mask| mask.check_exactly(real, &per_query(&[keys])))?;
        problem.grad_query.check_shape(problem.query.shape())?;
        problem.grad_key.check_shape(problem.key.shape())?;
        problem.grad_value.check_shape(problem.value.shape())
    }

    fn reference(_: &Self::Problem, _: Self::Operands<'_>) -> Result<()> {
        Err(Error::unsupported("the reference", "is the loop that this core stands in for"))
    }
}
