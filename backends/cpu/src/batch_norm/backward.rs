//! `native_batch_norm_backward`.
//!
//! With `x̂ = (x − mean)·invstd`: `grad_bias = Σdy`, `grad_weight = Σdy·x̂`, and in training
//! `grad_input = (dy − grad_bias/n − x̂·grad_weight/n)·invstd·weight`. In inference only its first term is left.

use polyop_handle::{Config, Element, Result};
use polyop_ops::{
    Context, Operator,
    ops::{NativeBatchNormBackward, native_batch_norm_backward},
};

use super::{Plan, passes::for_each_group, require_per_channel, round, slice, widen};
use crate::{
    machine,
    scratch::Scratch,
    simd::{self, Generic, Lane, Vector},
    span::{Shared, SpanMut},
};

impl Operator<NativeBatchNormBackward> for Plan {
    fn make(it: &mut native_batch_norm_backward::Problem, config: &Config) -> Result<Self> {
        let (dtype, layout) = (it.input.dtype(), it.input.to_dense());
        let reduces = it.train || it.grad_weight.is_some() || it.grad_bias.is_some();
        let plan = Self::new(machine::isa(config)?, dtype, &layout, 1 + usize::from(reduces), reduces);
        [&mut it.grad_out, &mut it.input]
            .into_iter()
            .chain(&mut it.grad_input)
            .for_each(|tensor| tensor.require(plan.dtype, layout));
        let [mean, spread] = if it.train {
            [&mut it.save_mean, &mut it.save_invstd]
        } else {
            [&mut it.running_mean, &mut it.running_var]
        };

        require_per_channel(
            dtype,
            [&mut it.weight, mean, spread, &mut it.grad_weight, &mut it.grad_bias].into_iter().flatten(),
        );
        Ok(plan)
    }

    fn workspace_size_in_bytes(&self) -> usize {
        self.workspace_size_in_bytes()
    }

    fn call(&self, operands: native_batch_norm_backward::Operands<'_>, context: Context<'_>) -> Result<()> {
        simd::dispatch(self.isa, self.dtype, Backward(self, operands, context))
    }
}

struct Backward<'a, 'b, 'c>(&'a Plan, native_batch_norm_backward::Operands<'b>, Context<'c>);

impl Generic for Backward<'_, '_, '_> {
    type Output = Result<()>;

    fn run<V: Vector, T: Element>(self) -> Result<()> {
        let Self(plan, mut it, context) = self;
        let (train, eps, n) = (it.train, it.eps, plan.count() as f64);
        let (x, dy) = (Some(it.input.as_slice::<T>()?), slice::<T>(&it.grad_out)?);
        let weight = slice::<V::Scalar>(&it.weight)?;
        let mean = slice::<V::Scalar>(if train { &it.save_mean } else { &it.running_mean })?;
        let spread = slice::<V::Scalar>(if train { &it.save_invstd } else { &it.running_var })?;
        let gradients =
            [Shared::<V::Scalar>::of(it.grad_bias.as_mut())?, Shared::of(it.grad_weight.as_mut())?];
        let grad_input = it.grad_input.as_mut().map_or(Ok(&mut [][..]), |tensor| tensor.as_mut_slice())?;
        let writes_input = !grad_input.is_empty();

        for_each_group::<V, T>(plan, context, grad_input, |mut group| {
            let (first, count) = (group.channels.start, group.channels.len());
            let mut scratch = [Scratch::take(), Scratch::take()];
            let [wide, narrow] = &mut scratch;
            let [grad_bias, grad_weight, invstd, factor] = wide.arrays::<f64, 4>(count);
            let [center, slope, shift, scale] = narrow.arrays::<V::Scalar, 4>(count);
            center.copy_from_slice(&mean.unwrap_or_default()[first..][..count]);
            if plan.reduces {
                group.reduce::<true>([x, dy], center, [grad_bias, grad_weight]);
            }
            V::vectorize(
                #[inline(always)]
                || {
                    widen(invstd, spread, first, 0.0);
                    widen(factor, weight, first, 1.0);
                    if !train {
                        invstd.iter_mut().for_each(|variance| *variance = (*variance + eps).sqrt().recip());
                    }
                    for c in 0..count {
                        grad_weight[c] *= invstd[c];
                        factor[c] *= invstd[c];
                        slope[c] = Element::from_f64(-grad_weight[c] / n * invstd[c] * factor[c]);
                        shift[c] = Element::from_f64(-grad_bias[c] / n * factor[c]);
                    }
                    round(factor, Some(SpanMut::new(scale)));
                    round(grad_bias, group.own(&gradients[0]));
                    round(grad_weight, group.own(&gradients[1]));
                },
            );
            if writes_input && train {
                group.apply::<true>([x, dy], &[center, slope, shift, scale]);
            } else if writes_input {
                center.fill(Lane::of(0));
                shift.fill(Lane::of(0));
                group.apply::<false>([dy, dy], &[center, scale, shift, slope]);
            }
        })
    }
}
