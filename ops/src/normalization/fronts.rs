//! PyTorch's layer, RMS, group and instance normalization.

use polyop_handle::{DType, Layout, Result, ensure};

use super::{
    NormalizationKind::{self, *},
    Shape,
    cores::{
        Normalization, NormalizationBackward, gradient_dtypes, normalization, normalization_backward,
        small_dtypes,
    },
};
use crate::{Activation, Front, Ints, Operand, Planner, Scalar, operator};

operator! {
    /// PyTorch's `native_layer_norm`.
    pub struct NativeLayerNorm: Front in native_layer_norm {
        /// Floats.
        input: Overwritable => out,
        /// The last sizes of the input, which are normalized.
        normalized_shape: Ints,
        /// Of that shape.
        weight: Option<Input>,
        /// Of that shape.
        bias: Option<Input>,
        /// Added to the variance.
        eps: Scalar,
    } -> {
        /// The input's shape and dtype.
        out: Output,
        /// The input's shape, with 1 for each size that is normalized.
        mean: Auxiliary,
        /// `1 / sqrt(variance + eps)`, likewise.
        rstd: Auxiliary,
    }
}

operator! {
    /// PyTorch's `native_layer_norm_backward`.
    pub struct NativeLayerNormBackward: Front in native_layer_norm_backward {
        /// The gradient of `out`.
        grad_out: Overwritable => grad_input,
        /// The input of the forward call.
        input: Input,
        /// That of the forward call.
        normalized_shape: Ints,
        /// What the forward call gave.
        mean: Input,
        /// What the forward call gave.
        rstd: Input,
        /// That of the forward call.
        weight: Option<Input>,
        /// That of the forward call.
        bias: Option<Input>,
        /// Which of the three gradients to compute.
        output_mask: Mask,
    } -> {
        /// The input's shape and dtype.
        grad_input: Option<Output>,
        /// Of the normalized shape.
        grad_weight: Option<Output>,
        /// Of the normalized shape.
        grad_bias: Option<Output>,
    }
}

operator! {
    /// PyTorch's `rms_norm`.
    pub struct RmsNorm: Front in rms_norm {
        /// Floats.
        input: Overwritable => out,
        /// The last sizes of the input, which are normalized.
        normalized_shape: Ints,
        /// Of that shape.
        weight: Option<Input>,
        /// Added to the mean square. By default the spacing of f32 at 1, or of f64 for f64.
        eps: Option<Scalar>,
    } -> {
        /// The input's shape and dtype.
        out: Output,
    }
}

operator! {
    /// PyTorch's `native_group_norm`.
    pub struct NativeGroupNorm: Front in native_group_norm {
        /// Floats, N × C × any further dimensions.
        input: Overwritable => out,
        /// One for each channel.
        weight: Option<Input>,
        /// One for each channel.
        bias: Option<Input>,
        /// The input's first size.
        batch as "N": i64,
        /// Its second.
        channels as "C": i64,
        /// The product of the others.
        plane as "HxW": i64,
        /// How many groups there are.
        group: i64,
        /// Added to the variance.
        eps: Scalar,
    } -> {
        /// The input's shape and dtype.
        out: Output,
        /// `[N, group]`.
        mean: Auxiliary,
        /// `1 / sqrt(variance + eps)`, likewise.
        rstd: Auxiliary,
    }
}

operator! {
    /// PyTorch's `native_group_norm_backward`.
    pub struct NativeGroupNormBackward: Front in native_group_norm_backward {
        /// The gradient of `out`.
        grad_out: Overwritable => grad_input,
        /// The input of the forward call.
        input: Input,
        /// What the forward call gave.
        mean: Input,
        /// What the forward call gave.
        rstd: Input,
        /// That of the forward call.
        weight: Option<Input>,
        /// The input's first size.
        batch as "N": i64,
        /// Its second.
        channels as "C": i64,
        /// The product of the others.
        plane as "HxW": i64,
        /// That of the forward call.
        group: i64,
        /// Which of the three gradients to compute.
        output_mask: Mask,
    } -> {
        /// The input's shape and dtype.
        grad_input: Option<Output>,
        /// One for each channel.
        grad_weight: Option<Output>,
        /// One for each channel.
        grad_bias: Option<Output>,
    }
}

