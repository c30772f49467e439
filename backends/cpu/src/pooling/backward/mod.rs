//! The gradient of pooling: picks a kernel by rule, and runs it on each tile of `grad_input`. No two tasks write
//! the same element, so there are no atomics.
//!
//! | kernel | for |
//! |---|---|
//! | `max_direct` | maxima with indices, where planes are small or windows are large |
//! | `max_ring` | any other maxima, in `bands` of rows if threads would be idle |
//! | `avg_tiled` | averages whose windows tile the input |
//! | `flat_planes` | NCHW f32 averages with stride 1 and small planes |
//! | `avg_gather` | NHWC averages with one divisor for all windows |
//! | `avg_separable` | any other averages |

mod avg_gather;
mod avg_separable;
mod avg_tiled;
mod bands;
mod max_direct;
mod max_ring;

use std::sync::OnceLock;

use bands::{Band, indices_follow_windows};
use max_ring::{Indices, Ring};
use polyop_handle::{Config, DType, Element, Result, View, ViewMut};
use polyop_ops::{
    Context, Operand,
    pooling::{Geometry, PoolingAlgorithm},
};

use super::{
    flat_planes,
    plan::{Plan, is_tiled},
    reduction::Average,
    tiling::{CHANNEL_ALIGNMENT, ENOUGH_TASKS, Sizes, Tiling},
};
use crate::{
    caches::l1_elements,
    machine,
    simd::{self, MAX_LANES, SimdKernel, Store, Vector},
    span::{SharedMut, Span},
    threads::Team,
};

#[derive(Clone, Copy)]
enum Kernel {
    MaxRing(Ring),
    MaxDirect,
    AvgTiled,
    FlatPlanes,
    AvgGather,
    AvgSeparable,
}

pub(super) struct Backward {
    plan: Plan,
    tiling: Tiling,
    kernel: Kernel,
    store: Store,
}

/// Tiles of whole images, with as many of their channels as the ring buffer holds, or fewer if bands alone make too few tasks.
fn plan_ring(plan: &Plan) -> (Tiling, Ring) {
    let for_parallelism = (plan.channels * plan.images)
        .div_ceil(ENOUGH_TASKS.div_ceil(Band::max_count(plan, plan.channels)))
        .next_multiple_of(MAX_LANES)
        .max(CHANNEL_ALIGNMENT);
    let max = for_parallelism.min(Ring::max_channels(plan).max(MAX_LANES)).min(l1_elements(size_of::<i64>()));
    let channels = if plan.channels <= max { plan.channels } else { max / MAX_LANES * MAX_LANES };
    (Tiling::of_images(plan, channels), Ring::new(plan, channels))
}

/// It also rewrites `plan` into the form that suits the kernel: with merged dimensions, or with small planes
/// interleaved.
fn plan_average(plan: &mut Plan) -> (Tiling, Kernel) {
    let mut merged = plan.clone();
    merged.merge_dimensions();
    let is_flat_plane = flat_planes::supports(&merged) && merged.geometry.input_plane() >= MAX_LANES;
    match plan.has_small_planes() && merged.has_small_planes() && !is_flat_plane {
        true => plan.interleave_planes(),
        false => *plan = merged,
    }
    let [depth, height, width] = plan.geometry.axes;
    let input = Sizes {
        rows: plan.images * depth.input * height.input,
        columns: width.input,
        channels: plan.channels,
    };
    if plan.geometry.axes.iter().all(is_tiled) {
        (Tiling::of_output(plan, usize::MAX, Some(usize::MAX)), Kernel::AvgTiled)
    } else if flat_planes::supports(plan) {
        (Tiling::of_images(plan, 1), Kernel::FlatPlanes)
    } else if avg_gather::supports(plan) {
        (Tiling::new(input, 1, usize::MAX, Some(usize::MAX)), Kernel::AvgGather)
    } else {
        let max = avg_separable::max_row_elements(plan.dtype);
        (Tiling::new(input, 1, (max / plan.channels).max(1), Some(max)), Kernel::AvgSeparable)
    }
}

impl Backward {
    pub(super) fn new(
        geometry: Geometry,
        config: &Config,
        grad_output: &mut Operand,
        input: &mut Operand,
        mut indices: Option<&mut Operand>,
        grad_input: &mut Operand,
    ) -> Result<Self> {
        let mut plan = Plan::new(machine::isa(config)?, geometry, [grad_input, grad_output])?;
        let mut store = Store::for_traffic(grad_output.size_in_bytes() + grad_input.size_in_bytes());
        let (tiling, kernel) = if let Some(indices) = indices.as_mut().filter(|_| max_direct::supports(&plan))
        {
            indices.require_layout(plan.layout_of(indices));
            (Tiling::of_images(&plan, plan.channels), Kernel::MaxDirect)
        } else if geometry.algorithm == PoolingAlgorithm::Max {
            if indices.is_none() && plan.offsets_need_f64() {
                plan.dtype = DType::F64;
            }
            let (tiling, ring) = plan_ring(&plan);
            store = Store::for_traffic(
                grad_output.len() * size_of::<i64>()
                    + grad_output.size_in_bytes()
                    + grad_input.size_in_bytes(),
            );
            // Without room for the windows, sums are added in the output, which must be precise and cached for that.
            if !ring.holds_windows {
                plan.dtype = plan.dtype.accumulator();
                store = Store::Cached;
            }
            match indices {
                Some(indices) => indices.require_layout(plan.layout_of(indices)),
                None => input.require(plan.dtype, plan.layout_of(input)),
            }
            (tiling, Kernel::MaxRing(ring))
        } else {
            plan_average(&mut plan)
        };
        [grad_output, grad_input]
            .into_iter()
            .for_each(|tensor| tensor.require(plan.dtype, plan.layout_of(tensor)));
        Ok(Self { plan, tiling, kernel, store })
    }

