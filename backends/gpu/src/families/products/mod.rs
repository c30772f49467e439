//! Matrix products, convolutions and their gradients, as implicit GEMMs with split-K.
//!
//! The kernels compute the address of each element of A and B as they load it, so no layout and no window needs a copy. Those that
//! load vectors are several times as fast, so a convolution may have its tensors staged for them all the same.

mod few_rows;
mod kernels;
mod layouts;
mod modes;
mod per_channel;
mod pipelined;
mod schedule;
mod selection;

use layouts::Lowered;
use polyop_handle::{Config, Result};
use polyop_ops::{
    Activation, Context, Operator, ops,
    products::{AsProducts, PerRole, Role, TensorId, Tensors},
};
use schedule::{GemmArguments, Launches};
pub(super) use selection::variants;

use crate::{Gpu, launch::LAUNCH_HEAP_BYTES};

implement! {
    ops::Gemm => Plan<G>,
    ops::InnerProduct => Plan<G>,
    ops::InnerProductBackward => Plan<G>,
    ops::Conv => Plan<G>,
    ops::ConvBackward => Plan<G>,
    ops::Deconv => Plan<G>,
    ops::DeconvBackward => Plan<G>,
}

/// One product.
struct Step<G: Gpu> {
    launches: Launches<G>,
    tensors: PerRole<Option<TensorId>>,
    /// An empty sum is 0 even if alpha is infinite.
    sum_is_empty: bool,
}

struct Plan<G: Gpu> {
    steps: Vec<Step<G>>,
    activation: Activation,
}

impl<G: Gpu> Step<G> {
    fn run(&self, tensors: &Tensors<'_>, activation: Activation, context: &Context<'_>) -> Result<()> {
        let view = |role| tensors.view(self.tensors[role]?);
        let arguments = GemmArguments {
            a: view(Role::A),
            b: view(Role::B),
            bias: view(Role::Bias),
            residual: view(Role::Residual).filter(|_| tensors.beta != 0.0),
            out: view(Role::Out).expect("a product has an output"),
            activation,
            alpha: if self.sum_is_empty { 0.0 } else { tensors.alpha },
            beta: tensors.beta,
        };
        self.launches.run(arguments, context)
    }
}

impl<G: Gpu> Plan<G> {
    fn new(Lowered { list, target, .. }: Lowered) -> Result<Self> {
        let steps = list.products.iter().map(|product| {
            let schedule = selection::vectorized(product, &target)
                .map_or_else(|| selection::general(product, &target), Ok)?;
            let launches = Launches::new(&schedule, &target, list.activation)?;
            Ok(Step { launches, tensors: product.tensors, sum_is_empty: product.size().k == 0 })
        });
        Ok(Self { steps: steps.collect::<Result<_>>()?, activation: list.activation })
    }

    fn run(&self, tensors: &Tensors<'_>, context: &Context<'_>) -> Result<()> {
        for step in &self.steps {
            let views = step.tensors.into_values().flatten().map(|id| tensors.view(id));
            views
                .chain([Some(context.workspace.view())])
                .try_for_each(|tensor| step.launches.check_binding(tensor))?;
        }
        self.steps.iter().try_for_each(|step| step.run(tensors, self.activation, context))
    }
}

impl<O: AsProducts, G: Gpu> Operator<O> for Plan<G> {
    fn make(problem: &mut O::Problem, config: &Config) -> Result<Self> {
        Self::new(Lowered::cheapest::<O, G>(problem, config)?)
    }

    fn workspace_size_in_bytes(&self) -> usize {
        self.steps.iter().map(|step| step.launches.workspace).max().unwrap_or(0)
    }

    fn heap_size_in_bytes(&self) -> usize {
        size_of_val(&*self.steps) + 4 * LAUNCH_HEAP_BYTES * self.steps.len()
    }

    fn call(&self, operands: O::Operands<'_>, context: Context<'_>) -> Result<()> {
        self.run(&O::tensors(operands), &context)
    }
}
