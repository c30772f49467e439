//! The core behind the 8-bit convolution and matrix product. Groups are a dimension of its tensors, so a batch of matrices is a view.

use polyop_handle::{DType, Result, View};

use super::affine::{BYTES, byte_range};
use crate::{
    Core, operator,
    products::Axis,
    values::{assign_integers, integers},
};

operator! {
    /// `round(multiplier·(bias + Σ (input − its zero point)·(weight − its zero point))) + out_zero_point`, saturated.
    ///
    /// The sum is in i32, and padding adds nothing to it. It is converted to f32 and multiplied in f32, as ONNX Runtime does.
    pub struct IntegerConv: Core in integer_conv {
        /// u8 or i8, N × G × C × D × H × W.
        input: Input,
        /// One number, in the input's dtype.
        input_zero_point: Input,
        /// u8 or i8, G × F × C × the kernel.
        weight: Input,
        /// G × F, in the weight's dtype.
        weight_zero_point: Input,
        /// f32, G × F: the scales of the input and the weight, over that of the result.
        multipliers: Input,
        /// One number, in the result's dtype.
        out_zero_point: Input,
        /// i32, G × F.
        bias: Option<Input>,
        /// The distance between windows, in each of the three dimensions.
        strides: Ints,
        /// The padding before each.
        padding_begin: Ints,
        /// The distance between taps.
        dilation: Ints,
    } -> {
        /// u8 or i8, N × G × F × one for each window.
        out: Output,
    }
}

/// The sizes of an [`IntegerConv`].
#[derive(Clone, Copy, Debug)]
pub struct IntegerConvShape {
    /// N.
    pub batch: usize,
    /// G.
    pub groups: usize,
    /// C: the input's channels in one group.
    pub channels: usize,
    /// F: the filters of one group.
    pub filters: usize,
    /// The depth, the height and the width.
    pub axes: [Axis; 3],
}

impl IntegerConvShape {
    /// For a problem that has been checked.
    pub fn of(problem: &integer_conv::Problem) -> Self {
        let (input, weight, out) = (problem.input.shape(), problem.weight.shape(), problem.out.shape());
        let axes = std::array::from_fn(|dim| Axis {
            input: input[3 + dim],
            output: out[3 + dim],
            kernel: weight[3 + dim],
            stride: problem.strides[dim] as usize,
            dilation: problem.dilation[dim] as usize,
            begin: problem.padding_begin[dim] as usize,
        });
        Self { batch: input[0], groups: input[1], channels: input[2], filters: weight[1], axes }
    }

    /// The taps of the kernel.
    pub fn taps(&self) -> usize {
        self.axes.iter().fold(1, |taps, axis| axis.kernel.saturating_mul(taps))
    }

    /// The pixels of one image of the result.
    pub fn pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.output).product()
    }

    /// The input's pixel that a tap of an output pixel reads, unless it is padding. All three are counted in row-major order.
    fn source(&self, mut pixel: usize, mut tap: usize) -> Option<usize> {
        let (mut source, mut stride) = (0, 1);
        for axis in self.axes.iter().rev() {
            source += stride * axis.source(pixel % axis.output, tap % axis.kernel)?;
            (pixel, tap, stride) = (pixel / axis.output, tap / axis.kernel, stride * axis.input);
        }
        Some(source)
    }
}

impl Core for IntegerConv {
    /// The fronts have checked the shapes.
    fn check(problem: &mut Self::Problem) -> Result<()> {
        let pairs = [
            (problem.input, problem.input_zero_point),
            (problem.weight, problem.weight_zero_point),
            (problem.out, problem.out_zero_point),
        ];
        for (tensor, zero_point) in pairs {
            tensor.check_dtype(&BYTES)?;
            zero_point.check_dtype(&[tensor.dtype()])?;
        }
        problem.bias.iter().try_for_each(|bias| bias.check_dtype(&[DType::I32]))
    }

    fn reference(problem: &Self::Problem, mut operands: Self::Operands<'_>) -> Result<()> {
        let shape @ IntegerConvShape { groups, channels, filters, axes, .. } = IntegerConvShape::of(problem);
        let (taps, pixels) = (shape.taps(), shape.pixels());
        let input_pixels: usize = axes.iter().map(|axis| axis.input).product();
        let number = |tensor: View<'_>| integers(&tensor).map(|values| values[0]);
        let (x, x_zero) = (integers(&operands.input)?, number(operands.input_zero_point)?);
        let (w, w_zeros) = (integers(&operands.weight)?, integers(&operands.weight_zero_point)?);
        let bias = operands.bias.map_or(Ok(vec![0; w_zeros.len()]), |bias| integers(&bias))?;
        let multipliers = operands.multipliers.to_vec::<f32>()?;
        let (out_zero, [lowest, highest]) =
            (number(operands.out_zero_point)?, byte_range(operands.out.dtype()));

        let element = |index: usize| {
            // The plane is counted through the whole batch, and the filter through all groups.
            let (plane, pixel) = (index / pixels, index % pixels);
            let filter = plane % (groups * filters);
            let mut sum = bias[filter];
            for (tap, source) in (0..taps).filter_map(|tap| Some((tap, shape.source(pixel, tap)?))) {
                for channel in 0..channels {
                    sum += (x[(plane / filters * channels + channel) * input_pixels + source] - x_zero)
                        * (w[(filter * channels + channel) * taps + tap] - w_zeros[filter]);
                }
            }
            let scaled = (sum as i32 as f32 * multipliers[filter]).round_ties_even();
            (f64::from(scaled) + out_zero as f64).max(lowest).min(highest) as i64
        };
        let len = operands.out.len();
        assign_integers(&mut operands.out, (0..len).map(element))
    }
}