    /// The most bands of a tile.
    fn max_bands(&self) -> usize {
        match self.kernel {
            Kernel::MaxRing(ring) if ring.holds_windows && self.tiling.tasks() > 0 => {
                Band::max_count(&self.plan, self.tiling.tile(0).channels.len())
            }
            _ => 1,
        }
    }

    pub(super) fn run(
        &self,
        grad_output: View<'_>,
        input: View<'_>,
        indices: Option<View<'_>>,
        grad_input: ViewMut<'_>,
        context: Context<'_>,
    ) -> Result<()> {
        let team = Team::of(context.stream, self.tiling.tasks() * self.max_bands())?;
        simd::dispatch(
            self.plan.isa,
            self.plan.dtype,
            BackwardCall { backward: self, team, grad_output, input, indices, grad_input },
        )
    }
}

struct BackwardCall<'a> {
    backward: &'a Backward,
    team: Team,
    grad_output: View<'a>,
    input: View<'a>,
    indices: Option<View<'a>>,
    grad_input: ViewMut<'a>,
}

impl SimdKernel for BackwardCall<'_> {
    type Output = Result<()>;
    const MEMORY_BOUND: bool = true;

    fn run<V: Vector, T: Element>(mut self) -> Result<()> {
        let Backward { ref plan, ref tiling, kernel, store } = *self.backward;
        let (dy, grad_input) = (self.grad_output.as_slice::<T>()?, self.grad_input.as_mut_slice::<T>()?);
        if dy.is_empty() {
            grad_input.fill(T::zeroed());
            return Ok(());
        }
        let source = match (&self.indices, kernel) {
            (Some(indices), _) => Indices::Given(indices.as_slice()?),
            (None, Kernel::MaxRing(_)) => Indices::Recomputed(self.input.as_slice()?),
            (None, _) => Indices::Given(&[]),
        };
        let grad_input = SharedMut::new(grad_input);
        // The first invalid index that any task finds.
        let out_of_range = OnceLock::new();
        let mut bands = (self.team.size() / tiling.tasks()).clamp(1, self.backward.max_bands());
        if let Indices::Given(indices) = source
            && bands > 1
            && !indices_follow_windows::<V>(plan, indices, &self.team)
        {
            bands = 1;
        }
        self.team.for_each(tiling.tasks() * bands, &|task| {
            let tile = tiling.tile(task / bands);
            let dy = Span::new(dy);
            // SAFETY: a kernel reads and writes only its own tile.
            let grad_input = unsafe { grad_input.claim() };
            match kernel {
                Kernel::AvgTiled => V::vectorize(
                    #[inline(always)]
                    || avg_tiled::backward::<V, T>(plan, &tile, store, dy, grad_input),
                ),
                Kernel::AvgSeparable => V::vectorize(
                    #[inline(always)]
                    || avg_separable::backward::<V, T>(plan, &tile, store, dy, grad_input),
                ),
                Kernel::FlatPlanes => {
                    if const { flat_planes::supports_dtype(T::DTYPE) } {
                        V::vectorize(
                            #[inline(always)]
                            || flat_planes::pool::<V, T, Average>(plan, &tile, true, dy, grad_input),
                        )
                    }
                }
                Kernel::AvgGather => V::vectorize(
                    #[inline(always)]
                    || avg_gather::backward::<V, T>(plan, &tile, dy, grad_input),
                ),
                Kernel::MaxDirect => {
                    let Indices::Given(indices) = source else {
                        unreachable!("it is chosen only with indices")
                    };
                    if let Err(index) =
                        max_direct::backward::<V::Scalar, T>(plan, &tile, dy, Span::new(indices), grad_input)
                    {
                        out_of_range.get_or_init(|| index);
                    }
                }
                Kernel::MaxRing(ring) => {
                    let band = Band::new(plan, task % bands, bands);
                    if let Err(index) =
                        max_ring::backward::<V, T>(plan, (&tile, &band), ring, store, dy, source, grad_input)
                    {
                        out_of_range.get_or_init(|| index);
                    }
                }
            }
        });
        out_of_range.into_inner().map_or(Ok(()), |index| Err(plan.geometry.index_out_of_range(index)))
    }
}
