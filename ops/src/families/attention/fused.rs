//! The core behind both attention fronts, which back ends compute with an online softmax and never store the scores of.

use polyop_handle::{DType, Device, Error, Layout, Result, TensorSpec, View, ensure};

use super::pages::{PageTables, for_each_token};
use crate::{
    Core, Operand, Planner,
    declaration::Checked,
    indexing::{check_indices, integers},
    operator,
};

operator! {
    /// `softmax(scale·query·keyᵀ + mask)·value`, where G heads of the query share each of the KV heads.
    pub struct FusedAttention: Core in fused_attention {
        /// B × KV × G × L × D.
        query: Input,
        /// B × KV × S × D. With tables, the first dimension counts blocks of S keys, and the dtype may be narrower.
        key: Input,
        /// Likewise, with E features.
        value: Input,
        /// B × KV × G × L × S, in the accumulator's dtype.
        mask: Option<Input>,
        /// B × the most blocks of a sequence.
        tables: Option<Input>,
        /// With tables, the keys of each sequence.
        lengths: Option<Input>,
        /// With tables, it packs the tokens of several sequences along B, as in `paged_attention_prefill`. Only the CPU's kernel gets it.
        query_starts: Option<Input>,
        /// With tables, the most keys that a token sees, or 0 for all.
        window: i64 = 0,
        /// The weight of the scores.
        scale: Scalar,
        /// Whether query `i` sees only the keys up to `i`.
        is_causal: bool,
        /// Whether the mask was boolean: 0 then hides a key, and any other value adds nothing.
        mask_is_boolean: bool,
    } -> {
        /// B × KV × G × L × E.
        out: Output,
        /// B × KV × G × L, in the accumulator's dtype. Only a back end that has `FusedAttentionBackward` is asked for it.
        logsumexp: Option<Output>,
    }
}

/// A [`FusedAttention`] as its kernel will get it. The tables and lengths are contiguous i64. Features are contiguous too,
/// except in a paged cache: a call may read little of that, so it keeps its layout.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the operator describes its tensors")]
pub struct AttentionShape {
    pub query: TensorSpec,
    pub key: TensorSpec,
    pub value: TensorSpec,
    pub mask: Option<TensorSpec>,
    pub out: TensorSpec,
    /// B.
    pub batch: usize,
    /// KV.
    pub kv_heads: usize,
    /// G: the query heads that share one KV head.
    pub group: usize,
    /// L.
    pub queries: usize,
    /// The most keys that a query has.
    pub keys: usize,
    /// D.
    pub key_features: usize,
    /// E.
    pub value_features: usize,
    /// For a paged cache, the most blocks of a sequence.
    pub max_blocks: Option<usize>,
}

impl AttentionShape {
    /// Requires the tensors in `dtype`, but for a paged cache.
    pub fn require(problem: &mut fused_attention::Problem, dtype: DType) -> Self {
        let is_paged = problem.tables.is_some();
        let [key, value] = [&mut problem.key, &mut problem.value]
            .map(|cache| if is_paged { cache.as_required() } else { cache.require_rows(dtype) });
        let query = problem.query.require_rows(dtype);
        let indices = [&mut problem.tables, &mut problem.lengths, &mut problem.query_starts];
        indices.into_iter().flatten().for_each(Operand::require_indices);
        let (out, mask) = (problem.out.require_rows(dtype), problem.mask.as_ref().map(Operand::as_required));
        let (shape, max_blocks) =
            (Self::unpaged([query, key, value, out], mask), problem.tables.map(|tables| tables.shape()[1]));
        Self { keys: shape.keys.saturating_mul(max_blocks.unwrap_or(1)), max_blocks, ..shape }
    }

    /// The shape of these tensors, which have been checked, without a paged cache.
    pub fn unpaged([query, key, value, out]: [TensorSpec; 4], mask: Option<TensorSpec>) -> Self {
        let &[batch, kv_heads, group, queries, key_features] = query.shape() else {
            unreachable!("it was checked")
        };
        Self {
            query,
            key,
            value,
            mask,
            out,
            batch,
            kv_heads,
            group,
            queries,
            keys: key.shape()[2],
            key_features,
            value_features: value.shape()[3],
            max_blocks: None,
        }
    }

    /// The queries of all heads and sequences.
    pub fn rows(&self) -> usize {
        self.batch * self.kv_heads * self.group * self.queries
    }
}

