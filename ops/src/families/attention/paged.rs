//! Attention over a paged KV cache (Kwon et al., 2023), for one new token of each sequence or for several.

use polyop_handle::{Layout, Result, ensure};

use super::{
    fronts::{check_heads, scale_or_default},
    fused::{FusedAttention, fused_attention},
};
use crate::{Front, Operand, Planner, Scalar, built_in, indexing::check_indices};

crate::listed!(PagedAttention, PagedAttentionPrefill);

built_in! {
    /// `softmax(scale·query·keyᵀ)·value` for one new token of each sequence, over keys and values in blocks of a cache.
    ///
    /// Key `s` of sequence `b` is `key_cache[block_tables[b, s / block size], s % block size]`.
    #[example]
    /// // Equal scores make the result the mean of the three values that the sequence has.
    /// let q = Tensor::zeros(DType::F32, &[1, 1, 8])?;
    /// let keys = Tensor::zeros(DType::F32, &[2, 2, 1, 8])?;
    /// let values = View::new(&[6.0_f32, 99.0, 1.0, 2.0], &[2, 2, 1, 1])?;
    /// let tables = View::new(&[1_i64, 0], &[1, 2])?;
    /// let lengths = View::new(&[3_i64], &[1])?;
    /// let y = PagedAttention::run(PagedAttention::args(&q, &keys, &values, &tables, &lengths))?.out;
    /// assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[3.00]");
    pub struct PagedAttention: Front in paged_attention {
        /// Floats, B × H × D.
        query: Input,
        /// blocks × block size × KV heads × D. The KV heads divide H. It may be f16 or bf16 beside an f32 query.
        key_cache: Input,
        /// Likewise, with E features.
        value_cache: Input,
        /// Integers, B × the most blocks of a sequence: its blocks in order. Those beyond its length are not read.
        block_tables: Input,
        /// B integers: the keys of each sequence. One with none gives zeros.
        lengths: Input,
        /// The weight of the scores. By default `1 / sqrt(D)`.
        scale: Option<Scalar>,
    } -> {
        /// B × H × E.
        out: Output,
    }
}

built_in! {
    /// Causal attention over a paged cache for several new tokens of each sequence, which are packed one after the other.
    ///
    /// The new tokens are the last of their sequence, and `reshape_and_cache` has written their keys and values already. A token sees the
    /// keys up to its own. A token from the last of `query_starts` on is padding, and gives zeros.
    #[example]
    /// // Equal scores make each result the mean of the values that its token sees.
    /// let q = Tensor::zeros(DType::F32, &[2, 1, 8])?;
    /// let keys = Tensor::zeros(DType::F32, &[2, 2, 1, 8])?;
    /// let values = View::new(&[6.0_f32, 99.0, 1.0, 2.0], &[2, 2, 1, 1])?;
    /// let tables = View::new(&[1_i64, 0], &[1, 2])?;
    /// let (lengths, starts) = (View::new(&[3_i64], &[1])?, View::new(&[0_i64, 2], &[2])?);
    /// let y = PagedAttentionPrefill::args(&q, &keys, &values, &tables, &lengths, &starts).run()?.out;
    /// assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[1.50, 3.00]");
    pub struct PagedAttentionPrefill: Front in paged_attention_prefill {
        /// Floats, tokens × H × D.
        query: Input,
        /// blocks × block size × KV heads × D. The KV heads divide H. It may be f16 or bf16 beside an f32 query.
        key_cache: Input,
        /// Likewise, with E features.
        value_cache: Input,
        /// Integers, B × the most blocks of a sequence: its blocks in order. Those beyond its length are not read.
        block_tables: Input,
        /// B integers: the keys of each sequence, with those of its new tokens.
        lengths: Input,
        /// B + 1 integers that start at 0 and never fall. Sequence `b` has the tokens from `query_starts[b]` up to the next.
        query_starts: Input,
        /// The weight of the scores. By default `1 / sqrt(D)`.
        scale: Option<Scalar>,
        /// A sliding window: a token sees only so many keys, which end with its own. 0 means all.
        window: i64 = 0,
    } -> {
        /// tokens × H × E.
        out: Output,
    }
}

/// Validates a query and its caches, and gives the core's problem for them.
fn over_caches(
    [query, keys, values]: [Operand; 3],
    scale: Option<Scalar>,
    out: &mut Operand,
) -> Result<fused_attention::Problem> {
    query.check_float()?;
    let [tokens, heads, features] = query.sizes("B × H × D")?;
    let [blocks, block, shared, _] = keys.sizes("blocks × block size × KV heads × D")?;
    let [.., value_features]: [_; 4] = values.sizes("blocks × block size × KV heads × E")?;
    keys.check_dtype(query.dtype_or_narrower())?;
    keys.check_shape(&[blocks, block, shared, features])?;
    values.check_exactly(keys.dtype(), &[blocks, block, shared, value_features])?;
    check_heads(&keys, shared, heads)?;
    out.expect(query.dtype(), Layout::contiguous(&[tokens, heads, value_features])?)?;

    let [query, out] = [query, *out].map(|tensor| tensor.unsqueeze(2)?.unflatten(1, shared));
    let [keys, values] = [keys, values].map(|cache| cache.permute(&[0, 2, 1, 3]));
    Ok(FusedAttention::problem(query?, keys?, values?, scale_or_default(scale, features), false, false)
        .out(out?))
}

impl Front for PagedAttention {
    type Core = FusedAttention;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let tensors = [problem.query, problem.key_cache, problem.value_cache];
        let core = over_caches(tensors, problem.scale, &mut problem.out)?;
        planner.call::<FusedAttention>(core.tables(problem.block_tables).lengths(problem.lengths))
    }
}

impl Front for PagedAttentionPrefill {
    type Core = FusedAttention;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let paged_attention_prefill::Problem { block_tables, lengths, query_starts, window, .. } = *problem;
        let tensors = [problem.query, problem.key_cache, problem.value_cache];
        let core = over_caches(tensors, problem.scale, &mut problem.out)?;
        let [sequences, _] = block_tables.sizes("B × the most blocks of a sequence")?;
        check_indices(&query_starts, &[sequences.saturating_add(1)])?;
        ensure!(window >= 0, "window", "is {window}, but must be at least 0");
        let core = core.tables(block_tables).lengths(lengths).query_starts(query_starts).window(window);
        planner.call::<FusedAttention>(core)
    }
}
