//! Activations and softmax, as the functions that `ops` exports.

use candle_core::{D, Result, Tensor, shape::Dim};
use polyop::{
    Activation,
    ops::{Eltwise, EltwiseBackward, Softmax, SoftmaxBackward},
};

use crate::{
    autograd::{Backward, record},
    call,
    storage::lend,
};

pub(crate) fn activate(xs: &Tensor, activation: Activation) -> Result<Tensor> {
    let output = lend([xs], [], |[input], []| call::result(xs.device(), Eltwise::args(&input, activation)))?;
    record("eltwise", output, [Some(xs)], move |pass: Backward<'_, 1>| {
        lend([pass.gradient, pass.input(0)], [], |[gradient, input], []| {
            call::gradients(pass.gradient.device(), EltwiseBackward::args(&gradient, &input, activation))
        })
    })
}

/// Declares the twins of some functions of `candle_nn::ops`, each by polyop's activation.
macro_rules! activations {
    ($($function:ident($($argument:ident: $Type:ty),*) = $activation:expr;)+) => {$(
        #[doc = concat!("As [`candle_nn::ops::", stringify!($function), "`].")]
        pub fn $function(xs: &Tensor, $($argument: $Type),*) -> Result<Tensor> {
            activate(xs, $activation)
        }
    )+};
}

activations! {
    silu() = Activation::silu();
    sigmoid() = Activation::sigmoid();
    hard_sigmoid() = Activation::hard_sigmoid();
    mish() = Activation::mish();
    leaky_relu(negative_slope: f64) = Activation::leaky_relu(negative_slope);
}

/// As [`candle_nn::ops::selu`].
pub fn selu(xs: &Tensor, alpha: f32, gamma: f32) -> Result<Tensor> {
    activate(xs, Activation::elu(alpha.into()))? * f64::from(gamma)
}

/// As [`candle_nn::ops::swiglu`].
pub fn swiglu(xs: &Tensor) -> Result<Tensor> {
    let half = xs.dim(D::Minus1)? / 2;
    silu(&xs.narrow(D::Minus1, 0, half)?)? * xs.narrow(D::Minus1, half, xs.dim(D::Minus1)? - half)?
}

fn softmax_along(xs: &Tensor, dim: impl Dim, log: bool) -> Result<Tensor> {
    let axis = dim.to_index(xs.shape(), "softmax")?;
    let output =
        lend([xs], [], |[input], []| call::result(xs.device(), Softmax::args(&input).axis(axis).log(log)))?;
    record("softmax", output, [Some(xs)], move |pass: Backward<'_, 1>| {
        lend([pass.gradient, pass.output], [], |[gradient, output], []| {
            call::gradients(
                pass.gradient.device(),
                SoftmaxBackward::args(&gradient, &output).axis(axis).log(log),
            )
        })
    })
}

/// As [`candle_nn::ops::softmax`].
pub fn softmax<D: Dim>(xs: &Tensor, dim: D) -> Result<Tensor> {
    softmax_along(xs, dim, false)
}

/// As [`candle_nn::ops::log_softmax`].
pub fn log_softmax<D: Dim>(xs: &Tensor, dim: D) -> Result<Tensor> {
    softmax_along(xs, dim, true)
}

/// As [`candle_nn::ops::softmax_last_dim`], but for any layout and with a gradient.
pub fn softmax_last_dim(xs: &Tensor) -> Result<Tensor> {
    softmax(xs, D::Minus1)
}
