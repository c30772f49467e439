//! The seven cores, as one forward call and one backward call, each of which picks a kernel.

use polyop_handle::{Config, Element, Result};
use polyop_ops::{
    Context, Op, Operator, Registry,
    kinds::State,
    normalization::{AddNorm, Backward, Forward, batch_norm::input_gradient::InputGradient},
    ops::{BatchNormStats, NativeBatchNorm, NativeBatchNormBackward, Normalization, NormalizationBackward},
};

use super::{batch_norm, layer_norm, parameter_gradients, partials, plan::Plan, small_planes};
use crate::{
    machine,
    registration::{SIMD, register_core, register_step},
    simd::{self, SimdKernel, Vector},
    span::SharedMut,
};

pub(crate) fn register(registry: &Registry) -> Result<()> {
    register_core::<NativeBatchNorm, Plan>(registry, SIMD)?;
    register_core::<NativeBatchNormBackward, Plan>(registry, SIMD)?;
    register_core::<BatchNormStats, Plan>(registry, SIMD)?;
    register_core::<Normalization, Plan>(registry, SIMD)?;
    register_core::<NormalizationBackward, Plan>(registry, SIMD)?;
    register_step::<AddNorm, Plan>(registry, SIMD)?;
    register_step::<InputGradient, Plan>(registry, SIMD)
}

macro_rules! operators {
    ($Call:ident: $($Op:ident),*) => {$(
        impl Operator<$Op> for Plan {
            fn make(problem: &mut <$Op as Op>::Problem, config: &Config) -> Result<Self> {
                let isa = machine::isa(config)?;
                let given_dtype = problem.input.dtype();
                let dtype = simd::storage_dtype(isa, given_dtype);
                Ok(Self::new(isa, [dtype, given_dtype], &problem.arrange(dtype)?))
            }

            fn workspace_size_in_bytes(&self) -> usize {
                self.tile_sums_bytes() + self.partials_bytes()
            }

            fn call(&self, operands: <$Op as Op>::Operands<'_>, context: Context<'_>) -> Result<()> {
                simd::dispatch(self.isa, self.dtype, $Call { plan: self, operands: operands.into(), context })
            }
        }
    )*};
}

operators!(ForwardCall: AddNorm, BatchNormStats, NativeBatchNorm, Normalization);
operators!(BackwardCall: InputGradient, NativeBatchNormBackward, NormalizationBackward);

struct ForwardCall<'a, 'b, 'c> {
    plan: &'a Plan,
    operands: Forward<'b>,
    context: Context<'c>,
}

impl SimdKernel for ForwardCall<'_, '_, '_> {
    type Output = Result<()>;
    const MEMORY_BOUND: bool = true;

    fn run<V: Vector, T: Element>(self) -> Result<()> {
        let Self { plan, mut operands, mut context } = self;
        let (tile_sums, workspace) = plan.split_workspace::<V::Scalar>(&mut context.workspace)?;
        if plan.has_small_planes() && operands.addition.is_none() {
            small_planes::forward::<V, T>(plan, &mut operands, context.stream, partials::share(workspace))?;
        } else if plan.is_row_wise {
            return layer_norm::forward::<V, T>(plan, operands, context.stream);
        } else {
            batch_norm::forward::<V, T>(
                plan,
                &mut operands,
                context.stream,
                tile_sums,
                partials::share(workspace),
            )?;
        }

        // The moving statistics go toward the average over the images, with Bessel's correction for the variance.
        let Forward { moving_mean, moving_variance, momentum, .. } = operands;
        if let (Some(State::Updated(mut mean)), Some(State::Updated(mut variance))) =
            (moving_mean, moving_variance)
        {
            let (mean, variance) = (mean.as_mut_slice()?, variance.as_mut_slice()?);
            let n = plan.values_per_channel() as f64;
            let [means, variances] = partials::halves(workspace);
            for (partials, moving, correction) in [(means, mean, 1.0), (variances, variance, n / (n - 1.0))] {
                let weight = momentum * correction / plan.images as f64;
                partials::sum_into::<V>(partials, moving, |old, total| {
                    (1.0 - momentum) * old + weight * total
                });
            }
        }
        Ok(())
    }
}

struct BackwardCall<'a, 'b, 'c> {
    plan: &'a Plan,
    operands: Backward<'b>,
    context: Context<'c>,
}

impl SimdKernel for BackwardCall<'_, '_, '_> {
    type Output = Result<()>;
    const MEMORY_BOUND: bool = true;

    fn run<V: Vector, T: Element>(self) -> Result<()> {
        let Self { plan, mut operands, mut context } = self;
        let (tile_sums, workspace) = plan.split_workspace::<V::Scalar>(&mut context.workspace)?;
        let (mut grad_gamma, mut grad_beta) = (operands.grad_gamma.take(), operands.grad_beta.take());
        let mut gradients = [
            grad_gamma.as_mut().map(|tensor| tensor.as_mut_slice::<V::Scalar>()).transpose()?,
            grad_beta.as_mut().map(|tensor| tensor.as_mut_slice()).transpose()?,
        ];
        let partials = if plan.partials_are_results {
            gradients.each_mut().map(|gradient| gradient.take().map(SharedMut::new))
        } else {
            partials::share(workspace)
        };
        if plan.has_small_planes() {
            small_planes::backward::<V, T>(plan, &mut operands, context.stream, partials)?;
        } else if operands.grad_input.is_none() && !operands.activation.is_identity() {
            parameter_gradients::sum::<V, T>(plan, &operands, context.stream, partials)?;
        } else if plan.is_row_wise {
            layer_norm::backward::<V, T>(plan, &mut operands, context.stream, partials)?;
        } else {
            batch_norm::backward::<V, T>(plan, &mut operands, context.stream, tile_sums, partials)?;
        }
        for (partials, gradient) in partials::halves(workspace).into_iter().zip(gradients) {
            if let Some(gradient) = gradient {
                partials::sum_into::<V>(partials, gradient, |_, total| total);
            }
        }
        Ok(())
    }
}