impl Core for FusedAttention {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        let dtype = problem.query.dtype();
        problem.query.check_float()?;
        let [batch, heads, group, queries, key_features] = problem.query.sizes("B × KV × G × L × D")?;
        let [blocks, _, keys, value_features] = problem.value.sizes("B × KV × S × E")?;
        let outer = match (&problem.tables, &problem.lengths) {
            (None, None) => batch,
            (Some(tables), Some(lengths)) => {
                let [_, most_blocks] = tables.sizes("B × the most blocks of a sequence")?;
                let sequences = problem.query_starts.map_or(batch, |starts| starts.len().saturating_sub(1));
                check_indices(tables, &[sequences, most_blocks])?;
                check_indices(lengths, &[sequences])?;
                let is_decoding = queries == 1 && problem.mask.is_none() && !problem.is_causal;
                ensure!(is_decoding, "tables", "is given, which needs one query a sequence and no mask");
                blocks
            }
            _ => return Err(Error::invalid("tables", "and lengths must be given together")),
        };
        let kv_dtype = if problem.tables.is_some() { problem.key.dtype() } else { dtype };
        problem.key.check_exactly(kv_dtype, &[outer, heads, keys, key_features])?;
        problem.value.check_exactly(kv_dtype, &[outer, heads, keys, value_features])?;
        match &problem.mask {
            Some(mask) => mask.check_exactly(dtype.accumulator(), &[batch, heads, group, queries, keys])?,
            None => ensure!(!problem.mask_is_boolean, "mask_is_boolean", "is true, but there is no mask"),
        }
        problem.logsumexp.take_if(|logsumexp| !logsumexp.is_present());
        if let Some(logsumexp) = problem.logsumexp {
            logsumexp.check_exactly(dtype.accumulator(), &[batch, heads, group, queries])?;
            ensure!(problem.tables.is_none(), "logsumexp", "is given, but a paged cache has no gradient");
        }
        problem.out.expect(dtype, Layout::contiguous(&[batch, heads, group, queries, value_features])?)
    }

    fn reference(_: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
        let fused_attention::Operands { scale, is_causal, mask_is_boolean, mut out, .. } = operands;
        let &[blocks, heads, block_size, key_features] = operands.key.shape() else {
            unreachable!("it was checked")
        };
        let &[_, _, group, queries, value_features] = out.shape() else { unreachable!("it was checked") };
        let (query, key, value) =
            (operands.query.to_f64_vec()?, operands.key.to_f64_vec()?, operands.value.to_f64_vec()?);
        let mask = operands.mask.map(|mask| mask.to_f64_vec()).transpose()?;
        let indices = |tensor: Option<View<'_>>| tensor.map(|tensor| integers(&tensor)).transpose();
        let (tables, lengths) = (indices(operands.tables)?, indices(operands.lengths)?);
        let (query_starts, window) = (indices(operands.query_starts)?, operands.window as usize);
        let paged = tables.as_deref().zip(lengths.as_deref());
        let paged = paged.map(|(tables, lengths)| PageTables {
            tables,
            lengths,
            query_starts: query_starts.as_deref(),
            window,
        });
        paged.iter().try_for_each(|pages| pages.check(out.shape()[0], blocks, block_size))?;

        let mut results = vec![0.0; out.len()];
        for (row, result) in results.chunks_mut(value_features).enumerate() {
            let (outer, head) = (row / (group * queries) / heads, row / (group * queries) % heads);
            let Some(sequence) = paged.map_or(Some(outer), |pages| pages.sequence_of(outer)) else {
                continue;
            };
            // The row of the keys and of the values that holds position `at` of this sequence.
            let kv_row = |at: usize| {
                let block = paged.map_or(sequence, |pages| pages.blocks(sequence)[at / block_size] as usize);
                (block * heads + head) * block_size + at % block_size
            };
            let score = |at: usize| {
                let term = |feature: usize| {
                    query[row * key_features + feature] * key[kv_row(at) * key_features + feature]
                };
                let bias = match mask.as_ref().map(|mask| mask[row * block_size + at]) {
                    Some(0.0) if mask_is_boolean => f64::NEG_INFINITY,
                    Some(bias) if !mask_is_boolean => bias,
                    _ => 0.0,
                };
                scale * (0..key_features).map(term).sum::<f64>() + bias
            };
            let keys = if is_causal { block_size.min(row % queries + 1) } else { block_size };
            let visible = paged.map_or(0..keys, |pages| pages.keys(sequence, outer));
            let scores: Vec<_> = visible.clone().map(score).collect();
            if scores.iter().all(|&score| score == f64::NEG_INFINITY) {
                continue;
            }
            let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let sum: f64 = scores.iter().map(|score| (score - max).exp()).sum();
            for (at, probability) in visible.zip(scores.iter().map(|score| (score - max).exp() / sum)) {
                for (result, value) in result.iter_mut().zip(&value[kv_row(at) * value_features..]) {
                    *result += probability * value;
                }
            }
        }
        out.assign_f64(&results)
    }

    fn schedule(Checked(mut problem): Checked<Self>, planner: &mut Planner<'_>) -> Result<()> {
        if planner.device() != Device::Cpu
            && let (Some(tables), Some(lengths)) = (problem.tables, problem.lengths)
            && let Some(starts) = problem.query_starts.take()
        {
            let [tables, lengths] =
                for_each_token(planner, problem.out.shape()[0], [tables, lengths, starts])?;
            problem = problem.tables(tables).lengths(lengths);
        }
        planner.kernel::<Self>(problem)
    }
}
