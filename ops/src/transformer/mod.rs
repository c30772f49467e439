//! What transformers need for inference beside products and normalizations.

mod attend;
mod attention;
mod composed;
mod indexed;

pub use attend::{Attend, Attending, attend as arguments};
pub use composed::{HideFuture, hide_future};
pub use indexed::checked_index;

use self::declared::*;
use crate::{Op, Schema};

pub(crate) mod declared {
    pub use super::{
        attention::*,
        composed::{AddRmsNorm, CausalSoftmax, SiluAndMul, add_rms_norm, causal_softmax, silu_and_mul},
        indexed::{
            Embedding, ReshapeAndCache, RotaryEmbedding, embedding, reshape_and_cache, rotary_embedding,
        },
    };
}

pub(crate) const SCHEMAS: &[fn() -> &'static Schema] = &[
    ScaledDotProductAttention::schema,
    PagedAttention::schema,
    ReshapeAndCache::schema,
    RotaryEmbedding::schema,
    AddRmsNorm::schema,
    SiluAndMul::schema,
    CausalSoftmax::schema,
    Embedding::schema,
];
