//! Runs the gradient of a maximum or of an average over the tiles of `grad_input`.

use std::sync::OnceLock;

use polyop_handle::{Config, DType, Element, Result, View, ViewMut};
use polyop_ops::{
    Context, Operand,
    pooling::{Geometry, PoolingAlgorithm},
};

use super::{
    plan::{Plan, Split},
    scatter::{Winners, scatter},
    spread::{self, spread},
};
use crate::{
    machine, scratch,
    simd::{self, Generic, Store, Vector},
    span::{Shared, Span},
    threads::Team,
};

pub(crate) struct Backward {
    plan: Plan,
    split: Split,
    store: Store,
}

impl Backward {
    pub(super) fn new(
        geometry: Geometry,
        config: &Config,
        [grad_output, input, grad_input]: [&mut Operand; 3],
        indices: Option<&mut Operand>,
    ) -> Result<Self> {
        let mut plan = Plan::new(machine::isa(config)?, geometry, [grad_input, grad_output])?;
        let split = if geometry.algorithm == PoolingAlgorithm::Max {
            // Where windows overlap, the gradient is summed where it lies, so it needs the accumulator's precision.
            if geometry
                .axes
                .iter()
                .any(|axis| axis.output > 1 && (axis.adaptive || axis.span() > axis.stride))
            {
                plan.dtype = plan.dtype.accumulator();
            }
            if let Some(indices) = indices {
                indices.require_layout(plan.layout_of(indices));
            } else {
                plan.dtype = if plan.offsets_need_f64() { DType::F64 } else { plan.dtype };
                input.require(plan.dtype, plan.layout_of(input));
            }
            Split::new(
                [plan.images, 1, plan.channels],
                geometry.input_plane(),
                1,
                Some(scratch::capacity(size_of::<i64>())),
            )
        } else {
            plan.join_images();
            let ([depth, height, width], most) = (plan.geometry.axes, spread::most_elements(plan.dtype));
            let sizes = [plan.images * depth.input * height.input, width.input, plan.channels];
            Split::new(sizes, 1, (most / plan.channels).max(1), Some(most))
        };
        let store = Store::for_traffic(grad_output.size_in_bytes() + grad_input.size_in_bytes());
        [grad_output, grad_input]
            .into_iter()
            .for_each(|tensor| tensor.require(plan.dtype, plan.layout_of(tensor)));
        Ok(Self { plan, split, store })
    }

    pub(super) fn run(
        &self,
        [grad_output, input]: [View<'_>; 2],
        indices: Option<View<'_>>,
        grad_input: ViewMut<'_>,
        context: Context<'_>,
    ) -> Result<()> {
        let team = Team::of(context.stream, self.split.tasks())?;
        simd::dispatch(
            self.plan.isa,
            self.plan.dtype,
            Call { backward: self, team, grad_output, input, indices, grad_input },
        )
    }
}

struct Call<'a> {
    backward: &'a Backward,
    team: Team,
    grad_output: View<'a>,
    input: View<'a>,
    indices: Option<View<'a>>,
    grad_input: ViewMut<'a>,
}

impl Generic for Call<'_> {
    type Output = Result<()>;

    fn run<V: Vector, T: Element>(mut self) -> Result<()> {
        let Backward { plan, split, store } = self.backward;
        let (dy, grad_input) = (self.grad_output.as_slice::<T>()?, self.grad_input.as_mut_slice::<T>()?);
        if dy.is_empty() {
            grad_input.fill(T::zeroed());
            return Ok(());
        }
        let winners = match (&self.indices, plan.geometry.algorithm) {
            (Some(indices), _) => Some(Winners::Given(indices.as_slice()?)),
            (None, PoolingAlgorithm::Max) => Some(Winners::Sought(self.input.as_slice()?)),
            (None, _) => None,
        };
        let (grad_input, out_of_range) = (Shared::new(grad_input), OnceLock::new());
        self.team.for_each(split.tasks(), &|task| {
            // SAFETY: a kernel reads and writes only its own tile.
            let (tile, dy, grad_input) = (split.tile(task), Span::new(dy), unsafe { grad_input.claim() });
            let Some(winners) = winners else {
                return V::vectorize(
                    #[inline(always)]
                    || spread::<V, T>(plan, &tile, *store, dy, grad_input),
                );
            };
            if let Err(index) = V::vectorize(
                #[inline(always)]
                || scatter::<V, T>(plan, &tile, dy, winners, grad_input),
            ) {
                out_of_range.get_or_init(|| index);
            }
        });
        out_of_range.into_inner().map_or(Ok(()), |index| Err(plan.geometry.index_out_of_range(index)))
    }
}
