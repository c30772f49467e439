//! Activations and binary operators as expressions for `map`, so that they can be part of a chain. They follow the definitions in
//! `polyop-ops`, at kinks and for NaN too.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use polyop_ops::{
    Activation,
    activation::Function::*,
    elementwise::{BinaryAlgorithm, Expr},
};

const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// The coefficient of x³ in the tanh approximation of GELU.
const GELU_CUBIC: f64 = 0.044_715;

/// Beyond this, tanh rounds to 1 even in f64.
const TANH_SATURATION: f64 = 20.0;

fn tanh(x: Expr<'_>) -> Expr<'_> {
    let grown = (x.min(TANH_SATURATION) * 2.0).expm1();
    grown / (grown + 2.0)
}

fn softplus(x: Expr<'_>) -> Expr<'_> {
    x.max(0.0) + (-x.abs()).exp().log1p()
}

fn hard_sigmoid(x: Expr<'_>) -> Expr<'_> {
    (x + 3.0).max(0.0).min(6.0) * (1.0 / 6.0)
}

/// Φ(x), the cumulative distribution function of the standard normal distribution.
fn normal_cdf(x: Expr<'_>) -> Expr<'_> {
    (x * FRAC_1_SQRT_2).erf() * 0.5 + 0.5
}

/// GELU's tanh approximation is x times the sigmoid of this.
fn gelu_tanh_logit(x: Expr<'_>) -> Expr<'_> {
    x * (x * x * (2.0 * SQRT_2_OVER_PI * GELU_CUBIC) + 2.0 * SQRT_2_OVER_PI)
}

/// The derivative of the sigmoid, from its value.
fn slope_of(sigmoid: Expr<'_>) -> Expr<'_> {
    sigmoid * (1.0 - sigmoid)
}

/// `activation` of `x`.
pub(super) fn activation(activation: Activation, x: Expr<'_>) -> Expr<'_> {
    let (function, [a, b, c]) = activation.reduced();
    match function {
        Identity => x,
        Relu if a == 0.0 => x.max(0.0),
        Relu => x.le(a).select(0.0, x),
        LeakyRelu => x.gt(0.0).select(x, x * a),
        Clip => x.max(a).min(b),
        Linear if b == 0.0 && b.is_sign_negative() => x * a,
        Linear => x * a + b,
        Elu | Selu => x.gt(0.0).select(x * b, (x * c).expm1() * (a * b)),
        Sigmoid => x.sigmoid(),
        LogSigmoid => -softplus(-x),
        HardSigmoid => hard_sigmoid(x),
        HardSwish => x * hard_sigmoid(x),
        Tanh => tanh(x),
        ScaledTanh => tanh(x * b) * a,
        Softplus => (x * a).gt(b).select(x, softplus(x * a) / a),
        Softsign => x / (x.abs() + 1.0),
        Mish => x * tanh(softplus(x)),
        Silu => x * x.sigmoid(),
        Gelu => x * normal_cdf(x),
        GeluTanh => x * gelu_tanh_logit(x).sigmoid(),
        Square => x * x,
        Abs => x.abs(),
        Sqrt => x.sqrt(),
        Exp => x.exp(),
        Log => x.log(),
    }
}

/// `dy` times the derivative of `activation` at `x`.
pub(super) fn gradient<'a>(activation: Activation, x: Expr<'a>, dy: Expr<'a>) -> Expr<'a> {
    let (function, [a, b, c]) = activation.reduced();
    let slope_of_tanh = |x: Expr<'a>| slope_of((x.abs() * -2.0).sigmoid()) * 4.0;
    match function {
        Identity => dy,
        Relu => x.le(a).select(0.0, dy),
        LeakyRelu => x.gt(0.0).select(dy, dy * a),
        Clip => (x.gt(a) * x.lt(b)).select(dy, 0.0),
        Linear => dy * a,
        Elu | Selu => x.gt(0.0).select(b, (x * c).exp() * (a * b * c)) * dy,
        Sigmoid => slope_of((-x.abs()).sigmoid()) * dy,
        LogSigmoid => (-x).sigmoid() * dy,
        HardSigmoid => x.abs().lt(3.0).select(dy * (1.0 / 6.0), 0.0),
        HardSwish => x.le(-3.0).select(0.0, x.ge(3.0).select(dy, (x * (1.0 / 3.0) + 0.5) * dy)),
        Tanh => slope_of_tanh(x) * dy,
        ScaledTanh => slope_of_tanh(x * b) * (a * b) * dy,
        Softplus => (x * a).gt(b).select(dy, (x * a).sigmoid() * dy),
        Softsign => dy / (x.abs() + 1.0).pow(2.0) + x * 0.0,
        Mish => {
            let gate = tanh(softplus(x));
            (gate + x * x.sigmoid() * (1.0 - gate * gate)) * dy
        }
        Silu => {
            let gate = x.sigmoid();
            (gate + x * slope_of(gate)) * dy
        }
        Gelu => (normal_cdf(x) + x * (0.5 * SQRT_2_OVER_PI) * (x * x * -0.5).exp()) * dy,
        GeluTanh => {
            let gate = gelu_tanh_logit(x).sigmoid();
            (gate + x * slope_of(gate) * (x * x * (6.0 * SQRT_2_OVER_PI * GELU_CUBIC) + 2.0 * SQRT_2_OVER_PI))
                * dy
        }
        Square => x * 2.0 * dy,
        Abs => (x.gt(0.0) - x.lt(0.0)) * dy,
        Sqrt => dy / (x.sqrt() * 2.0),
        Exp => x.exp() * dy,
        Log => dy / x,
    }
}

pub(super) fn binary<'a>(algorithm: BinaryAlgorithm, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    match algorithm {
        BinaryAlgorithm::Add => a + b,
        BinaryAlgorithm::Sub => a - b,
        BinaryAlgorithm::Mul => a * b,
        BinaryAlgorithm::Div => a / b,
        BinaryAlgorithm::Max => a.max(b),
        BinaryAlgorithm::Min => a.min(b),
        _ => unreachable!("`binary` has no other algorithm"),
    }
}