operator! {
    /// PyTorch's `instance_norm`.
    pub struct InstanceNorm: Front in instance_norm {
        /// Floats, N × C × any further dimensions.
        input: Overwritable => out,
        /// One for each channel.
        weight: Option<Input>,
        /// One for each channel.
        bias: Option<Input>,
        /// Updated if `use_input_stats`, and otherwise required.
        running_mean: Option<InOut>,
        /// Present if and only if `running_mean` is.
        running_var: Option<InOut>,
        /// Whether to use each image's own statistics.
        use_input_stats: bool,
        /// The weight of this batch in the running statistics.
        momentum: Scalar,
        /// Added to the variance.
        eps: Scalar,
        /// It changes nothing.
        cudnn_enabled: bool,
    } -> {
        /// The input's shape and dtype.
        out: Output,
    }
}

/// What a front's own arguments say of the core's.
#[derive(Clone, Copy)]
struct Grouping {
    input: Operand,
    kind: NormalizationKind,
    groups: i64,
    axis: i64,
}

impl Grouping {
    fn by_rows(input: Operand, kind: NormalizationKind, normalized: Ints) -> Result<Self> {
        let (shape, count) = (input.shape(), normalized.len());
        let fits = (1..=shape.len()).contains(&count)
            && shape[shape.len() - count..].iter().map(|&it| it as i64).eq(normalized.iter().copied());
        ensure!(fits, "normalized_shape", "is {normalized:?}, but must be the last sizes of {shape:?}");
        Ok(Self { input, kind, groups: 1, axis: -(count as i64) })
    }

    fn by_groups(input: Operand, sizes: [i64; 3], groups: i64) -> Result<Self> {
        let shape = input.shape();
        ensure!(
            shape.len() >= 2,
            input.name(),
            "has shape {shape:?}, but needs a batch and a channel dimension"
        );
        for ((name, given), size) in
            ["N", "C", "HxW"].into_iter().zip(sizes).zip([shape[0], shape[1], shape[2..].iter().product()])
        {
            ensure!(given == size as i64, name, "is {given}, but input has shape {shape:?}");
        }
        ensure!(
            groups > 0 && sizes[1] % groups == 0,
            "group",
            "is {groups}, but must be a positive divisor of the {} channels",
            sizes[1]
        );
        Ok(Self { input, kind: Group, groups, axis: -1 })
    }

    fn shape(&self) -> Result<Shape> {
        Shape::new(&self.input, self.kind, self.groups, self.axis)
    }

    /// The shape of PyTorch's statistics, which keeps the sizes that a layer normalizes, as 1.
    fn saved_shape(&self) -> Result<Vec<usize>> {
        let mut shape = self.shape()?.statistics.shape().to_vec();
        shape.resize(if self.kind == Layer { self.input.rank() } else { shape.len() }, 1);
        Ok(shape)
    }

    /// Such statistics as the core takes them.
    fn as_core(&self, saved: Operand) -> Result<Operand> {
        saved.check_shape(&self.saved_shape()?)?;
        (self.shape()?.statistics.rank()..saved.rank())
            .rev()
            .try_fold(saved, |saved, dim| saved.select(dim, 0))
    }

    /// The core's problem, with no moving statistics and no saved ones.
    fn forward(
        &self,
        [gamma, beta]: [Option<Operand>; 2],
        epsilon: Scalar,
        out: &mut Operand,
    ) -> Result<normalization::Problem> {
        out.expect_like(&self.input)?;
        Ok(normalization::Problem {
            input: self.input,
            kind: self.kind,
            gamma,
            beta,
            moving_mean: None,
            moving_variance: None,
            training: true,
            momentum: Scalar::fixed(0.0),
            epsilon,
            num_groups: self.groups,
            normalization_axis: self.axis,
            activation: Activation::identity(),
            invstd: true,
            out: *out,
            mean: Operand::undescribed("mean"),
            variance: Operand::undescribed("rstd"),
        })
    }

    fn saving(
        &self,
        mut problem: normalization::Problem,
        saved: [&mut Operand; 2],
    ) -> Result<normalization::Problem> {
        for (ours, theirs) in [&mut problem.mean, &mut problem.variance].into_iter().zip(saved) {
            theirs.expect_any(&small_dtypes(&self.input), Layout::contiguous(&self.saved_shape()?)?)?;
            *ours = self.as_core(*theirs)?;
        }
        Ok(problem)
    }

