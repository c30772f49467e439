//! Attention, the causal mask, the KV cache's write and rotary embedding.

mod backward;
mod call;
mod causal_mask;
mod decode;
mod fused;
mod kv_cache;
mod kv_rows;
mod masks;
mod prefill;
mod rotary;

use polyop_handle::Result;
use polyop_ops::{
    Registry,
    attention::{CausalMask, FusedAttention, FusedAttentionBackward},
    ops,
};

use crate::registration::{SIMD, register_core, register_step};

pub(crate) fn register(registry: &Registry) -> Result<()> {
    register_step::<FusedAttention, fused::AttentionKernel>(registry, SIMD)?;
    register_step::<FusedAttentionBackward, backward::AttentionGradients>(registry, SIMD)?;
    register_step::<CausalMask, causal_mask::CausalMaskKernel>(registry, SIMD)?;
    register_core::<ops::ReshapeAndCache, kv_cache::CacheWriteKernel>(registry, SIMD)?;
    register_core::<ops::RotaryEmbedding, rotary::RotaryKernel>(registry, SIMD)
}
