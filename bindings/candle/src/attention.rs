//! Attention on tensors of B × tokens × heads × features.

pub use candle_nn::attention::*;

pub use crate::fused_attention::flash_attn;