    fn backward(
        &self,
        [grad_output, mean, rstd]: [Operand; 3],
        gamma: Option<Operand>,
        output_mask: [bool; 3],
        mut gradients: [&mut Option<Operand>; 3],
    ) -> Result<normalization_backward::Problem> {
        for (index, gradient) in gradients.iter_mut().enumerate() {
            match Operand::keep_if(gradient, output_mask[index], "output_mask leaves out that gradient")? {
                Some(gradient) if index == 0 => gradient.expect_like(&self.input)?,
                Some(gradient) => gradient
                    .expect_any(&gradient_dtypes(&self.input, gamma.as_ref()), self.shape()?.parameters)?,
                None => {}
            }
        }
        let [grad_input, grad_gamma, grad_beta] = gradients.map(|gradient| *gradient);
        Ok(normalization_backward::Problem {
            grad_output,
            input: self.input,
            kind: self.kind,
            gamma,
            beta: None,
            mean: self.as_core(mean)?,
            variance: self.as_core(rstd)?,
            training: true,
            epsilon: Scalar::fixed(0.0),
            num_groups: self.groups,
            normalization_axis: self.axis,
            activation: Activation::identity(),
            output_mask,
            invstd: true,
            grad_input,
            grad_gamma,
            grad_beta,
        })
    }
}

impl Front for NativeLayerNorm {
    type Core = Normalization;

    fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let rows = Grouping::by_rows(it.input, Layer, it.normalized_shape)?;
        planner.call::<Normalization>(
            rows.saving(
                rows.forward([it.weight, it.bias], it.eps, &mut it.out)?,
                [&mut it.mean, &mut it.rstd],
            )?,
        )
    }
}

impl Front for NativeLayerNormBackward {
    type Core = NormalizationBackward;

    fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let (rows, gradients) = (
            Grouping::by_rows(it.input, Layer, it.normalized_shape)?,
            [&mut it.grad_input, &mut it.grad_weight, &mut it.grad_bias],
        );
        let problem = rows.backward([it.grad_out, it.mean, it.rstd], it.weight, it.output_mask, gradients)?;
        planner.call::<NormalizationBackward>(normalization_backward::Problem { beta: it.bias, ..problem })
    }
}

impl Front for RmsNorm {
    type Core = Normalization;

    fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let spacing = if it.input.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let rows = Grouping::by_rows(it.input, Rms, it.normalized_shape)?;
        planner.call::<Normalization>(rows.forward(
            [it.weight, None],
            it.eps.unwrap_or(Scalar::fixed(spacing)),
            &mut it.out,
        )?)
    }
}

impl Front for NativeGroupNorm {
    type Core = Normalization;

    fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let groups = Grouping::by_groups(it.input, [it.batch, it.channels, it.plane], it.group)?;
        planner.call::<Normalization>(groups.saving(
            groups.forward([it.weight, it.bias], it.eps, &mut it.out)?,
            [&mut it.mean, &mut it.rstd],
        )?)
    }
}

impl Front for NativeGroupNormBackward {
    type Core = NormalizationBackward;

    fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let groups = Grouping::by_groups(it.input, [it.batch, it.channels, it.plane], it.group)?;
        let gradients = [&mut it.grad_input, &mut it.grad_weight, &mut it.grad_bias];
        planner.call::<NormalizationBackward>(groups.backward(
            [it.grad_out, it.mean, it.rstd],
            it.weight,
            it.output_mask,
            gradients,
        )?)
    }
}

impl Front for InstanceNorm {
    type Core = Normalization;

    fn lower(it: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        ensure!(
            it.use_input_stats || it.running_mean.is_some(),
            "running_mean",
            "is missing, but use_input_stats is false"
        );
        if !it.use_input_stats || it.input.is_empty() {
            [&mut it.running_mean, &mut it.running_var].into_iter().flatten().for_each(Operand::only_read);
        }
        let problem = Grouping { input: it.input, kind: Instance, groups: 1, axis: -1 }.forward(
            [it.weight, it.bias],
            it.eps,
            &mut it.out,
        )?;
        let (moving_mean, moving_variance, training, momentum) =
            (it.running_mean, it.running_var, it.use_input_stats, it.momentum);
        planner.call::<Normalization>(normalization::Problem {
            moving_mean,
            moving_variance,
            training,
            momentum,
            ..problem
        })
    }
}
