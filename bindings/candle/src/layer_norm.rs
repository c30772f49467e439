//! Layer normalization and RMS normalization, over the last dimension.

use candle_core::{Module, Result, Tensor};
pub use candle_nn::layer_norm::*;
use polyop::NormalizationKind;

use crate::{
    normalization::Norm,
    twin::{constructors, twin},
};

twin!(LayerNorm);
twin!(RmsNorm);

/// As [`candle_nn::layer_norm()`].
pub fn layer_norm<C: Into<LayerNormConfig>>(
    size: usize,
    config: C,
    vb: candle_nn::VarBuilder,
) -> Result<LayerNorm> {
    candle_nn::layer_norm(size, config, vb).map(LayerNorm::wrap)
}

constructors!(LayerNorm: layer_norm_no_bias(size: usize, eps: f64););
constructors!(RmsNorm: rms_norm(size: usize, eps: f64););

impl LayerNorm {
    /// As [`candle_nn::LayerNorm::new`].
    pub fn new(weight: Tensor, bias: Tensor, eps: f64) -> Self {
        Self::wrap(candle_nn::LayerNorm::new(weight, bias, eps))
    }

    /// As [`candle_nn::LayerNorm::new_no_bias`].
    pub fn new_no_bias(weight: Tensor, eps: f64) -> Self {
        Self::wrap(candle_nn::LayerNorm::new_no_bias(weight, eps))
    }

    /// As [`candle_nn::LayerNorm::rms_norm`].
    pub fn rms_norm(weight: Tensor, eps: f64) -> Self {
        Self::wrap(candle_nn::LayerNorm::rms_norm(weight, eps))
    }

    fn wrap(original: candle_nn::LayerNorm) -> Self {
        Self { original }
    }
}

impl Module for LayerNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let kind = if self.remove_mean() { NormalizationKind::Layer } else { NormalizationKind::Rms };
        Norm::new(kind, Some(self.weight()), self.bias(), self.eps()).forward(x)
    }
}

impl RmsNorm {
    /// As [`candle_nn::RmsNorm::new`].
    pub fn new(weight: Tensor, eps: f64) -> Self {
        Self::wrap(candle_nn::RmsNorm::new(weight, eps))
    }

    fn wrap(original: candle_nn::RmsNorm) -> Self {
        Self { original }
    }

    /// As [`candle_nn::RmsNorm::into_inner`].
    pub fn into_inner(self) -> LayerNorm {
        LayerNorm::wrap(self.original.into_inner())
    }

    /// The same as `forward`, which has a gradient here too.
    pub fn forward_diff(&self, xs: &Tensor) -> Result<Tensor> {
        self.forward(xs)
    }
}

impl Module for RmsNorm {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        Norm::new(NormalizationKind::Rms, Some(self.weight()), None, self.eps()).forward(xs)
    }
}
