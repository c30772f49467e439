//! Finds the generator of each operator: that of its family, unless the family has several.

use polyop_ops::Schema;

use crate::{
    attention, copy, elementwise, generator::Family, indexing, loss, lrn, normalization, optimizer, pooling,
    products, quantized, random, reduction, resampling, rnn, sampling, softmax,
};

/// An operator from another crate has no family, and gets no generator.
pub(crate) fn of(schema: &Schema) -> Option<&'static dyn Family> {
    Some(match (schema.family()?, schema.name()) {
        ("attention", "reshape_and_cache") => &attention::RESHAPE_AND_CACHE,
        ("attention", "rotary_embedding") => &attention::ROTARY_EMBEDDING,
        ("attention", "causal_softmax") => &attention::CAUSAL_SOFTMAX,
        ("attention", "attention" | "attention_backward") => &attention::Training,
        ("attention", _) => &attention::Attention,
        ("copy", _) => &copy::Copy,
        ("elementwise", "silu_and_mul") => &elementwise::SILU_AND_MUL,
        ("elementwise", _) if schema.core().name() == "map" => &elementwise::Formulas,
        ("elementwise", _) => &elementwise::Elementwise,
        ("indexing", "embedding") => &indexing::EMBEDDING,
        ("indexing", _) => &indexing::Indexing,
        ("loss", _) => &loss::Loss,
        ("lrn", _) => &lrn::Lrn,
        ("normalization", "add_rms_norm") => &normalization::ADD_RMS_NORM,
        ("normalization", _) => &normalization::Normalization,
        ("optimizer", _) => &optimizer::Optimizer,
        ("pooling", _) => &pooling::Pooling,
        ("products", _) => &products::Products,
        ("quantized", name) if name.starts_with("qlinear") || name.ends_with("quantize_linear") => {
            &quantized::Integers
        }
        ("quantized", _) => &quantized::WeightOnly,
        ("random", _) => &random::Random,
        ("reduction", _) => &reduction::Reduction,
        ("resampling", _) => &resampling::Resampling,
        ("rnn", _) => &rnn::Rnn,
        ("sampling", _) => &sampling::Sampling,
        ("softmax", _) => &softmax::Softmax,
        _ => return None,
    })
}
