//! `native_batch_norm`: each channel's statistics, and the coefficients that follow from them.

use polyop_handle::{Config, Element, Result};
use polyop_ops::{
    Context, Operator,
    kinds::State,
    ops::{NativeBatchNorm, native_batch_norm},
};

use super::{
    Plan,
    apply::Coefficients,
    passes::{Group, Source, for_each_group},
    require_per_channel, round, slice, widen,
};
use crate::{
    machine,
    scratch::Scratch,
    simd::{self, Generic, Lane, Vector},
    span::{Shared, SpanMut},
};

/// A center whose squared distance from the mean is more than this many variances costs too many bits: about three.
const FARTHEST_CENTER: f64 = 8.0;

impl Operator<NativeBatchNorm> for Plan {
    fn make(problem: &mut native_batch_norm::Problem, config: &Config) -> Result<Self> {
        let native_batch_norm::Problem {
            input,
            weight,
            bias,
            running_mean,
            running_var,
            out,
            save_mean,
            save_invstd,
            ..
        } = problem;
        let (dtype, layout) = (
            input.dtype(),
            if out.is_dense() && !input.is_dense() { out.to_dense() } else { input.to_dense() },
        );
        let plan = Self::new(machine::isa(config)?, dtype, &layout, 1, problem.training);
        [input, out].into_iter().for_each(|tensor| tensor.require(plan.dtype, layout));
        require_per_channel(
            dtype,
            [weight, bias, running_mean, running_var].into_iter().flatten().chain([save_mean, save_invstd]),
        );
        Ok(plan)
    }

    fn workspace_size_in_bytes(&self) -> usize {
        self.workspace_size_in_bytes()
    }

    fn call(&self, operands: native_batch_norm::Operands<'_>, context: Context<'_>) -> Result<()> {
        simd::dispatch(self.isa, self.dtype, Forward(self, operands, context))
    }
}

struct Forward<'a, 'b, 'c>(&'a Plan, native_batch_norm::Operands<'b>, Context<'c>);

/// A running statistic, to read in inference or to update in training.
type Running<'a, A> = (Option<&'a [A]>, Option<Shared<'a, A>>);

fn running<'a, A: Element>(state: &'a mut Option<State<'_>>) -> Result<Running<'a, A>> {
    Ok(match state {
        None => (None, None),
        Some(State::Read(view)) => (Some(view.as_slice()?), None),
        Some(State::Updated(view)) => (None, Shared::of(Some(view))?),
    })
}

impl Generic for Forward<'_, '_, '_> {
    type Output = Result<()>;

    fn run<V: Vector, T: Element>(self) -> Result<()> {
        let Self(plan, mut operands, context) = self;
        let native_batch_norm::Operands { training, momentum, eps, .. } = operands;
        let x = slice::<T>(&operands.input)?;
        let (weight, bias) = (slice::<V::Scalar>(&operands.weight)?, slice::<V::Scalar>(&operands.bias)?);
        let running =
            [running::<V::Scalar>(&mut operands.running_mean)?, running(&mut operands.running_var)?];
        let saved = [
            Shared::<V::Scalar>::of(operands.save_mean.as_mut())?,
            Shared::of(operands.save_invstd.as_mut())?,
        ];
        let n = plan.count() as f64;

        for_each_group::<V, T>(plan, context, operands.out.as_mut_slice()?, |mut group| {
            let (first, count) = (group.channels.start, group.channels.len());
            let (mut wide, mut narrow) = (Scratch::take(), Scratch::take());
            let mut coefficients = narrow.arrays::<V::Scalar, 4>(count);
            if !training {
                let given = [running[0].0, running[1].0, weight, bias]
                    .map(|tensor| tensor.map(|it| &it[first..][..count]));
                V::vectorize(
                    #[inline(always)]
                    || {
                        infer(
                            given,
                            Element::from_f64(eps),
                            &mut coefficients,
                            saved.each_ref().map(|it| group.own(it)),
                        )
                    },
                );
                return group.apply::<false>([x, x], &coefficients);
            }

            let [mean, variance, slope, shift] = wide.arrays::<f64, 4>(count);
            measure(plan, &mut group, x, coefficients[0], [mean, variance]);
            V::vectorize(
                #[inline(always)]
                || {
                    for (batch, (_, moving), unbiased) in
                        [(&*mean, &running[0], 1.0), (&*variance, &running[1], n / (n - 1.0))]
                    {
                        let Some(moving) = group.own(moving) else { continue };
                        for (c, batch) in batch.iter().enumerate() {
                            let moved =
                                (1.0 - momentum) * moving.get(c).to_f64() + momentum * unbiased * batch;
                            moving.set(c, Element::from_f64(moved));
                        }
                    }
                    for variance in &mut *variance {
                        // As in PyTorch, a constant channel trained with an eps of 0 gets 0.
                        let degenerate = (*variance == 0.0) & (eps == 0.0);
                        *variance = if degenerate { 0.0 } else { (*variance + eps).sqrt().recip() };
                    }
                    let invstd = variance;
                    widen(slope, weight, first, 1.0);
                    widen(shift, bias, first, 0.0);
                    for ((slope, shift), (mean, invstd)) in
                        slope.iter_mut().zip(&mut *shift).zip(mean.iter().zip(&*invstd))
                    {
                        *slope *= invstd;
                        // What rounding takes from the mean. An infinite slope must not turn none of it into NaN.
                        let residue = mean - V::Scalar::from_f64(*mean).to_f64();
                        *shift -= if residue.abs() > 0.0 { residue * *slope } else { 0.0 };
                    }
                    for (k, values) in [&*mean, slope, shift].into_iter().enumerate() {
                        round(values, Some(SpanMut::new(coefficients[k])));
                    }
                    round(mean, group.own(&saved[0]));
                    round(invstd, group.own(&saved[1]));
                },
            );
            group.apply::<false>([x, x], &coefficients);
        })
    }
}

