//! The validated sizes of a convolution.
//!
//! A deconvolution is the gradient of some convolution with respect to its input, and is described here by that convolution. So
//! "input" below is a deconvolution's output, and "output" its input.

use polyop_handle::{Error, Layout, Result, ensure};

use crate::{Operand, kinds::Mask, pooling::PerAxis};

/// One spatial dimension. Output `o` reads tap `t` at the input's coordinate `o·stride + t·dilation − begin`.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the formula has them all")]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub begin: usize,
}

impl Axis {
    /// A dimension that the tensors lack.
    pub(crate) const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, begin: 0 };

    /// The input's coordinate that a tap of an output reads, unless that is padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation)
            .checked_sub(self.begin)
            .filter(|&input| input < self.input)
    }
}

/// The arguments that place the windows.
#[derive(Clone, Copy)]
pub(crate) struct Windows {
    pub strides: PerAxis,
    pub begin: PerAxis,
    pub end: PerAxis,
    pub dilation: PerAxis,
    pub groups: i64,
    /// For a deconvolution.
    pub output_padding: Option<PerAxis>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub batch: usize,
    pub groups: usize,
    /// The channels of one group.
    pub input_channels: usize,
    pub output_channels: usize,
    /// With fewer than three dimensions, the first have size 1.
    pub axes: [Axis; 3],
    pub is_transposed: bool,
}

impl Geometry {
    /// A fully connected layer: one window over all of `input`, which has from 2 to 5 dimensions.
    pub(super) fn fully_connected(input: &Layout, output_channels: usize) -> Self {
        let (shape, mut axes) = (input.shape(), [Axis::UNIT; 3]);
        for (axis, &size) in axes[5 - shape.len()..].iter_mut().zip(&shape[2..]) {
            (axis.input, axis.kernel) = (size, size);
        }
        Self {
            batch: shape[0],
            groups: 1,
            input_channels: shape[1],
            output_channels,
            axes,
            is_transposed: false,
        }
    }

    /// Whether it is a fully connected layer with more than one tap.
    pub(super) fn is_fully_connected(&self) -> bool {
        let has_one_window = |axis: &Axis| {
            axis.output == 1 && axis.kernel == axis.input && axis.dilation == 1 && axis.begin == 0
        };
        !self.is_transposed
            && self.groups == 1
            && self.axes.iter().all(has_one_window)
            && self.axes.iter().any(|axis| axis.input > 1)
    }

    pub(super) fn new(input: &Operand, weight: &Operand, windows: &Windows) -> Result<Self> {
        input.check_float()?;
        weight.check_dtype(&[input.dtype()])?;
        Self::of_shapes(input, weight, windows)
    }

    /// As [`Self::new`], for any dtypes.
    pub(crate) fn of_shapes(input: &Operand, weight: &Operand, windows: &Windows) -> Result<Self> {
        let (name, shape, kernel) = (input.name(), input.shape(), weight.shape());
        ensure!(
            (3..=5).contains(&shape.len()),
            name,
            "has shape {shape:?}, but must be N × C × 1 to 3 spatial sizes"
        );
        ensure!(
            shape[..2].contains(&0) || !input.is_empty(),
            name,
            "has shape {shape:?}, with an empty spatial dimension"
        );
        let fits = kernel.len() == shape.len() && !kernel[2..].contains(&0);
        ensure!(
            fits,
            weight.name(),
            "has shape {kernel:?}, but must have {} dimensions, and a kernel that is not empty",
            shape.len()
        );

        let (groups, is_transposed) = (windows.groups, windows.output_padding.is_some());
        let divides =
            groups > 0 && [shape[1], kernel[0]].iter().all(|size| size.is_multiple_of(groups as usize));
        ensure!(
            divides,
            "groups",
            "is {groups}, but must be a positive divisor of the {} channels and of the weight's first size, {}",
            shape[1],
            kernel[0]
        );
        let (groups, dim) = (groups as usize, usize::from(!is_transposed));
        let channels = if is_transposed { shape[1] } else { shape[1] / groups };
        ensure!(
            kernel[dim] == channels,
            weight.name(),
            "has shape {kernel:?}, but {} channels in {groups} groups need {channels} in its dimension {dim}",
            shape[1]
        );

        let dims = shape.len() - 2;
        let each = |values: PerAxis, least| values.expand(dims, least).map(Vec::from_iter);
        let (strides, dilation) = (each(windows.strides, 1)?, each(windows.dilation, 1)?);
        let (begin, end) = (each(windows.begin, 0)?, each(windows.end, 0)?);
        let extra = windows.output_padding.map(|values| each(values, 0)).transpose()?;
        let mut axes = [Axis::UNIT; 3];
        for (at, axis) in axes[3 - dims..].iter_mut().enumerate() {
            let (size, stride, dilation, begin) = (shape[2 + at], strides[at], dilation[at], begin[at]);
            let (span, padding) =
                ((kernel[2 + at] - 1) as i128 * dilation as i128 + 1, (begin + end[at]) as i128);
            let (input, output) = match extra.as_ref().map(|extra| extra[at]) {
                None => {
                    let padded = size as i128 + padding;
                    ensure!(
                        span <= padded,
                        weight.name(),
                        "spans {span} in spatial dimension {at}, but the padded input has only {padded}"
                    );
                    (size, ((padded - span) / stride as i128 + 1) as usize)
                }
                Some(extra) => {
                    ensure!(
                        extra < stride.max(dilation),
                        "output_padding",
                        "is {extra}, but must be less than the stride, {stride}, or the dilation, {dilation}"
                    );
                    let result = (size as i128 - 1) * stride as i128 + span + extra as i128 - padding;
                    ensure!(
                        result > 0,
                        windows.begin.0,
                        "leaves an output of size {result} in spatial dimension {at}"
                    );
                    (usize::try_from(result).unwrap_or(usize::MAX), size)
                }
            };
            *axis = Axis { input, output, kernel: kernel[2 + at], stride, dilation, begin };
        }
        Ok(Self {
            batch: shape[0],
            groups,
            input_channels: kernel[1],
            output_channels: kernel[0] / groups,
            axes,
            is_transposed,
        })
    }

