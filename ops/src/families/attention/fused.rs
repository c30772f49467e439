//! The core behind both attention fronts, which back ends compute with an online softmax and never store the scores of.

use polyop_handle::{DType, Error, Layout, Result, TensorSpec, View, ensure};

use crate::{
    Core, Operand,
    indexing::{check_indices, checked_index, integers},
    operator,
};

operator! {
    /// `softmax(scale·query·keyᵀ + mask)·value`, where G heads of the query share each of the KV heads.
    pub struct FusedAttention: Core in fused_attention {
        /// B × KV × G × L × D.
        query: Input,
        /// B × KV × S × D. With tables, the first dimension counts blocks of S keys.
        key: Input,
        /// Likewise, with E features.
        value: Input,
        /// B × KV × G × L × S, in the accumulator's dtype.
        mask: Option<Input>,
        /// B × the most blocks of a sequence.
        tables: Option<Input>,
        /// With tables, the keys of each sequence.
        lengths: Option<Input>,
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
    /// Requires the tensors in `dtype`.
    pub fn require(problem: &mut fused_attention::Problem, dtype: DType) -> Self {
        let keeps_layout = problem.tables.is_some() && problem.key.dtype() == dtype;
        let [key, value] = [&mut problem.key, &mut problem.value]
            .map(|cache| if keeps_layout { cache.as_required() } else { cache.require_rows(dtype) });
        let query = problem.query.require_rows(dtype);
        problem.tables.iter_mut().chain(&mut problem.lengths).for_each(Operand::require_indices);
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

impl FusedAttention {
    /// Refuses a length or a block that is out of range, for a cache of `blocks` blocks of `size` keys.
    pub fn check_pages(tables: &[i64], lengths: &[i64], blocks: usize, size: usize) -> Result<()> {
        let pages = tables.len() / lengths.len();
        lengths.iter().enumerate().try_for_each(|(sequence, &length)| {
            let used =
                checked_index("lengths", length, pages.saturating_mul(size) + 1)?.div_ceil(size.max(1));
            tables[sequence * pages..][..used]
                .iter()
                .try_for_each(|&block| checked_index("block_tables", block, blocks).map(drop))
        })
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
                check_indices(tables, &[batch, most_blocks])?;
                check_indices(lengths, &[batch])?;
                let is_decoding = queries == 1 && problem.mask.is_none() && !problem.is_causal;
                ensure!(is_decoding, "tables", "is given, which needs one query a sequence and no mask");
                blocks
            }
            _ => return Err(Error::invalid("tables", "and lengths must be given together")),
        };
        problem.key.check_exactly(dtype, &[outer, heads, keys, key_features])?;
        problem.value.check_exactly(dtype, &[outer, heads, keys, value_features])?;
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
        let paged = indices(operands.tables)?.zip(indices(operands.lengths)?);
        paged
            .iter()
            .try_for_each(|(tables, lengths)| Self::check_pages(tables, lengths, blocks, block_size))?;

        let mut results = vec![0.0; out.len()];
        for (row, result) in results.chunks_mut(value_features).enumerate() {
            let (sequence, head) = (row / (group * queries) / heads, row / (group * queries) % heads);
            // The row of the keys and of the values that holds position `at` of this sequence.
            let kv_row = |at: usize| {
                let block = paged.as_ref().map_or(sequence, |(tables, lengths)| {
                    tables[sequence * (tables.len() / lengths.len()) + at / block_size] as usize
                });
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
            let keys = paged.as_ref().map_or(block_size, |(_, lengths)| lengths[sequence] as usize);
            let visible = if is_causal { keys.min(row % queries + 1) } else { keys };
            let scores: Vec<_> = (0..visible).map(score).collect();
            if scores.iter().all(|&score| score == f64::NEG_INFINITY) {
                continue;
            }
            let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let sum: f64 = scores.iter().map(|score| (score - max).exp()).sum();
            for (at, probability) in scores.iter().map(|score| (score - max).exp() / sum).enumerate() {
                for (result, value) in result.iter_mut().zip(&value[kv_row(at) * value_features..]) {
                    *result += probability * value;
                }
            }
        }
        out.assign_f64(&results)
    }
}