/// The coefficients of inference, from the running mean and variance, the weight and the bias. The mean is exact in the
/// lanes' own precision, so nothing needs f64, which would cost a small layer as much as its pass does.
#[inline(always)]
fn infer<A: Lane>(
    [mean, variance, weight, bias]: [Option<&[A]>; 4],
    eps: A,
    [center, slope, shift, _]: &mut Coefficients<A>,
    saved: [Option<SpanMut<'_, A>>; 2],
) {
    center.copy_from_slice(mean.unwrap_or_default());
    for (invstd, variance) in slope.iter_mut().zip(variance.unwrap_or_default()) {
        *invstd = A::of(1).div(A::from_f64(variance.add(eps).to_f64().sqrt()));
    }
    for (saved, values) in saved.into_iter().zip([&**center, &**slope]) {
        round(values, saved);
    }
    slope.iter_mut().zip(weight.unwrap_or_default()).for_each(|(slope, &weight)| *slope = slope.mul(weight));
    match bias {
        Some(bias) => shift.copy_from_slice(bias),
        None => shift.fill(A::of(0)),
    }
}

/// Finds the mean and the biased variance of each channel.
///
/// One pass sums `x − center` and its square, which is accurate if the center is near the mean. A few samples nearly
/// always give such a center. Where they don't, the pass has found one, and runs again.
fn measure<V: Vector, T: Element>(
    plan: &Plan,
    group: &mut Group<'_, V, T>,
    x: Source<'_, T>,
    centers: &mut [V::Scalar],
    [mean, variance]: [&mut [f64]; 2],
) {
    let (read, n, count) = (group.reader(x), plan.count() as f64, group.channels.len());
    // Spread over the channel, and off the corners of an image, which padding makes untypical.
    let samples = [2, 7, 11, 17]
        .map(|nineteenths| (plan.outer * nineteenths / 19, plan.inner * (19 - nineteenths) / 19));
    V::vectorize(
        #[inline(always)]
        || {
            for (c, center) in centers.iter_mut().enumerate() {
                let sample = |k: usize| 0.25 * read(samples[k].0, c, samples[k].1);
                let guess = (sample(0) + sample(1)) + (sample(2) + sample(3));
                *center = Element::from_f64(if guess.is_finite() { guess } else { 0.0 });
            }
        },
    );

    for last_pass in [false, true] {
        group.reduce::<false>([x, x], centers, [mean, variance]);
        let mut near = true;
        for ((mean, variance), center) in mean.iter_mut().zip(&mut *variance).zip(&*centers) {
            let offset = *mean / n;
            let spread = *variance / n - offset * offset;
            (*mean, *variance) = (center.to_f64() + offset, if spread < 0.0 { 0.0 } else { spread });
            near &= (offset * offset <= FARTHEST_CENTER * spread) | spread.is_nan();
        }
        if near || last_pass {
            break;
        }
        (0..count).filter(|&c| mean[c].is_finite()).for_each(|c| centers[c] = Element::from_f64(mean[c]));
    }

    // Squares overflow f32 from 2e19 on, long before the standard deviation does.
    for c in (0..count).filter(|&c| mean[c].is_finite()) {
        if variance[c].is_infinite() {
            let square = |index: usize| (read(index / plan.inner, c, index % plan.inner) - mean[c]).powi(2);
            variance[c] = (0..plan.count()).map(square).sum::<f64>() / n;
        }
    }
}
