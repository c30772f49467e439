//! PyTorch's activations and arithmetic.

use polyop_handle::Result;

use super::{
    BinaryAlgorithm, GeluApproximation, broadcast,
    cores::{Binary, Eltwise, EltwiseBackward, binary, eltwise, eltwise_backward},
};
use crate::{Activation, Front, Planner, Scalar, activation::Function, operator};

fn gelu_by(approximate: GeluApproximation) -> Activation {
    if approximate == GeluApproximation::Tanh { Activation::gelu_tanh() } else { Activation::gelu() }
}

macro_rules! forward {
    ($($Op:ident in $module:ident { $($parameters:tt)* } |$it:pat_param| $activation:expr;)*) => {$(
        operator! {
            #[doc = concat!("PyTorch's `", stringify!($module), "`.")]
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
                planner.call::<Eltwise>(eltwise::Problem::new(problem.input, activation, problem.out))
            }
        }
    )*};
}

forward! {
    Relu in relu {} |_| Activation::relu();
    LeakyRelu in leaky_relu {
        /// The slope below 0.
        negative_slope: f64 = 0.01,
    } |it| Activation::leaky_relu(it.negative_slope);
    Hardtanh in hardtanh {
        /// The least result.
        min_val: f64 = -1.0,
        /// The greatest result.
        max_val: f64 = 1.0,
    } |it| Activation::clip(it.min_val, it.max_val);
    Elu in elu {
        /// How far below 0 it levels off, before `scale`.
        alpha: f64 = 1.0,
        /// The factor of the result.
        scale: f64 = 1.0,
        /// The factor of a negative input.
        input_scale: f64 = 1.0,
    } |it| Activation::new(Function::Elu, &[it.alpha, it.scale, it.input_scale]);
    Sigmoid in sigmoid {} |_| Activation::sigmoid();
    Tanh in tanh {} |_| Activation::tanh();
    Gelu in gelu {
        /// `none` or `tanh`.
        approximate: GeluApproximation = GeluApproximation::None,
    } |it| gelu_by(it.approximate);
    Silu in silu {} |_| Activation::silu();
    Mish in mish {} |_| Activation::mish();
    Hardswish in hardswish {} |_| Activation::hard_swish();
    Hardsigmoid in hardsigmoid {} |_| Activation::hard_sigmoid();
    Softplus in softplus {
        /// The sharpness of the bend.
        beta: f64 = 1.0,
        /// Where `beta·x` is above this, the result is `x`.
        threshold: f64 = 20.0,
    } |it| Activation::new(Function::Softplus, &[it.beta, it.threshold]);
    Abs in abs {} |_| Activation::abs();
    Sqrt in sqrt {} |_| Activation::sqrt();
    Exp in exp {} |_| Activation::exp();
    Log in log {} |_| Activation::log();
}

macro_rules! backward {
    ($($Op:ident in $module:ident { $($parameters:tt)* } |$it:pat_param| $activation:expr;)*) => {$(
        operator! {
            #[doc = concat!("PyTorch's `", stringify!($module), "`.")]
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
                let problem = eltwise_backward::Problem::new(problem.grad_output, problem.input, activation, problem.grad_input);
                planner.call::<EltwiseBackward>(problem)
            }
        }
    )*};
}

backward! {
    ThresholdBackward in threshold_backward {
        /// The gradient is 0 where the input is at most this.
        threshold: f64,
    } |it| Activation::new(Function::Relu, &[it.threshold]);
    GeluBackward in gelu_backward {
        /// `none` or `tanh`.
        approximate: GeluApproximation = GeluApproximation::None,
    } |it| gelu_by(it.approximate);
    SiluBackward in silu_backward {} |_| Activation::silu();
}

macro_rules! arithmetic {
    ($($Op:ident in $module:ident $(, $alpha:ident)?;)*) => {$(
        operator! {
            #[doc = concat!("PyTorch's `", stringify!($module), "` of two tensors, whose shapes broadcast.")]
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
                let alpha = [$(it.$alpha,)? Scalar::fixed(1.0)][0];
                planner.call::<Binary>(binary::Problem::new(it.input, it.other, BinaryAlgorithm::$Op, Activation::identity(), alpha, it.out))
            }
        }
    )*};
}

arithmetic! {
    Add in add, alpha;
    Sub in sub, alpha;
    Mul in mul;
    Div in div;
}
