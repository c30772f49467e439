//! Drop-in twins of candle-nn's layers, which run on polyop's kernels. A model changes its imports and nothing else.
//!
//! ```
//! use candle_core::{DType, Device, Tensor};
//! use polyop_candle as candle_nn;
//! use candle_nn::{Conv2dConfig, Module, VarBuilder, VarMap};
//!
//! let variables = VarMap::new();
//! let weights = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
//! let depthwise = candle_nn::conv2d(32, 32, 3, Conv2dConfig { groups: 32, ..Default::default() }, weights)?;
//! let y = depthwise.forward(&Tensor::ones((1, 32, 56, 56), DType::F32, &Device::Cpu)?)?;
//! let gradients = y.sum_all()?.backward()?;
//! assert_eq!(gradients.get(depthwise.weight()).unwrap().dims(), [32, 1, 3, 3]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! All else of candle-nn is exported again as it is. `docs/candle.md` has the rules.

// How a candle tensor gets to polyop and back.
mod autograd;
mod call;
#[cfg(feature = "cuda")]
mod cuda;
mod prepacked;
mod storage;

// What the public modules share or export.
mod elementwise;
mod fused_attention;
mod normalization;
mod pooling;
mod twin;

// The twins, in the modules that candle-nn has them in.
pub mod activation;
pub mod attention;
pub mod batch_norm;
pub mod conv;
pub mod group_norm;
pub mod layer_norm;
pub mod linear;
pub mod ops;

pub use activation::{Activation, PReLU, prelu};
pub use batch_norm::{BatchNorm, batch_norm};
pub use candle_nn::*;
pub use conv::{
    Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, conv_transpose1d, conv_transpose1d_no_bias,
    conv_transpose2d, conv_transpose2d_no_bias, conv1d, conv1d_no_bias, conv2d, conv2d_no_bias,
};
pub use group_norm::{GroupNorm, group_norm};
pub use layer_norm::{LayerNorm, RmsNorm, layer_norm, layer_norm_no_bias, rms_norm};
pub use linear::{Linear, linear, linear_b, linear_no_bias};
