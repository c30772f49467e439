//! A fully connected layer, which is a convolution with one window.

use polyop_handle::{DType, Layout, Result, ensure};

use super::{
    convolution::{backward, forward},
    geometry::{Geometry, backward_of},
    lowering::{AsProducts, ProductList},
    tensors::{TensorId, Tensors},
};
use crate::{Core, Front, Operand, Planner, built_in};

crate::listed!(InnerProduct, InnerProductBackward, LinearBackward);

built_in! {
    /// `activation(Σ input·weight + bias)`, summed over all but the first dimension of each.
    #[example]
    /// let x = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let w = View::new(&[10.0_f32, 1.0], &[1, 2])?;
    /// let bias = View::new(&[0.5_f32], &[1])?;
    /// let y = InnerProduct::run(InnerProduct::args(&x, &w).bias(&bias))?.out;
    /// assert_eq!(y.to_vec::<f32>()?, [12.5, 34.5]);
    pub struct InnerProduct: Core in inner_product {
        /// Floats, N × C × up to 3 spatial dimensions.
        input: Input,
        /// OC × the same sizes. It may be f16 or bf16 beside an f32 input. A constant is packed only once.
        weight: Input,
        /// One for each of the OC channels.
        bias: Option<Input>,
        /// The last step.
        activation: Activation = Activation::identity(),
    } -> {
        /// N × OC.
        out: Output,
    }
}

built_in! {
    /// The gradients of `inner_product`: `grad_input = grad_output·weight`, `grad_weight = grad_outputᵀ·input` and `grad_bias = Σ grad_output`.
    #[example]
    /// let x = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let w = View::new(&[10.0_f32, 1.0], &[1, 2])?;
    /// let dy = View::new(&[1.0_f32, 2.0], &[2, 1])?;
    /// let all = InnerProductBackward::run(InnerProductBackward::args(&dy, &x, &w))?;
    /// assert_eq!(all.grad_input.unwrap().to_vec::<f32>()?, [10.0, 1.0, 20.0, 2.0]);
    /// assert_eq!(all.grad_weight.unwrap().to_vec::<f32>()?, [7.0, 10.0]);
    pub struct InnerProductBackward: Core in inner_product_backward {
        /// The gradient of `out` before the activation.
        grad_output: Input,
        /// That of the forward call.
        input: Input,
        /// That of the forward call.
        weight: Input,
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

/// The weight may have any of `weight_dtypes`.
fn geometry(input: &Operand, weight: &Operand, weight_dtypes: &[DType]) -> Result<Geometry> {
    let (shape, theirs) = (input.shape(), weight.shape());
    input.check_float()?;
    ensure!(
        (2..=5).contains(&shape.len()),
        input.name(),
        "has shape {shape:?}, but must be N × C × up to 3 spatial sizes"
    );
    weight.check_dtype(weight_dtypes)?;
    ensure!(
        theirs.get(1..) == Some(&shape[1..]),
        weight.name(),
        "has shape {theirs:?}, but must be OC × {:?}",
        &shape[1..]
    );
    Ok(Geometry::fully_connected(input, theirs[0]))
}

fn result(geometry: &Geometry, _input: &Layout) -> Result<Layout> {
    Layout::contiguous(&[geometry.batch, geometry.output_channels])
}

forward!(
    InnerProduct,
    |problem| geometry(&problem.input, &problem.weight, problem.input.dtype_or_narrower()),
    result
);
backward!(
    InnerProductBackward,
    |problem| geometry(&problem.input, &problem.weight, &[problem.input.dtype()]),
    result,
    |_| true
);

built_in! {
    /// PyTorch's `linear_backward`: the gradients of `linear`, for an input of any rank.
    #[example]
    /// let (x, w) = (View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 1, 2])?, View::new(&[10.0_f32, 1.0], &[1, 2])?);
    /// let dy = View::new(&[1.0_f32, 2.0], &[2, 1, 1])?;
    /// let all = LinearBackward::args(&x, &dy, &w, [true; 3]).run()?;
    /// assert_eq!(all.grad_weight.unwrap().to_vec::<f32>()?, [7.0, 10.0]);
    pub struct LinearBackward: Front in linear_backward {
        /// The input of the forward call, … × K.
        input as "self": Input,
        /// The gradient of its result, … × N.
        grad_output: Input,
        /// N × K.
        weight: Input,
        /// Which of the three gradients to compute.
        output_mask: Mask,
    } -> {
        /// The input's shape and dtype.
        grad_input: Option<Output>,
        /// The weight's shape and dtype.
        grad_weight: Option<Output>,
        /// N.
        grad_bias: Option<Output>,
    }
}

impl Front for LinearBackward {
    type Core = InnerProductBackward;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let linear_backward::Problem { input, grad_output, weight, output_mask, .. } = *problem;
        input.check_float()?;
        let (dtype, [outputs, inputs]) = (input.dtype(), weight.sizes("N × K")?);
        let leading = &input.shape()[..input.rank().saturating_sub(1)];
        input.check_shape(&[leading, &[inputs]].concat())?;
        grad_output.check_exactly(dtype, &[leading, &[outputs]].concat())?;
        let results = [&mut problem.grad_input, &mut problem.grad_weight, &mut problem.grad_bias];
        let layouts = [input.to_contiguous(), weight.to_contiguous(), Layout::contiguous(&[outputs])?];
        for ((result, layout), is_wanted) in results.into_iter().zip(layouts).zip(output_mask) {
            Operand::keep_if(result, is_wanted, "output_mask leaves it out")?
                .map_or(Ok(()), |result| result.expect(dtype, layout))?;
        }

        let rows = leading.iter().fold(1, |rows, &size| size.saturating_mul(rows));
        let mut as_matrix = |tensor: Operand, columns| match tensor.rank() {
            2 => Ok(tensor),
            _ => planner.as_contiguous(tensor, dtype)?.reshape(&[rows, columns]),
        };
        let core = InnerProductBackward::problem(
            as_matrix(grad_output, outputs)?,
            as_matrix(input, inputs)?,
            weight,
        );
        let core =
            core.output_mask(output_mask).grad_weight(problem.grad_weight).grad_bias(problem.grad_bias);
        match problem.grad_input {
            Some(gradient) if gradient.is_present() => {
                planner.through_contiguous(gradient, dtype, |planner, gradient| {
                    planner.call::<InnerProductBackward>(core.grad_input(gradient.reshape(&[rows, inputs])?))
                })
            }
            missing => planner.call::<InnerProductBackward>(
                core.grad_input(missing.map(|gradient| gradient.reshape(&[rows, inputs])).transpose()?),
            ),
        }
    }
}
