//! The layers that are plain functions.

use candle_core::{Result, Tensor};
pub use candle_nn::ops::*;
use polyop::NormalizationKind;

use crate::normalization::Norm;
pub use crate::{
    elementwise::{
        hard_sigmoid, leaky_relu, log_softmax, mish, selu, sigmoid, silu, softmax, softmax_last_dim, swiglu,
    },
    fused_attention::sdpa,
    pooling::{avg_pool2d, avg_pool2d_with_stride, max_pool2d, max_pool2d_with_stride},
};

/// As [`candle_nn::ops::layer_norm`], but for any layout and with a gradient.
pub fn layer_norm(xs: &Tensor, alpha: &Tensor, beta: &Tensor, eps: f32) -> Result<Tensor> {
    Norm::new(NormalizationKind::Layer, Some(alpha), Some(beta), eps.into()).forward(xs)
}

/// As [`candle_nn::ops::rms_norm`], but for any layout and with a gradient.
pub fn rms_norm(xs: &Tensor, alpha: &Tensor, eps: f32) -> Result<Tensor> {
    Norm::new(NormalizationKind::Rms, Some(alpha), None, eps.into()).forward(xs)
}