    /// The channels of the operator's result, in all groups.
    pub(crate) fn filters(&self) -> usize {
        self.groups.saturating_mul(if self.is_transposed {
            self.input_channels
        } else {
            self.output_channels
        })
    }

    /// The layout of the operator's result: channels-last if its `input` is.
    pub(crate) fn output(&self, input: &Layout) -> Result<Layout> {
        let spatial = self.axes[5 - input.rank()..]
            .iter()
            .map(|axis| if self.is_transposed { axis.input } else { axis.output });
        let shape: Vec<_> = [self.batch, self.filters()].into_iter().chain(spatial).collect();
        let layout = Layout::contiguous(&shape).map_err(|_| {
            Error::invalid("out", format_args!("would have the shape {shape:?}, which no memory holds"))
        })?;
        let dense = input.to_dense();
        Ok(if dense.is_channels_last() && !dense.is_contiguous() {
            layout.to_channels_last()
        } else {
            layout
        })
    }

    /// Validates the bias of a forward operator, and says that its result has `layout`.
    pub(super) fn check_forward(
        &self,
        input: &Operand,
        bias: Option<Operand>,
        layout: Layout,
        out: &mut Operand,
    ) -> Result<()> {
        if let Some(bias) = bias {
            bias.check_exactly(input.dtype(), &[self.filters()])?;
        }
        out.expect(input.dtype(), layout)
    }

    /// Validates `grad_output` against the shape of the forward result, and says what the three gradients are.
    pub(super) fn check_backward(&self, backward: Backward<'_>, result: &[usize]) -> Result<()> {
        let Backward { grad_output, input, weight, output_mask, grad_input, grad_weight, grad_bias } =
            backward;
        grad_output.check_exactly(input.dtype(), result)?;
        let gradients = [
            (grad_input, input.to_dense()),
            (grad_weight, weight.to_dense()),
            (grad_bias, Layout::contiguous(&[self.filters()])?),
        ];
        for ((gradient, layout), is_wanted) in gradients.into_iter().zip(output_mask) {
            if let Some(gradient) = Operand::keep_if(gradient, is_wanted, "output_mask leaves it out")? {
                gradient.expect(input.dtype(), layout)?;
            }
        }
        Ok(())
    }
}

/// The arguments that every operator with the three gradients has.
pub(super) struct Backward<'a> {
    pub grad_output: &'a mut Operand,
    pub input: &'a mut Operand,
    pub weight: &'a mut Operand,
    pub output_mask: Mask,
    pub grad_input: &'a mut Option<Operand>,
    pub grad_weight: &'a mut Option<Operand>,
    pub grad_bias: &'a mut Option<Operand>,
}

/// The [`Backward`] of a problem that has fields of those names.
macro_rules! backward_of {
    ($problem:ident) => {
        $crate::families::products::geometry::Backward {
            grad_output: &mut $problem.grad_output,
            input: &mut $problem.input,
            weight: &mut $problem.weight,
            output_mask: $problem.output_mask,
            grad_input: &mut $problem.grad_input,
            grad_weight: &mut $problem.grad_weight,
            grad_bias: &mut $problem.grad_bias,
        }
    };
}
pub(super) use backward_of;
