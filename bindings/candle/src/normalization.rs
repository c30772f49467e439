//! The one operator behind batch, group, layer and RMS norm.

use candle_core::{Result, Tensor};
use polyop::{
    NormalizationKind,
    ops::{Normalization, NormalizationBackward},
};

use crate::{
    autograd::{Backward, record},
    call,
    storage::lend,
};

/// The arguments of a normalization, apart from its input.
pub(crate) struct Norm<'a> {
    pub kind: NormalizationKind,
    pub weight: Option<&'a Tensor>,
    pub bias: Option<&'a Tensor>,
    pub eps: f64,
    pub groups: usize,
    /// The mean and the variance to use in place of the input's own.
    pub running: Option<[&'a Tensor; 2]>,
}

impl<'a> Norm<'a> {
    pub(crate) fn new(
        kind: NormalizationKind,
        weight: Option<&'a Tensor>,
        bias: Option<&'a Tensor>,
        eps: f64,
    ) -> Self {
        Self { kind, weight, bias, eps, groups: 1, running: None }
    }

    pub(crate) fn forward(self, xs: &Tensor) -> Result<Tensor> {
        Ok(self.forward_with_statistics(xs)?.0)
    }

    /// Also gives the means and the biased variances that were used, in f32 or wider.
    pub(crate) fn forward_with_statistics(self, xs: &Tensor) -> Result<(Tensor, [Tensor; 2])> {
        let Self { kind, weight, bias, eps, groups, running } = self;
        let optional = [weight, bias, running.map(|[mean, _]| mean), running.map(|[_, variance]| variance)];
        let training = running.is_none();
        let (output, statistics) = lend([xs], optional, |[input], [weight, bias, mean, variance]| {
            let args = Normalization::args(&input, kind).gamma(weight.as_ref()).beta(bias.as_ref());
            let args = args.moving_mean(mean.as_ref()).moving_variance(variance.as_ref());
            call::result_and_saved(xs.device(), args.training(training).epsilon(eps).num_groups(groups))
        })?;
        let [mean, variance] = statistics.clone();
        let backward = move |pass: Backward<'_, 3>| {
            let [_, weight, bias] = pass.inputs;
            let required = [pass.gradient, pass.input(0), &mean, &variance];
            lend(required, [weight, bias], |[gradient, input, mean, variance], [weight, bias]| {
                let args = NormalizationBackward::args(&gradient, &input, kind, &mean, &variance);
                let args = args.gamma(weight.as_ref()).beta(bias.as_ref()).output_mask(pass.wanted());
                call::gradients(
                    pass.gradient.device(),
                    args.training(training).epsilon(eps).num_groups(groups),
                )
            })
        };
        Ok((record("normalization", output, [Some(xs), weight, bias], backward)?, statistics))
    }
}
