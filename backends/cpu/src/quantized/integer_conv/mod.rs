//! The 8-bit convolution and matrix product. Activations are NHWC, and vectors lie along the result's channels.
//!
//! With `a` for the input and `w` for the weight, the kernels sum `a·w` as the instructions take them, and the zero points come in through
//! `Σ (a − za)(w − zw) = Σ a·w − za·Σ w − zw·Σ a + K·za·zw`. Padding has the value `za`. Flipping a byte's top bit turns u8 into i8 or back,
//! and moves its zero point along, so one kernel serves all four pairs of dtypes.
//!
//! | module | job |
//! |---|---|
//! | `weights` | packs the weight, with its sums `Σ w` |
//! | `requantize` | the epilogue: the terms of the zero points, the bias, the scale, rounding and saturation |
//! | `implicit_gemm` | any convolution, with `im2col` a tile at a time |
//! | `depthwise` | one channel and one filter in each group |

mod call;
mod depthwise;
mod im2col;
mod implicit_gemm;
mod requantize;
mod weights;

use call::ConvCall;
use polyop_handle::{Config, DType, Layout, Result, Tensor};
use polyop_ops::{
    Context, Operand, Operator,
    quantized::{IntegerConv, IntegerConvShape, integer_conv},
};
use requantize::Requantizer;
use weights::Packing;

use crate::{
    any_tensor::AnyTensor,
    machine,
    simd::{ByteDot, IntKernel, IntLevel, IntVector},
    threads::Team,
};

/// The multiply-adds that are worth a task. A depthwise one costs about as much as 8 others.
const TASK_FMAS: usize = 1 << 19;

pub(super) struct IntegerConvKernel {
    level: IntLevel,
    shape: IntegerConvShape,
    is_depthwise: bool,
    packing: Packing,
    /// Whether the packed weight is kept with its constant. Otherwise it is in the workspace.
    is_kept: bool,
}

/// Asks for N × D × H × W × G × C in memory, unless `is_taken` says that the kernel can do with the tensor as it is.
fn require_nhwc(tensor: &mut Operand, is_taken: impl Fn(&Layout) -> bool) -> Result<()> {
    if !is_taken(tensor) {
        let sizes = [0, 3, 4, 5, 1, 2].map(|dim| tensor.shape()[dim]);
        tensor.require_layout(Layout::contiguous(&sizes)?.permuted(&[0, 4, 5, 1, 2, 3])?);
    }
    Ok(())
}

impl Operator<IntegerConv> for IntegerConvKernel {
    fn make(problem: &mut integer_conv::Problem, config: &Config) -> Result<Self> {
        let (level, shape) = (IntLevel::best(machine::isa(config)?), IntegerConvShape::of(problem));
        let is_depthwise = depthwise::takes(&shape);
        let has_stride = |layout: &Layout, dim: usize, stride: usize| {
            layout.shape()[dim] <= 1 || layout.strides()[dim] == stride as isize
        };
        for tensor in [&mut problem.input, &mut problem.out] {
            require_nhwc(tensor, |layout| match is_depthwise {
                true => has_stride(layout, 1, 1) && has_stride(layout, 5, shape.groups),
                false => has_stride(layout, 2, 1),
            })?;
        }
        problem.multipliers.require_contiguous();
        problem.bias.iter_mut().for_each(Operand::require_contiguous);
        let (lanes, dot) = level.shape();
        let packing = Packing::new(
            &shape,
            lanes,
            if is_depthwise {
                1
            } else if dot == ByteDot::Maddubs {
                2
            } else {
                4
            },
        );
        let is_kept = problem.weight.is_constant() && !problem.weight.is_empty();
        Ok(Self { level, shape, is_depthwise, packing, is_kept })
    }

    fn workspace_size_in_bytes(&self) -> usize {
        let packed = if self.is_kept { 0 } else { self.packing.len() };
        packed.saturating_add(Requantizer::table_len(&self.packing)).saturating_mul(size_of::<i32>())
    }

    fn call(&self, operands: integer_conv::Operands<'_>, context: Context<'_>) -> Result<()> {
        self.level.dispatch(Run { kernel: self, operands, context })
    }
}

struct Run<'a, 'b, 'c> {
    kernel: &'a IntegerConvKernel,
    operands: integer_conv::Operands<'b>,
    context: Context<'c>,
}

impl IntKernel for Run<'_, '_, '_> {
    type Output = Result<()>;

    fn run<I: IntVector>(self) -> Result<()> {
        let Self {
            kernel: &IntegerConvKernel { shape, is_depthwise, packing, is_kept, .. },
            operands,
            mut context,
        } = self;
        let fmas = operands
            .out
            .len()
            .saturating_mul(packing.k.saturating_add(16))
            .saturating_mul(if is_depthwise { 8 } else { 1 });
        let team = Team::of(context.stream, fmas / TASK_FMAS)?;
        let workspace: &mut [i32] = bytemuck::cast_slice_mut(context.workspace.as_mut_bytes()?);
        let (tables, for_weights) = workspace.split_at_mut(Requantizer::table_len(&packing));
        let weight = operands.weight;
        let pack_constant = || {
            let mut packed = Tensor::zeros(DType::I32, &[packing.len()])?;
            packing.pack::<I>(&team, weight, packed.as_mut_slice()?);
            Ok(packed)
        };
        let kept = is_kept.then(|| weight.packed(&packing, pack_constant)).transpose()?;
        let weights: &[i32] = match &kept {
            Some(packed) => packed.as_slice()?,
            None => {
                packing.pack::<I>(&team, weight, &mut for_weights[..packing.len()]);
                for_weights
            }
        };

        let takes_signed = I::DOT == ByteDot::Sdot && !is_depthwise;
        let flip = if (operands.input.dtype() == DType::I8) == takes_signed { 0 } else { 0x80 };
        let padding = AnyTensor::of(operands.input_zero_point).span::<u8>().get(0) ^ flip;
        let input_zero = if takes_signed { padding.cast_signed().into() } else { padding.into() };
        let requantizer = I::vectorize(
            #[inline(always)]
            || Requantizer::new::<I>(&operands, input_zero, (&packing, weights), tables),
        )?;
        let out_layout = *operands.out.layout();
        let call = ConvCall {
            team,
            shape,
            input: AnyTensor::of(operands.input),
            input_layout: *operands.input.layout(),
            flip,
            padding,
            packing,
            weights,
            requantizer,
            out: AnyTensor::of_mut(operands.out),
            out_layout,
        };
        if is_depthwise {
            depthwise::run::<I>(&call)
        } else {
            implicit_gemm::run::<I>(&call)
        }
        Ok(())
    }
}
