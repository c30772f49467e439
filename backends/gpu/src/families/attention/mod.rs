//! Attention, and the operators that go with it in a transformer's step.

mod backward;
mod causal_mask;
mod fused;
mod heads;
mod kv_cache;
mod rotary;
mod split_keys;
mod tiles;

use polyop_ops::{
    attention::{CausalMask, FusedAttention, FusedAttentionBackward},
    ops::{ReshapeAndCache, RotaryEmbedding},
};

use crate::{Kernel, Machine, Variant};

implement! {
    ReshapeAndCache => kv_cache::Plan<G>,
    RotaryEmbedding => rotary::Plan<G>;
    steps
    FusedAttention => fused::Plan<G>,
    FusedAttentionBackward => backward::Plan<G>,
    CausalMask => causal_mask::Plan<G>,
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let all = |vectorization| {
        [
            causal_mask::mask_future_keys::Kernel { vectorization }.variant(),
            kv_cache::scatter_to_cache::Kernel { vectorization }.variant(),
            rotary::rotate::Kernel { vectorization }.variant(),
        ]
    };
    let others = machine.scalar_vectorizations().flat_map(all).collect();
    [split_keys::variants(machine), fused::variants(machine), backward::variants(machine), others].concat()
}
