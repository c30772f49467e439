//! `conv`, `deconv` and their gradients.

use polyop_handle::Result;

use super::{
    geometry::{Geometry, Windows, backward_of},
    lowering::{AsProducts, ProductList},
    tensors::{TensorId, Tensors},
};
use crate::{Core, Operand, built_in, pooling::PerAxis};

crate::listed!(Conv, Deconv, ConvBackward, DeconvBackward);

/// Declares an operator with the geometry between its tensors and its other arguments.
macro_rules! convolving {
    ($(#[$($doc:tt)*])+ $Op:ident in $module:ident { $($tensors:tt)* } { $($others:tt)* } -> $results:tt) => {
        built_in! {
            $(#[$($doc)*])+
            pub struct $Op: Core in $module {
                $($tensors)*
                /// The distance between windows.
                strides: Ints = 1,
                /// The zeros before each spatial dimension of a convolution's input. A deconvolution cuts as many off its output.
                padding_begin: Ints = 0,
                /// Likewise, after it.
                padding_end: Ints = 0,
                /// The distance between taps.
                dilation: Ints = 1,
                /// The channels are cut into this many parts, which don't meet.
                groups: i64 = 1,
                $($others)*
            } -> $results
        }

        crate::symmetric_padding!($module);
    };
}

/// As `convolving!`, for the three gradients.
macro_rules! gradients {
    ($(#[$($doc:tt)*])+ $Op:ident in $module:ident { $($others:tt)* }) => {
        convolving! {
            $(#[$($doc)*])+
            $Op in $module {
                /// The gradient of `out` before the activation.
                grad_output: Input,
                /// That of the forward call.
                input: Input,
                /// That of the forward call.
                weight: Input,
            } {
                $($others)*
                /// Which of the three gradients to compute.
                output_mask: Mask = [true; 3],
            } -> {
                /// The input's shape and dtype.
                grad_input: Option<Output>,
                /// The weight's shape and dtype.
                grad_weight: Option<Output>,
                /// One for each channel of the output.
                grad_bias: Option<Output>,
            }
        }
    };
}

convolving! {
    /// `activation(convolution + bias + residual)`.
    ///
    /// The convolution at `[n, f, o]` is `Σ input[n, c, o·stride + t·dilation − begin]·weight[f, c, t]`, over the taps `t` and
    /// the channels `c` of the filter's group.
    #[example]
    /// let x = View::new(&[1.0_f32, 2.0, 3.0], &[1, 1, 3])?;
    /// let w = View::new(&[10.0_f32, 1.0], &[1, 1, 2])?;
    /// let y = Conv::run(Conv::args(&x, &w).padding_begin(1))?.out;
    /// assert_eq!(y.to_vec::<f32>()?, [1.0, 12.0, 23.0]);
    Conv in conv {
        /// Floats, N × C × 1 to 3 spatial dimensions.
        input: Input,
        /// OC × C/groups × the kernel. A constant is packed only once.
        weight: Input,
        /// One for each of the OC channels.
        bias: Option<Input>,
    } {
        /// The last step.
        activation: Activation = Activation::identity(),
        /// The output's shape.
        residual: Option<Input>,
    } -> {
        /// N × OC × one for each window.
        out: Output,
    }
}

convolving! {
    /// `activation(transposed convolution + bias)`: each element of the input adds a window to the output.
    ///
    /// `input[n, c, i]·weight[c, f, t]` is added at `[n, f, i·stride + t·dilation − begin]`.
    #[example]
    /// let x = View::new(&[1.0_f32, 2.0], &[1, 1, 2])?;
    /// let w = View::new(&[10.0_f32, 1.0], &[1, 1, 2])?;
    /// let y = Deconv::run(Deconv::args(&x, &w).strides(2))?.out;
    /// assert_eq!(y.to_vec::<f32>()?, [10.0, 1.0, 20.0, 2.0]);
    Deconv in deconv {
        /// Floats, N × C × 1 to 3 spatial dimensions.
        input: Input,
        /// C × OC/groups × the kernel. A constant is packed only once.
        weight: Input,
        /// One for each of the OC channels.
        bias: Option<Input>,
    } {
        /// Lengthens the output at its end, by less than the stride or the dilation.
        output_padding: Ints = 0,
        /// The last step.
        activation: Activation = Activation::identity(),
    } -> {
        /// N × OC × the spatial dimensions.
        out: Output,
    }
}

gradients! {
    /// The gradients of `conv`. Each term `input·weight` of an output adds `grad_output·weight` to its
    /// input's gradient, and `grad_output·input` to its weight's. `grad_bias = Σ grad_output`.
    #[example]
    /// let x = View::new(&[1.0_f32, 2.0, 3.0], &[1, 1, 3])?;
    /// let w = View::new(&[10.0_f32, 1.0], &[1, 1, 2])?;
    /// let dy = View::new(&[1.0_f32, 2.0], &[1, 1, 2])?;
    /// let all = ConvBackward::run(ConvBackward::args(&dy, &x, &w))?;
    /// assert_eq!(all.grad_input.unwrap().to_vec::<f32>()?, [10.0, 21.0, 2.0]);
    /// assert_eq!(all.grad_weight.unwrap().to_vec::<f32>()?, [5.0, 8.0]);
    ConvBackward in conv_backward {}
}

gradients! {
    /// The gradients of `deconv`, formed as those of `conv` are: `grad_input` is the convolution of `grad_output` with the weight.
    #[example]
    /// let x = View::new(&[1.0_f32, 2.0], &[1, 1, 2])?;
    /// let w = View::new(&[10.0_f32, 1.0], &[1, 1, 2])?;
    /// let dy = View::new(&[1.0_f32, 2.0, 3.0], &[1, 1, 3])?;
    /// let all = DeconvBackward::run(DeconvBackward::args(&dy, &x, &w))?;
    /// assert_eq!(all.grad_input.unwrap().to_vec::<f32>()?, [12.0, 23.0]);
    /// assert_eq!(all.grad_weight.unwrap().to_vec::<f32>()?, [5.0, 8.0]);
    DeconvBackward in deconv_backward {
        /// That of the forward call.
        output_padding: Ints = 0,
    }
}

/// The [`Geometry`] of a problem of these operators.
macro_rules! geometry {
    ($problem:expr $(, $output_padding:ident)?) => {
        Geometry::new(&$problem.input, &$problem.weight, &Windows {
            strides: PerAxis("strides", $problem.strides),
            begin: PerAxis("padding_begin", $problem.padding_begin),
            end: PerAxis("padding_end", $problem.padding_end),
            dilation: PerAxis("dilation", $problem.dilation),
            groups: $problem.groups,
            output_padding: None$(.or(Some(PerAxis("output_padding", $problem.$output_padding))))?,
        })
    };
}

/// Implements a forward operator, from its geometry and the layout of its result.
macro_rules! forward {
    ($Op:ident, |$problem:ident| $geometry:expr, $result:expr $(, $residual:ident)?) => {
        impl Core for $Op {
            fn check($problem: &mut Self::Problem) -> Result<()> {
                let geometry: Geometry = $geometry?;
                let result = $result(&geometry, &$problem.input)?;
                geometry.check_forward(&$problem.input, $problem.bias, result, &mut $problem.out)?;
                $($problem.$residual.iter().try_for_each(|residual| residual.check_like(&$problem.out))?;)?
                Ok(())
            }

            fn reference($problem: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
                $geometry?.forward_reference(Self::tensors(operands), $problem.activation)
            }

            fn schedule(checked: $crate::declaration::Checked<Self>, planner: &mut $crate::Planner<'_>) -> Result<()> {
                let mut problem = checked.0;
                problem.weight = super::lowering::weight_for_kernel(planner, problem.weight, &problem.input)?;
                planner.kernel::<Self>(problem)
            }
        }

        impl AsProducts for $Op {
            fn products($problem: &mut Self::Problem, require: impl Fn(TensorId, &mut Operand)) -> Result<ProductList> {
                let geometry = $geometry?;
                let operands = [
                    (TensorId::Input, Some(&mut $problem.input)),
                    (TensorId::Weight, Some(&mut $problem.weight)),
                    (TensorId::Bias, $problem.bias.as_mut()),
                    $((TensorId::Residual, $problem.$residual.as_mut()),)?
                    (TensorId::Out, Some(&mut $problem.out)),
                ];
                ProductList::new(operands, require, $problem.activation, |tensors| Ok(geometry.forward_products(tensors)))
            }

            fn tensors(operands: Self::Operands<'_>) -> Tensors<'_> {
                Tensors {
                    bias: operands.bias,
                    $(residual: operands.$residual,)?
                    out: Some(operands.out),
                    ..Tensors::new(operands.input, operands.weight)
                }
            }
        }
    };
}
pub(super) use forward;

pub(super) fn geometry_of(problem: &conv::Problem) -> Result<Geometry> {
    geometry!(problem)
}

forward!(Conv, |problem| geometry_of(problem), Geometry::output, residual);
forward!(Deconv, |problem| geometry!(problem, output_padding), Geometry::output);

/// Implements an operator of three gradients, from its geometry and the layout of the forward result.
macro_rules! backward {
    ($Op:ident, |$problem:ident| $geometry:expr, $result:expr, $is_fully_connected:expr) => {
        impl Core for $Op {
            fn check($problem: &mut Self::Problem) -> Result<()> {
                let geometry: Geometry = $geometry?;
                let result = $result(&geometry, &$problem.input)?;
                geometry.check_backward(backward_of!($problem), result.shape())
            }

            fn reference($problem: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
                $geometry?.backward_reference(Self::tensors(operands))
            }
        }

        impl AsProducts for $Op {
            fn products(
                $problem: &mut Self::Problem,
                require: impl Fn(TensorId, &mut Operand),
            ) -> Result<ProductList> {
                let geometry = $geometry?;
                geometry.backward_products(backward_of!($problem), require, $is_fully_connected(&geometry))
            }

            fn tensors(operands: Self::Operands<'_>) -> Tensors<'_> {
                Tensors {
                    grad_output: Some(operands.grad_output),
                    out: operands.grad_input,
                    grad_weight: operands.grad_weight,
                    grad_bias: operands.grad_bias,
                    ..Tensors::new(operands.input, operands.weight)
                }
            }
        }
    };
}
pub(super) use backward;

backward!(ConvBackward, |problem| geometry!(problem), Geometry::output, Geometry::is_fully_connected);
backward!(DeconvBackward, |problem| geometry!(problem, output_padding), Geometry::output, |_| false);
