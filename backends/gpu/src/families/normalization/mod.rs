//! Every normalization, and its gradient.
//!
//! Batch norm has few statistics, each of many values. It takes three launches: a split reduction of each channel, a small
//! kernel that merges the splits, and an affine pass, which is all that inference needs. The other kinds have many statistics,
//! each of few values, so there one team reduces a segment and then writes it while it is still in the cache.

mod backward;
mod forward;
mod kernels;
mod layer;

use backward::Backward;
use forward::Forward;
pub(super) use kernels::variants;
use layer::Layer;
use polyop_handle::{Config, Result};
use polyop_ops::{
    Context, Op, Operator,
    normalization::{self, AddNorm, batch_norm::input_gradient::InputGradient},
    ops::{BatchNormStats, NativeBatchNorm, NativeBatchNormBackward, Normalization, NormalizationBackward},
};

use crate::{
    Gpu,
    launch::{LAUNCH_HEAP_BYTES, machine_for},
};

macro_rules! operators {
    ($($Op:ident => $Plan:ident),+; steps $($Step:ident => $StepPlan:ident),+) => {
        implement!($($Op => $Plan<G>),+; steps $($Step => $StepPlan<G>),+);
        operators!($($Op => $Plan,)+ $($Step => $StepPlan),+);
    };
    ($($Op:ident => $Plan:ident),+) => {$(
        impl<G: Gpu> Operator<$Op> for $Plan<G> {
            fn make(problem: &mut <$Op as Op>::Problem, _: &Config) -> Result<Self> {
                let (input, arranged) = (problem.input, problem.arrange(problem.input.dtype())?);
                let machine = machine_for::<G>(&[(input.name(), &input.with_layout(arranged.shape.layout))])?;
                Self::new(&Layer { machine, input, arranged })
            }

            fn workspace_size_in_bytes(&self) -> usize {
                self.workspace
            }

            fn heap_size_in_bytes(&self) -> usize {
                3 * LAUNCH_HEAP_BYTES
            }

            fn call(&self, operands: <$Op as Op>::Operands<'_>, context: Context<'_>) -> Result<()> {
                self.run(normalization::$Plan::from(operands), context.stream, context.workspace.view())
            }
        }
    )+};
}

operators! {
    BatchNormStats => Forward,
    NativeBatchNorm => Forward,
    Normalization => Forward,
    NativeBatchNormBackward => Backward,
    NormalizationBackward => Backward;
    steps AddNorm => Forward, InputGradient => Backward
}
