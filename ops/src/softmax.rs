//! Softmax and log-softmax along any axis, their gradients, and PyTorch's fronts over them.

use polyop_handle::{DType, Result, ensure};

use self::declared::*;
use crate::{Around, Core, Front, Op, Operand, Planner, Schema, batch_norm::reference::sums_by};

pub(crate) const SCHEMAS: &[fn() -> &'static Schema] = &[
    Softmax::schema,
    SoftmaxBackward::schema,
    AtenSoftmax::schema,
    AtenLogSoftmax::schema,
    SoftmaxBackwardData::schema,
    LogSoftmaxBackwardData::schema,
];

pub(crate) mod declared {
    use polyop_handle::DType;

    use crate::built_in;

    built_in! {
        /// `exp(x) / Σ exp(x)` along an axis, or its logarithm. A line with NaN or +∞, or with nothing but −∞, gives NaN.
        pub struct Softmax: Core in softmax {
            /// Floats.
            input: Overwritable => out,
            /// A negative one counts from the end.
            axis: i64 = -1,
            /// Whether to give the logarithm.
            log: bool = false,
        } -> {
            /// The input's shape and dtype.
            out: Output,
        }
    }

    built_in! {
        /// The gradient of `softmax`: `y·(dy − Σ dy·y)` along the axis, or of its logarithm, `dy − exp(y)·Σ dy`.
        pub struct SoftmaxBackward: Core in softmax_backward {
            /// The gradient of `out`.
            grad_output: Overwritable => grad_input,
            /// The result of the forward call.
            output: Input,
            /// That of the forward call.
            axis: i64 = -1,
            /// That of the forward call.
            log: bool = false,
        } -> {
            /// The same shape and dtype.
            grad_input: Output,
        }
    }

    macro_rules! fronts {
        ($(#[doc = $value:literal] $Forward:ident in $forward:ident, #[doc = $gradient:literal] $Backward:ident in $backward:ident;)*) => {$(
            built_in! {
                #[doc = concat!("PyTorch's `", stringify!($forward), "`:", $value)]
                pub struct $Forward: Front in $forward {
                    /// Floats.
                    input as "self": Overwritable => out,
                    /// A negative one counts from the end.
                    dim: i64,
                    /// Whether an f16 input gives f32.
                    half_to_float: bool,
                } -> {
                    /// The input's shape.
                    out: Output,
                }
            }

            built_in! {
                #[doc = concat!("PyTorch's `", stringify!($backward), "`:", $gradient)]
                pub struct $Backward: Front in $backward {
                    /// The gradient of the result.
                    grad_output: Input,
                    /// The result of the forward call.
                    output: Input,
                    /// That of the forward call.
                    dim: i64,
                    /// That of the forward call's input.
                    input_dtype: DType,
                } -> {
                    /// The same shape, and `input_dtype`.
                    grad_input: Output,
                }
            }
        )*};
    }

    fronts! {
        /// `exp(x) / Σ exp(x)` along a dimension.
        AtenSoftmax in _softmax,
        /// `output·(grad_output − Σ grad_output·output)`.
        SoftmaxBackwardData in _softmax_backward_data;
        /// `x − log Σ exp(x)` along a dimension.
        AtenLogSoftmax in _log_softmax,
        /// `grad_output − exp(output)·Σ grad_output`.
        LogSoftmaxBackwardData in _log_softmax_backward_data;
    }
}

/// Requires one dense layout for all tensors, and tells where `axis` lies in it.
pub fn arrange(axis: i64, tensors: &mut [&mut Operand]) -> Result<Around> {
    Ok(Around::of(&Operand::require_one_layout(tensors), tensors[0].axis("axis", axis)?))
}

/// Where the lines lie among the elements in logical order.
fn in_logical_order(tensor: &Operand, axis: i64) -> Result<Around> {
    Ok(Around::of(&tensor.to_contiguous(), tensor.axis("axis", axis)?))
}

impl Core for Softmax {
    fn check(softmax::Problem { input, axis, out, .. }: &mut Self::Problem) -> Result<()> {
        input.check_float()?;
        input.axis("axis", *axis)?;
        out.expect_like(input)
    }

    fn reference(problem: &Self::Problem, mut it: Self::Operands<'_>) -> Result<()> {
        let mut values = it.input.unwrap_or(it.out.view()).to_f64_vec()?;
        for line in in_logical_order(&problem.input, it.axis)?.lines() {
            let largest = line.clone().map(|at| values[at]).fold(f64::NEG_INFINITY, f64::max);
            let sum = sums_by(1, line.clone().map(|at| (0, (values[at] - largest).exp())))[0];
            line.for_each(|at| {
                values[at] =
                    if it.log { values[at] - largest - sum.ln() } else { (values[at] - largest).exp() / sum }
            });
        }
        it.out.assign_f64(&values)
    }
}

impl Core for SoftmaxBackward {
    fn check(
        softmax_backward::Problem { grad_output, output, axis, grad_input, .. }: &mut Self::Problem,
    ) -> Result<()> {
        output.check_float()?;
        output.axis("axis", *axis)?;
        grad_output.check_like(output)?;
        grad_input.expect_like(output)
    }

    fn reference(problem: &Self::Problem, mut it: Self::Operands<'_>) -> Result<()> {
        let (y, mut dy) =
            (it.output.to_f64_vec()?, it.grad_output.unwrap_or(it.grad_input.view()).to_f64_vec()?);
        for line in in_logical_order(&problem.output, it.axis)?.lines() {
            let sum = sums_by(1, line.clone().map(|at| (0, if it.log { dy[at] } else { dy[at] * y[at] })))[0];
            line.for_each(|at| {
                dy[at] = if it.log { dy[at] - y[at].exp() * sum } else { y[at] * (dy[at] - sum) }
            });
        }
        it.grad_input.assign_f64(&dy)
    }
}

macro_rules! lower {
    ($($Forward:ident, $Backward:ident: $log:literal;)*) => {$(
        impl Front for $Forward {
            type Core = Softmax;

            fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
                let mut input = it.input;
                input.axis("dim", it.dim)?;
                ensure!(!it.half_to_float || input.dtype() == DType::F16, "half_to_float", "is true, but self is {}", input.dtype());
                it.out.expect(if it.half_to_float { DType::F32 } else { input.dtype() }, input.to_dense())?;
                if it.half_to_float {
                    planner.copy(std::mem::replace(&mut input, it.out), it.out)?;
                }
                planner.call::<Softmax>(Softmax::problem(input).axis(it.dim).log($log).out(it.out))
            }
        }

        impl Front for $Backward {
            type Core = SoftmaxBackward;

            fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
                let (dtype, wanted) = (it.output.dtype(), it.input_dtype);
                it.output.axis("dim", it.dim)?;
                let fits = wanted == dtype || (wanted, dtype) == (DType::F16, DType::F32);
                ensure!(fits, "input_dtype", "is {wanted}, but output is {dtype}");
                it.grad_input.expect(wanted, it.output.to_dense())?;
                let gradient = if wanted == dtype { it.grad_input } else { planner.temporary("grad_input", dtype, it.output.to_dense())? };
                let problem = SoftmaxBackward::problem(it.grad_output, it.output).axis(it.dim).log($log);
                planner.call::<SoftmaxBackward>(problem.grad_input(gradient))?;
                if wanted == dtype { Ok(()) } else { planner.copy(gradient, it.grad_input) }
            }
        }
    )*};
}

lower! {
    AtenSoftmax, SoftmaxBackwardData: false;
    AtenLogSoftmax, LogSoftmaxBackwardData: true;
}
