//! Attention, and what goes with it in a transformer: the causal mask, the KV cache and rotary embedding.

mod causal;
mod fronts;
mod fused;
mod fused_backward;
mod kv_cache;
mod mask;
mod paged;
mod pages;
mod rotary;
mod tiles;
mod training;

pub use fused::{AttentionShape, FusedAttention, fused_attention};
pub use fused_backward::{FusedAttentionBackward, fused_attention_backward};
pub use mask::{CausalMask, causal_mask};
pub use pages::PageTables;

crate::family!(fronts, paged, causal, kv_cache, rotary, training);
