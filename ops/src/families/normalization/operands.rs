//! One set of operands for all forward cores and one for all backward cores, so that a back end has one kernel for each
//! direction. The names are those of `normalization` and `normalization_backward`.

use polyop_handle::{View, ViewMut};

use super::{
    add_norm::add_norm,
    batch_norm::{
        declared::{batch_norm_stats, native_batch_norm, native_batch_norm_backward},
        input_gradient::input_gradient,
    },
    cores::{normalization, normalization_backward},
};
use crate::{Activation, kinds::State};

/// The operands of a forward call.
#[expect(missing_docs, reason = "the operator documents them")]
pub struct Forward<'a> {
    /// `None` if the call is in place.
    pub input: Option<View<'a>>,
    /// If there is one, its sum is what is normalized.
    pub addition: Option<Addition<'a>>,
    pub gamma: Option<View<'a>>,
    pub beta: Option<View<'a>>,
    pub moving_mean: Option<State<'a>>,
    pub moving_variance: Option<State<'a>>,
    pub momentum: f64,
    pub eps: f64,
    pub activation: Activation,
    /// Whether `variance` gets `1 / sqrt(variance + eps)` instead.
    pub invstd: bool,
    /// `None` for `batch_norm_stats`, which computes only the statistics.
    pub out: Option<ViewMut<'a>>,
    /// Where the statistics are saved for the backward call.
    pub mean: Option<ViewMut<'a>>,
    pub variance: Option<ViewMut<'a>>,
}

/// `sum = input + residual`, before a layer or RMS norm.
pub struct Addition<'a> {
    /// `None` if the sum overwrites it.
    pub residual: Option<View<'a>>,
    /// A result of the call.
    pub sum: ViewMut<'a>,
}

impl<'a> From<add_norm::Operands<'a>> for Forward<'a> {
    #[inline]
    fn from(operands: add_norm::Operands<'a>) -> Self {
        Self {
            input: operands.input,
            addition: Some(Addition { residual: operands.residual, sum: operands.sum }),
            gamma: operands.gamma,
            beta: operands.beta,
            moving_mean: None,
            moving_variance: None,
            momentum: 0.0,
            eps: operands.epsilon,
            activation: operands.activation,
            invstd: operands.invstd,
            out: Some(operands.out),
            mean: operands.mean,
            variance: operands.variance,
        }
    }
}

impl<'a> From<native_batch_norm::Operands<'a>> for Forward<'a> {
    #[inline]
    fn from(operands: native_batch_norm::Operands<'a>) -> Self {
        Self {
            input: operands.input,
            addition: None,
            gamma: operands.weight,
            beta: operands.bias,
            moving_mean: operands.running_mean,
            moving_variance: operands.running_var,
            momentum: operands.momentum,
            eps: operands.eps,
            activation: Activation::identity(),
            invstd: true,
            out: Some(operands.out),
            mean: operands.save_mean,
            variance: operands.save_invstd,
        }
    }
}

impl<'a> From<normalization::Operands<'a>> for Forward<'a> {
    #[inline]
    fn from(operands: normalization::Operands<'a>) -> Self {
        Self {
            input: operands.input,
            addition: None,
            gamma: operands.gamma,
            beta: operands.beta,
            moving_mean: operands.moving_mean,
            moving_variance: operands.moving_variance,
            momentum: operands.momentum,
            eps: operands.epsilon,
            activation: operands.activation,
            invstd: operands.invstd,
            out: Some(operands.out),
            mean: operands.mean,
            variance: operands.variance,
        }
    }
}

impl<'a> From<batch_norm_stats::Operands<'a>> for Forward<'a> {
    #[inline]
    fn from(operands: batch_norm_stats::Operands<'a>) -> Self {
        Self {
            input: Some(operands.input),
            addition: None,
            gamma: None,
            beta: None,
            moving_mean: None,
            moving_variance: None,
            momentum: 0.0,
            eps: operands.eps,
            activation: Activation::identity(),
            invstd: true,
            out: None,
            mean: Some(operands.mean),
            variance: Some(operands.invstd),
        }
    }
}

/// The operands of a backward call.
#[expect(missing_docs, reason = "the operator documents them")]
pub struct Backward<'a> {
    /// `None` if the call is in place.
    pub grad_output: Option<View<'a>>,
    pub input: View<'a>,
    pub gamma: Option<View<'a>>,
    pub beta: Option<View<'a>>,
    pub mean: View<'a>,
    pub variance: View<'a>,
    /// Whether the forward call took its statistics from the input, so that the gradient flows through them too.
    pub uses_input_stats: bool,
    pub eps: f64,
    pub activation: Activation,
    /// Whether `variance` holds `1 / sqrt(variance + eps)` instead.
    pub invstd: bool,
    pub grad_input: Option<ViewMut<'a>>,
    pub grad_gamma: Option<ViewMut<'a>>,
    pub grad_beta: Option<ViewMut<'a>>,
    /// For synchronized batch norm, `[2, C]`: the means of `dy` and of `dy·x̂` over all processes. They replace the reduction.
    pub means: Option<View<'a>>,
}

impl<'a> From<native_batch_norm_backward::Operands<'a>> for Backward<'a> {
    #[inline]
    fn from(operands: native_batch_norm_backward::Operands<'a>) -> Self {
        let statistics = match operands.train {
            true => operands.save_mean.zip(operands.save_invstd),
            false => operands.running_mean.zip(operands.running_var),
        };
        let (mean, variance) = statistics.expect("the problem was checked");
        Self {
            grad_output: operands.grad_out,
            input: operands.input,
            gamma: operands.weight,
            beta: None,
            mean,
            variance,
            uses_input_stats: operands.train,
            eps: operands.eps,
            activation: Activation::identity(),
            invstd: operands.train,
            grad_input: operands.grad_input,
            grad_gamma: operands.grad_weight,
            grad_beta: operands.grad_bias,
            means: None,
        }
    }
}

impl<'a> From<normalization_backward::Operands<'a>> for Backward<'a> {
    #[inline]
    fn from(operands: normalization_backward::Operands<'a>) -> Self {
        Self {
            grad_output: operands.grad_output,
            input: operands.input,
            gamma: operands.gamma,
            beta: operands.beta,
            mean: operands.mean,
            variance: operands.variance,
            uses_input_stats: operands.training || !operands.kind.has_moving_statistics(),
            eps: operands.epsilon,
            activation: operands.activation,
            invstd: operands.invstd,
            grad_input: operands.grad_input,
            grad_gamma: operands.grad_gamma,
            grad_beta: operands.grad_beta,
            means: None,
        }
    }
}

impl<'a> From<input_gradient::Operands<'a>> for Backward<'a> {
    #[inline]
    fn from(operands: input_gradient::Operands<'a>) -> Self {
        Self {
            grad_output: operands.grad_out,
            input: operands.input,
            gamma: operands.weight,
            beta: None,
            mean: operands.mean,
            variance: operands.invstd,
            uses_input_stats: true,
            eps: 0.0,
            activation: Activation::identity(),
            invstd: true,
            grad_input: Some(operands.grad_input),
            grad_gamma: None,
            grad_beta: None,
            means: Some(operands.means),
        }
    }
}
