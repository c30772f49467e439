//! `native_batch_norm_backward`.

use polyop_handle::{Config, Result, ViewMut};
use polyop_ops::{
    Context, Operator,
    ops::{NativeBatchNormBackward, native_batch_norm_backward},
};

use super::{common_layout, per_channel_form, require_per_channel, sweep::Sweep, variant};
use crate::{Form, Gpu, Machine, Variant, launch::Launch};

/// Writes Σdy and Σdy·(x − mean) of each part, as `[parts][2][channels]`.
pub(super) fn gradient_sums(form: Form) -> Variant {
    variant("gradient_sums", form, [&["dy", "x"], &[]], [&["mean"], &["sums"]])
}

/// Merges them, and replaces those of the first part by what each value loses through the mean and the variance.
pub(super) fn parameter_gradients(form: Form) -> Variant {
    let written = ["sums", "grad_weight", "grad_bias"];
    variant("parameter_gradients", per_channel_form(form), [&[], &[]], [&["invstd", "variance"], &written])
}

pub(super) fn input_gradient(form: Form) -> Variant {
    variant(
        "input_gradient",
        form,
        [&["dy", "x"], &["dx"]],
        [&["mean", "invstd", "variance", "weight", "sums"], &[]],
    )
}

pub(crate) struct Backward<G: Gpu> {
    /// `gradient_sums` and `parameter_gradients`, unless nothing needs a sum.
    sum: Option<[Launch<G>; 2]>,
    input_gradient: Option<Launch<G>>,
    workspace: usize,
}

impl<G: Gpu> Operator<NativeBatchNormBackward> for Backward<G> {
    fn make(problem: &mut native_batch_norm_backward::Problem, _: &Config) -> Result<Self> {
        let native_batch_norm_backward::Problem {
            grad_out,
            input,
            weight,
            grad_input,
            grad_weight,
            grad_bias,
            ..
        } = problem;
        let (dtype, layout) = (input.dtype(), common_layout(input, grad_input.as_ref()));
        let machine = Machine::taking::<G>(&[(input.name(), &input.with_layout(layout))])?;
        let sweep = Sweep::new(&machine, input.device(), dtype, &layout)?;
        let (sums, maps) =
            (problem.train || grad_weight.is_some() || grad_bias.is_some(), grad_input.is_some());
        [grad_out, input].into_iter().chain(grad_input).for_each(|tensor| tensor.require_layout(layout));
        let [mean, spread] = match problem.train {
            true => [&mut problem.save_mean, &mut problem.save_invstd],
            false => [&mut problem.running_mean, &mut problem.running_var],
        };
        require_per_channel(dtype, [weight, mean, spread, grad_weight, grad_bias].into_iter().flatten());

        let form = sweep.form;
        let sum = || Ok([sweep.summing(gradient_sums(form))?, sweep.merging(parameter_gradients(form))?]);
        Ok(Self {
            sum: sums.then(sum).transpose()?,
            input_gradient: maps.then(|| sweep.mapping(input_gradient(form))).transpose()?,
            workspace: if sums { 2 * sweep.bytes_per_sum() } else { 0 },
        })
    }

    fn workspace_size_in_bytes(&self) -> usize {
        self.workspace
    }

    fn heap_size_in_bytes(&self) -> usize {
        3 * Launch::<G>::HEAP_BYTES
    }

    fn call(
        &self,
        it: native_batch_norm_backward::Operands<'_>,
        Context { stream, workspace, .. }: Context<'_>,
    ) -> Result<()> {
        let [dx, grad_weight, grad_bias] =
            [&it.grad_input, &it.grad_weight, &it.grad_bias].map(|it| it.as_ref().map(ViewMut::view));
        let (dy, x, sums) = (it.grad_out.or(dx), Some(it.input), Some(workspace.view()));
        let (mean, invstd, variance) = match it.train {
            true => (it.save_mean, it.save_invstd, None),
            false => (it.running_mean, None, it.running_var),
        };
        if let Some([gradient_sums, parameter_gradients]) = &self.sum {
            gradient_sums.admit(dx)?;
            gradient_sums.run(stream, [dy, x, mean, sums], &[])?;
            parameter_gradients.run(stream, [invstd, variance, sums, grad_weight, grad_bias], &[it.eps])?;
        }
        // In inference nothing flows back through the statistics.
        let tensors =
            [dy, x.filter(|_| it.train), dx, mean, invstd, variance, it.weight, sums.filter(|_| it.train)];
        self.input_gradient.as_ref().map_or(Ok(()), |launch| launch.run(stream, tensors, &[it.eps]))
    }
}
