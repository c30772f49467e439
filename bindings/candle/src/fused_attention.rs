//! Attention in one kernel, which never stores the scores, behind candle's two functions for it.

use candle_core::{DType, Result, Tensor, WithDType};
use candle_nn::attention::AttnMask;
use polyop::ops::{Attention, AttentionBackward};

use crate::{
    autograd::{Backward, record},
    call,
    elementwise::softmax_last_dim,
    storage::lend,
};

/// All are B × heads × tokens × features.
#[derive(Clone, Copy)]
struct Operands<'a> {
    query: &'a Tensor,
    key: &'a Tensor,
    value: &'a Tensor,
}

impl Operands<'_> {
    /// `mask` is added to the scores. With a `causal_offset`, query `i` sees only the keys up to `i + offset`. With a `softcap`, the
    /// scores are `softcap·tanh(scores / softcap)`.
    fn attend(
        self,
        mask: Option<&Tensor>,
        causal_offset: Option<usize>,
        scale: f64,
        softcap: Option<f64>,
    ) -> Result<Tensor> {
        let ((_, _, queries, _), (_, _, keys, _)) = (self.query.dims4()?, self.key.dims4()?);
        // The kernel has no soft cap, and no gradient for a mask.
        let is_fused = softcap.is_none() && !mask.is_some_and(Tensor::track_op);
        let mut mask = mask.cloned();
        let is_causal = match causal_offset.filter(|offset| offset.saturating_add(1) < keys) {
            None => false,
            Some(0) if is_fused && mask.is_none() => true,
            Some(offset) => {
                let causal = self.causal_mask(queries, keys, offset)?;
                mask = Some(mask.map_or(Ok(causal.clone()), |mask| mask.broadcast_add(&causal))?);
                false
            }
        };
        if is_fused { self.fused(mask, is_causal, scale) } else { self.unfused(mask, scale, softcap) }
    }

    /// 0 where a query sees a key, and −∞ elsewhere.
    fn causal_mask(self, queries: usize, keys: usize, offset: usize) -> Result<Tensor> {
        let positions = |first: usize, count: usize| {
            Tensor::arange(first as i64, (first + count) as i64, self.query.device())
        };
        let sees = positions(offset, queries)?.unsqueeze(1)?.broadcast_ge(&positions(0, keys)?)?;
        sees.to_dtype(DType::F32)?.log()?.to_dtype(self.query.dtype())
    }

    fn fused(self, mask: Option<Tensor>, is_causal: bool, scale: f64) -> Result<Tensor> {
        let Self { query, key, value } = self;
        let (device, is_tracked) = (query.device(), [query, key, value].into_iter().any(Tensor::track_op));
        let (output, logsumexp) =
            lend([query, key, value], [mask.as_ref()], |[query, key, value], [mask]| {
                let args = Attention::args(&query, &key, &value)
                    .mask(mask.as_ref())
                    .is_causal(is_causal)
                    .scale(scale);
                match is_tracked {
                    true => call::result_and_saved(device, args)
                        .map(|(output, [logsumexp])| (output, Some(logsumexp))),
                    false => call::result(device, args).map(|output| (output, None)),
                }
            })?;
        let Some(logsumexp) = logsumexp else { return Ok(output.into_tensor()) };
        record("attention", output, [query, key, value].map(Some), move |pass: Backward<'_, 3>| {
            let required =
                [pass.gradient, pass.input(0), pass.input(1), pass.input(2), pass.output, &logsumexp];
            lend(required, [mask.as_ref()], |[gradient, query, key, value, output, logsumexp], [mask]| {
                let args = AttentionBackward::args(&gradient, &query, &key, &value, &output, &logsumexp);
                call::gradients(
                    pass.gradient.device(),
                    args.mask(mask.as_ref()).is_causal(is_causal).scale(scale),
                )
            })
        })
    }

    /// The formula, with candle's matrix products.
    fn unfused(self, mask: Option<Tensor>, scale: f64, softcap: Option<f64>) -> Result<Tensor> {
        let for_each_query_head = |shared: &Tensor| {
            let (batch, heads, tokens, features) = shared.dims4()?;
            let group = self.query.dim(1)? / heads.max(1);
            shared
                .unsqueeze(2)?
                .broadcast_as((batch, heads, group, tokens, features))?
                .flatten(1, 2)?
                .contiguous()
        };
        let mut scores = (self.query.contiguous()?.matmul(&for_each_query_head(self.key)?.t()?)? * scale)?;
        if let Some(softcap) = softcap {
            scores = ((scores / softcap)?.tanh()? * softcap)?;
        }
        if let Some(mask) = mask {
            scores = scores.broadcast_add(&mask)?;
        }
        softmax_last_dim(&scores)?.matmul(&for_each_query_head(self.value)?)
    }
}

/// As [`candle_nn::ops::sdpa`], which runs only on Metal. This runs on the CPU and on CUDA, and has a gradient.
///
/// With `do_causal`, the queries are the last of the keys' tokens. A `softcapping` of 1 means none.
pub fn sdpa(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: Option<&Tensor>,
    do_causal: bool,
    scale: f32,
    softcapping: f32,
) -> Result<Tensor> {
    let offset = k.dim(2)?.saturating_sub(q.dim(2)?);
    let softcap = (softcapping != 1.0).then_some(softcapping.into());
    Operands { query: q, key: k, value: v }.attend(mask, do_causal.then_some(offset), scale.into(), softcap)
}

/// As [`candle_nn::attention::flash_attn`], but for any batch and with a gradient. With ALiBi's `max_bias` it is candle's own.
pub fn flash_attn<T: WithDType + num_traits::Float>(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    softmax_scale: f32,
    attn_mask: AttnMask,
    max_bias: Option<f32>,
    softcap: Option<f32>,
) -> Result<Tensor> {
    if max_bias.is_some_and(|bias| bias != 0.0) {
        return candle_nn::attention::flash_attn::<T>(q, k, v, softmax_scale, attn_mask, max_bias, softcap);
    }
    let (mask, causal_offset) = match &attn_mask {
        AttnMask::None => (None, None),
        AttnMask::Causal { kv_offset } => (None, Some(*kv_offset)),
        AttnMask::Mask(mask) => (Some(mask), None),
    };
    let operands =
        Operands { query: &q.transpose(1, 2)?, key: &k.transpose(1, 2)?, value: &v.transpose(1, 2)? };
    operands.attend(
        mask,
        causal_offset,
        softmax_scale.into(),
        softcap.filter(|&cap| cap != 0.0).map(f64::from),
    )
}
