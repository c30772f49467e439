//! A pointwise convolution with a prologue, which scales and shifts the channels of its input as it reads them. It is a step of graphs,
//! for a batch norm or a squeeze-and-excitation gate before a convolution, and has no public name.

use polyop_handle::{DType, Result, Tensor, ensure};

use super::{
    convolution::{Conv, conv, geometry_of},
    tensors::Tensors,
};
use crate::{
    Core, Operand, Planner, declaration::Checked, elementwise::BinaryAlgorithm, operator, ops::Binary,
};

/// The last of the built-in implementations of `conv`. One that another crate adds above it must not be bypassed.
const WINOGRAD: u32 = 1;

operator! {
    /// `conv(input_activation(input·scale + shift), weight)`, with a kernel of one tap, a stride of 1, no padding and one group.
    pub struct ScaledConv: Core in scaled_conv {
        /// f32 or f64, N × C × 1 to 3 spatial dimensions.
        input: Input,
        /// N × C, or 1 × C for all images alike.
        scale: Input,
        /// As in `conv`.
        weight: Input,
        /// The scale's shape.
        shift: Option<Input>,
        /// The last step of the prologue.
        input_activation: Activation = Activation::identity(),
        /// As in `conv`.
        bias: Option<Input>,
        /// As in `conv`.
        activation: Activation = Activation::identity(),
        /// As in `conv`.
        residual: Option<Input>,
    } -> {
        /// As in `conv`.
        out: Output,
    }
}

impl scaled_conv::Problem {
    /// `conv`, which must be pointwise, of `input·scale` in place of its own input.
    #[doc(hidden)]
    pub fn before(conv: &conv::Problem, input: Operand, scale: Operand) -> Self {
        let scaled = ScaledConv::problem(input, scale, conv.weight);
        scaled.bias(conv.bias).activation(conv.activation).residual(conv.residual).out(conv.out)
    }

    /// The convolution without its prologue.
    #[doc(hidden)]
    pub fn conv(&self) -> conv::Problem {
        let conv = Conv::problem(self.input, self.weight);
        conv.bias(self.bias).activation(self.activation).residual(self.residual).out(self.out)
    }
}

impl Core for ScaledConv {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        let (input, mut conv) = (problem.input, problem.conv());
        input.check_dtype(&[DType::F32, DType::F64])?;
        Conv::check(&mut conv)?;
        problem.out = conv.out;
        ensure!(problem.weight.shape()[2..].iter().all(|&taps| taps == 1), "weight", "must have one tap");
        let [rows, _] = problem.scale.sizes("N × C")?;
        problem.scale.check_exactly(
            input.dtype(),
            &[if rows == 1 { 1 } else { input.shape()[0] }, input.shape()[1]],
        )?;
        problem.shift.iter().try_for_each(|shift| shift.check_like(&problem.scale))
    }

    /// The fused kernel reads NHWC. For another layout, or another back end, the prologue is a pass of its own.
    fn schedule(Checked(problem): Checked<Self>, planner: &mut Planner<'_>) -> Result<()> {
        let input = problem.input;
        let has_kernel = planner.has_kernel::<Self>() && planner.tries_no_index_above::<Conv>(WINOGRAD);
        if has_kernel && input.strides()[1] == 1 && !input.is_empty() && !problem.out.is_empty() {
            return planner.instead_of::<Conv, Self>().kernel::<Self>(problem);
        }
        let scaled = planner.temporary("input", input.dtype(), input.to_dense())?;
        let per_channel = |values: Operand| (2..input.rank()).try_fold(values, Operand::unsqueeze);
        let mut last = Binary::problem(input, per_channel(problem.scale)?, BinaryAlgorithm::Mul).out(scaled);
        if let Some(shift) = problem.shift {
            planner.call::<Binary>(last)?;
            last = Binary::problem(scaled, per_channel(shift)?, BinaryAlgorithm::Add).out(scaled);
        }
        planner.call::<Binary>(last.activation(problem.input_activation))?;
        planner.call::<Conv>(conv::Problem { input: scaled, ..problem.conv() })
    }

    fn reference(problem: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
        let scale = operands.scale.to_f64_vec()?;
        let shift = operands.shift.map_or(Ok(vec![0.0; scale.len()]), |shift| shift.to_f64_vec())?;
        let (shape, mut values) = (problem.input.shape(), operands.input.to_f64_vec()?);
        let pixels: usize = shape[2..].iter().product();
        for (at, x) in values.iter_mut().enumerate() {
            let channel = at / pixels % scale.len();
            *x = problem.input_activation.of(*x * scale[channel] + shift[channel]);
        }
        let scaled = Tensor::from_vec(values, shape)?;
        let tensors = Tensors { input: Some(scaled.view()), ..Self::conv_tensors(operands) };
        geometry_of(&problem.conv())?.forward_reference(tensors, problem.activation)
    }
}

impl ScaledConv {
    /// The tensors of the convolution without its prologue.
    #[doc(hidden)]
    pub fn conv_tensors(operands: scaled_conv::Operands<'_>) -> Tensors<'_> {
        let scaled_conv::Operands { input, weight, bias, residual, out, .. } = operands;
        Tensors { bias, residual, out: Some(out), ..Tensors::new(input, weight) }
    }
}
