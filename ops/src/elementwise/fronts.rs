//! PyTorch's activations and arithmetic.

use polyop_handle::Result;

use super::{
    BinaryAlgorithm, GeluApproximation, broadcast,
    cores::{Binary, Eltwise, EltwiseBackward},
};
use crate::{Activation, Front, Planner, activation::Function, built_in};

fn gelu_by(approximate: GeluApproximation) -> Activation {
    if approximate == GeluApproximation::Tanh { Activation::gelu_tanh() } else { Activation::gelu() }
}

macro_rules! forward {
    ($(#[doc = $formula:literal] $Op:ident in $module:ident { $($parameters:tt)* } |$it:pat_param| $activation:expr;)*) => {$(
        built_in! {
            #[doc = concat!("PyTorch's `", stringify!($module), "`:", $formula)]
            pub struct $Op: Front in $module {
                /// Floats.
                input as "self": Overwritable => out,
                $($parameters)*
            } -> {
                /// The input's shape and dtype.
                out: Output,
            }
        }

        impl Front for $Op {
            type Core = Eltwise;

            fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
                let $it = &*problem;
                let activation = $activation;
                problem.out.expect_like(&problem.input)?;
                planner.call::<Eltwise>(Eltwise::problem(problem.input, activation).out(problem.out))
            }
        }
    )*};
}

forward! {
    /// `max(x, 0)`.
    Relu in relu {} |_| Activation::relu();
    /// `x` where it is positive, and otherwise `negative_slope·x`.
    LeakyRelu in leaky_relu {
        /// The slope below 0.
        negative_slope: f64 = 0.01,
    } |it| Activation::leaky_relu(it.negative_slope);
    /// `min(max(x, min_val), max_val)`.
    Hardtanh in hardtanh {
        /// The least result.
        min_val: f64 = -1.0,
        /// The greatest result.
        max_val: f64 = 1.0,
    } |it| Activation::clip(it.min_val, it.max_val);
    /// `scale·x` where `x` is positive, and otherwise `scale·alpha·(exp(input_scale·x) − 1)`.
    Elu in elu {
        /// How far below 0 it levels off, before `scale`.
        alpha: f64 = 1.0,
        /// The factor of the result.
        scale: f64 = 1.0,
        /// The factor of a negative input.
        input_scale: f64 = 1.0,
    } |it| Activation::new(Function::Elu, &[it.alpha, it.scale, it.input_scale]);
    /// `1 / (1 + exp(−x))`.
    Sigmoid in sigmoid {} |_| Activation::sigmoid();
    /// `(exp(2·x) − 1) / (exp(2·x) + 1)`.
    Tanh in tanh {} |_| Activation::tanh();
    /// `x·(1 + erf(x/√2)) / 2`, or approximately `x·(1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2`.
    Gelu in gelu {
        /// `none` or `tanh`.
        approximate: GeluApproximation = GeluApproximation::None,
    } |it| gelu_by(it.approximate);
    /// `x·sigmoid(x)`.
    Silu in silu {} |_| Activation::silu();
    /// `x·tanh(log(1 + exp(x)))`.
    Mish in mish {} |_| Activation::mish();
    /// `x·min(max(x + 3, 0), 6) / 6`.
    Hardswish in hardswish {} |_| Activation::hard_swish();
    /// `min(max(x + 3, 0), 6) / 6`.
    Hardsigmoid in hardsigmoid {} |_| Activation::hard_sigmoid();
    /// `log(1 + exp(beta·x)) / beta`.
    Softplus in softplus {
        /// The sharpness of the bend.
        beta: f64 = 1.0,
        /// Where `beta·x` is above this, the result is `x`.
        threshold: f64 = 20.0,
    } |it| Activation::new(Function::Softplus, &[it.beta, it.threshold]);
    /// `|x|`.
    Abs in abs {} |_| Activation::abs();
    /// `√x`.
    Sqrt in sqrt {} |_| Activation::sqrt();
    /// `eˣ`.
    Exp in exp {} |_| Activation::exp();
    /// `ln x`.
    Log in log {} |_| Activation::log();
}

macro_rules! backward {
    ($(#[doc = $formula:literal] $Op:ident in $module:ident { $($parameters:tt)* } |$it:pat_param| $activation:expr;)*) => {$(
        built_in! {
            #[doc = concat!("PyTorch's `", stringify!($module), "`:", $formula)]
            pub struct $Op: Front in $module {
                /// The gradient of the result.
                grad_output: Overwritable => grad_input,
                /// The input of the forward call.
                input as "self": Input,
                $($parameters)*
            } -> {
                /// The input's shape and dtype.
                grad_input: Output,
            }
        }

        impl Front for $Op {
            type Core = EltwiseBackward;

            fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
                let $it = &*problem;
                let activation = $activation;
                problem.grad_input.expect_like(&problem.input)?;
                let core = EltwiseBackward::problem(problem.grad_output, problem.input, activation);
                planner.call::<EltwiseBackward>(core.grad_input(problem.grad_input))
            }
        }
    )*};
}

backward! {
    /// `grad_output` where `x > threshold`, and otherwise 0.
    ThresholdBackward in threshold_backward {
        /// The gradient is 0 where the input is at most this.
        threshold: f64,
    } |it| Activation::new(Function::Relu, &[it.threshold]);
    /// `grad_output` where `min_val < x < max_val`, and otherwise 0.
    HardtanhBackward in hardtanh_backward {
        /// That of the forward call.
        min_val: f64,
        /// That of the forward call.
        max_val: f64,
    } |it| Activation::clip(it.min_val, it.max_val);
    /// `grad_output·gelu′(x)`. Exactly, `gelu′(x) = Φ(x) + x·φ(x)` of the normal distribution.
    GeluBackward in gelu_backward {
        /// `none` or `tanh`.
        approximate: GeluApproximation = GeluApproximation::None,
    } |it| gelu_by(it.approximate);
    /// `grad_output·s·(1 + x·(1 − s))`, where `s = sigmoid(x)`.
    SiluBackward in silu_backward {} |_| Activation::silu();
}

macro_rules! arithmetic {
    ($(#[doc = $formula:literal] $Op:ident in $module:ident $(, $alpha:ident)?;)*) => {$(
        built_in! {
            #[doc = concat!("PyTorch's `", stringify!($module), "`:", $formula, " The shapes broadcast.")]
            pub struct $Op: Front in $module {
                /// Floats.
                input as "self": Overwritable => out,
                /// The same dtype.
                other: Input,
                $(
                    /// The factor of `other`.
                    $alpha: Scalar = 1.0,
                )?
            } -> {
                /// The same dtype, and the shape that both broadcast to.
                out: Output,
            }
        }

        impl Front for $Op {
            type Core = Binary;

            fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
                it.out.expect(it.input.dtype(), broadcast::result_layout(&it.input, &it.other)?)?;
                let core = Binary::problem(it.input, it.other, BinaryAlgorithm::$Op)$(.alpha(it.$alpha))?;
                planner.call::<Binary>(core.out(it.out))
            }
        }
    )*};
}

arithmetic! {
    /// `self + alpha·other`.
    Add in add, alpha;
    /// `self − alpha·other`.
    Sub in sub, alpha;
    /// `self·other`.
    Mul in mul;
    /// `self / other`.
    Div in div;
}
