//! `native_batch_norm_backward`.
//!
//! With `x̂ = (x − mean)·invstd`: `grad_bias = Σdy`, `grad_weight = Σdy·x̂`, and in training
//! `grad_input = (dy − grad_bias/n − x̂·grad_weight/n)·invstd·weight`. In inference only its first term is left.

use polyop_handle::{Config, Element, Result};
use polyop_ops::{
    Context, Operator,
    ops::{NativeBatchNormBackward, native_batch_norm_backward},
};

use super::{
    Plan, apply::Coefficients, passes::for_each_group, plan::MAX_COLUMNS, require_per_channel, slice, widen,
};
use crate::{
    machine,
    simd::{self, Generic, Lane, Vector},
    span::Shared,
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
            let (mut sums, mut coefficients) = ([[0.0; MAX_COLUMNS]; 2], Coefficients::<V::Scalar>::zeros());
            coefficients
                .center
                .iter_mut()
                .zip(&mean.unwrap_or_default()[first..][..count])
                .for_each(|(center, &mean)| *center = mean);
            if plan.reduces {
                group.reduce::<true>([x, dy], &coefficients.center, &mut sums);
            }
            V::vectorize(
                #[inline(always)]
                || {
                    let [invstd, scale] = &mut [[0.0; MAX_COLUMNS]; 2];
                    widen(&mut invstd[..count], spread, first, 0.0);
                    widen(&mut scale[..count], weight, first, 1.0);
                    if !train {
                        invstd[..count]
                            .iter_mut()
                            .for_each(|variance| *variance = (*variance + eps).sqrt().recip());
                    }
                    for c in 0..count {
                        sums[1][c] *= invstd[c];
                        let (scale, [grad_bias, grad_weight]) =
                            (scale[c] * invstd[c], [sums[0][c], sums[1][c]]);
                        coefficients.scale[c] = Element::from_f64(scale);
                        coefficients.slope[c] = Element::from_f64(-grad_weight / n * invstd[c] * scale);
                        coefficients.shift[c] = Element::from_f64(-grad_bias / n * scale);
                    }
                    for (gradient, sums) in gradients.iter().zip(&sums) {
                        if let Some(gradient) = group.own(gradient) {
                            sums[..count]
                                .iter()
                                .enumerate()
                                .for_each(|(c, &sum)| gradient.set(c, Element::from_f64(sum)));
                        }
                    }
                },
            );
            if writes_input && train {
                group.apply::<true>([x, dy], &coefficients);
            } else if writes_input {
                coefficients.slope = coefficients.scale;
                coefficients.center.fill(Lane::of(0));
                coefficients.shift.fill(Lane::of(0));
                group.apply::<false>([dy, dy], &coefficients);
            }
        })
    }
}
