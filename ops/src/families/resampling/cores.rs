//! The core behind upsampling, padding and their gradients.

use polyop_handle::{Layout, Result};

use super::axis::{Interpolation, ResampledAxis};
use crate::{AxisSplit, Core, Operand, Planner, operator};

operator! {
    /// Resamples the three spatial axes, each as its [`ResampledAxis`] says.
    pub struct Resample: Core in resample {
        /// Floats, N × C × D × H × W.
        input: Input,
        /// How an output is made of inputs.
        interpolation: Interpolation,
        /// Whether it is the gradient: `input` then has the axes' outputs, and `out` their inputs.
        transposed: bool,
        /// The scale along the depth.
        scale_d: f64,
        /// Along the height.
        scale_h: f64,
        /// Along the width.
        scale_w: f64,
        /// The shift along the depth.
        shift_d: f64,
        /// Along the height.
        shift_h: f64,
        /// Along the width.
        shift_w: f64,
    } -> {
        /// The input's dtype, N and C.
        out: Output,
    }
}

/// Planes of so many pixels at most are too short for vectors, which then lie along the channels.
const TINY_PLANE: usize = 16;

impl Resample {
    /// The depth, the height and the width.
    pub fn axes(problem: &resample::Problem) -> [ResampledAxis; 3] {
        let resample::Problem { interpolation, scale_d, scale_h, scale_w, shift_d, shift_h, shift_w, .. } =
            *problem;
        let (input, output) =
            if problem.transposed { (problem.out, problem.input) } else { (problem.input, problem.out) };
        [(2, scale_d, shift_d), (3, scale_h, shift_h), (4, scale_w, shift_w)].map(|(dim, scale, shift)| {
            ResampledAxis {
                interpolation,
                input: input.shape()[dim],
                output: output.shape()[dim],
                scale,
                shift,
            }
        })
    }

    /// Requires NHWC for both tensors if the input has it or the planes are tiny, and otherwise NCHW. Gives how many channels are interleaved.
    pub fn arrange(problem: &mut resample::Problem) -> usize {
        let (shape, has_nhwc) =
            (problem.input.shape(), !problem.input.is_contiguous() && problem.input.strides()[1] == 1);
        let has_tiny_planes = |tensor: &Operand| tensor.len() <= TINY_PLANE * shape[0] * shape[1];
        let is_nhwc = has_nhwc
            || shape[1] >= TINY_PLANE && has_tiny_planes(&problem.input) && has_tiny_planes(&problem.out);
        for tensor in [&mut problem.input, &mut problem.out] {
            tensor.require_layout(if is_nhwc { tensor.to_channels_last() } else { tensor.to_contiguous() });
        }
        if is_nhwc { problem.input.shape()[1] } else { 1 }
    }
}

impl Core for Resample {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        problem.input.check_float()?;
        let ([batch, channels, ..], [.., depth, height, width]) =
            (problem.input.sizes::<5>("5-d")?, problem.out.sizes::<5>("5-d")?);
        problem.out.check_exactly(problem.input.dtype(), &[batch, channels, depth, height, width])
    }

    fn reference(problem: &Self::Problem, mut operands: Self::Operands<'_>) -> Result<()> {
        let (mut values, mut shape) = (operands.input.to_f64_vec()?, operands.input.shape().to_vec());
        for (dim, axis) in (2..).zip(Self::axes(problem)) {
            let from = AxisSplit::of(&Layout::contiguous(&shape)?, dim);
            let inner = shape[dim + 1..].iter().product::<usize>();
            shape[dim] = operands.out.shape()[dim];
            let mut next = vec![0.0; shape.iter().product()];
            for line in 0..values.len() / from.length {
                let offset =
                    |index: usize, length: usize| (line / inner * length + index) * inner + line % inner;
                for output in 0..axis.output {
                    for &(input, weight) in axis.taps(output).iter() {
                        let (read, written) =
                            if operands.transposed { (output, input) } else { (input, output) };
                        next[offset(written, shape[dim])] += weight * values[offset(read, from.length)];
                    }
                }
            }
            values = next;
        }
        operands.out.assign_f64(&values)
    }
}

/// Those of a [`ResampledAxis`].
pub(super) type ScaleAndShift = (f64, f64);

impl Planner<'_> {
    /// Resamples the last dimensions, one for each of `axes`, which have a scale and a shift. Before them come C, or N and C.
    pub(super) fn resample(
        &mut self,
        interpolation: Interpolation,
        axes: &[ScaleAndShift],
        transposed: bool,
        [input, out]: [Operand; 2],
    ) -> Result<()> {
        let in_5d = |tensor: Operand| {
            (axes.len()..3).try_fold(tensor.with_rank(axes.len() + 2)?, |tensor, _| tensor.unsqueeze(2))
        };
        let mut all = [(1.0, 0.0); 3];
        all[3 - axes.len()..].copy_from_slice(axes);
        let [(scale_d, shift_d), (scale_h, shift_h), (scale_w, shift_w)] = all;
        let core = Resample::problem(
            in_5d(input)?,
            interpolation,
            transposed,
            scale_d,
            scale_h,
            scale_w,
            shift_d,
            shift_h,
            shift_w,
        );
        self.call::<Resample>(core.out(in_5d(out)?))
    }
}
