//! `native_batch_norm`.

use polyop_handle::{Config, Result, ViewMut};
use polyop_ops::{
    Context, Operator,
    kinds::State,
    ops::{NativeBatchNorm, native_batch_norm},
};

use super::{common_layout, per_channel_form, require_per_channel, sweep::Sweep, variant};
use crate::{Form, Gpu, Machine, Variant, launch::Launch};

/// Writes the three moments of each part, as `[parts][3][channels]`.
pub(super) fn moments(form: Form) -> Variant {
    variant("moments", form, [&["x"], &[]], [&[], &["sums"]])
}

/// Merges them, and replaces those of the first part by each channel's center, scale and shift.
pub(super) fn statistics(form: Form) -> Variant {
    let written = ["sums", "running_mean", "running_var", "save_mean", "save_invstd"];
    variant("statistics", per_channel_form(form), [&[], &[]], [&["weight", "bias"], &written])
}

pub(super) fn normalize(form: Form) -> Variant {
    variant(
        "normalize",
        form,
        [&["x"], &["y"]],
        [&["mean", "variance", "weight", "bias"], &["save_mean", "save_invstd"]],
    )
}

pub(crate) struct Forward<G: Gpu> {
    /// `moments` and `statistics`, in training.
    measure: Option<[Launch<G>; 2]>,
    normalize: Launch<G>,
    /// The bytes of one number for each channel.
    row: usize,
    workspace: usize,
}

impl<G: Gpu> Operator<NativeBatchNorm> for Forward<G> {
    fn make(problem: &mut native_batch_norm::Problem, _: &Config) -> Result<Self> {
        let native_batch_norm::Problem {
            input,
            weight,
            bias,
            running_mean,
            running_var,
            training,
            out,
            save_mean,
            save_invstd,
            ..
        } = problem;
        let (dtype, layout) = (input.dtype(), common_layout(input, Some(out)));
        let machine = Machine::taking::<G>(&[(input.name(), &input.with_layout(layout))])?;
        let sweep = Sweep::new(&machine, input.device(), dtype, &layout)?;
        [input, out].into_iter().for_each(|tensor| tensor.require_layout(layout));
        require_per_channel(
            dtype,
            [weight, bias, running_mean, running_var].into_iter().flatten().chain([save_mean, save_invstd]),
        );

        let measure = || Ok([sweep.summing(moments(sweep.form))?, sweep.merging(statistics(sweep.form))?]);
        Ok(Self {
            measure: training.then(measure).transpose()?,
            normalize: sweep.mapping(normalize(sweep.form))?,
            row: sweep.channels * dtype.accumulator().size_in_bytes(),
            workspace: if *training { 3 * sweep.bytes_per_sum() } else { 0 },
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
        it: native_batch_norm::Operands<'_>,
        Context { stream, workspace, .. }: Context<'_>,
    ) -> Result<()> {
        let (x, y) = (Some(it.input.unwrap_or(it.out.view())), Some(it.out.view()));
        let [mean, variance] = [&it.running_mean, &it.running_var].map(|it| it.as_ref().map(State::view));
        let [save_mean, save_invstd] =
            [&it.save_mean, &it.save_invstd].map(|it| it.as_ref().map(ViewMut::view));
        let Some([moments, statistics]) = &self.measure else {
            let tensors = [x, y, mean, variance, it.weight, it.bias, save_mean, save_invstd];
            return self.normalize.run(stream, tensors, &[it.eps]);
        };
        let sums = Some(workspace.view());
        let row =
            |index: usize| workspace.view().slice(0, index * self.row..(index + 1) * self.row, 1).map(Some);
        self.normalize.admit(y)?;
        moments.run(stream, [x, sums], &[])?;
        let tensors = [it.weight, it.bias, sums, mean, variance, save_mean, save_invstd];
        statistics.run(stream, tensors, &[1.0 - it.momentum, it.momentum, it.eps])?;
        self.normalize.run(stream, [x, y, row(0)?, None, row(1)?, row(2)?, None, None], &[it.eps])
    }
}
