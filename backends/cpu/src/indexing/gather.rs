//! A gather along one axis, in parallel over the runs of the output. A run with one index is a copy of a row.

use polyop_handle::{Config, DType, Element, Isa, Result, f16};
use polyop_ops::{
    Context, Operator, Space,
    indexing::{GatherAlong, gather_along},
};

use super::{
    bounds::{Bounds, TASK_ELEMENTS},
    delay::{DelayLine, prefetch_row},
};
use crate::{
    activation::convert_and_store,
    any_tensor::AnyTensor,
    blocking::nth_block,
    caches::LINE_BYTES,
    machine,
    simd::{self, LaneKernel, Store, Vector, fence},
    span::{Span, SpanMut},
    threads::Team,
};

/// Setting up a run this short costs more than a strided pass for each of its elements, so the next dimension goes innermost.
const SHORT_RUN: usize = 4;

pub(super) struct Gather {
    isa: Isa,
    store: Store,
    /// With the strides of the source, the index and the output.
    space: Space<3>,
    /// The source's size and stride along the axis.
    axis_size: usize,
    axis_stride: isize,
    bounds: Bounds,
}

impl Operator<GatherAlong> for Gather {
    fn make(problem: &mut gather_along::Problem, config: &Config) -> Result<Self> {
        let (source, dim) = (problem.source, problem.dim as usize);
        let mut space = GatherAlong::space(problem);
        if let [inner, next, ..] = &mut space.dims[..]
            && inner.size <= SHORT_RUN
            && next.size > SHORT_RUN * SHORT_RUN
        {
            std::mem::swap(inner, next);
        }
        Ok(Self {
            isa: machine::isa(config)?,
            store: Store::for_traffic(problem.out.extent_in_bytes().len().saturating_mul(2)),
            space,
            axis_size: source.shape()[dim],
            axis_stride: source.strides()[dim],
            bounds: Bounds::new(&problem.index, source.shape()[dim]),
        })
    }

    fn call(&self, operands: gather_along::Operands<'_>, context: Context<'_>) -> Result<()> {
        let (source, index, out) =
            (AnyTensor::of(operands.source), AnyTensor::of(operands.index), AnyTensor::of_mut(operands.out));
        self.bounds.check(index, context.stream)?;
        let tasks = self.space.items().div_ceil(TASK_ELEMENTS);
        Team::of(context.stream, tasks)?.for_each(tasks, &|number| {
            let task = Task { plan: self, source, index, out, number };
            // The elements are only moved, so any type of their size will do.
            match source.dtype.size_in_bytes() {
                1 => task.gather::<u8>(SpanMut::copy_from),
                2 => task.gather::<f16>(SpanMut::copy_from),
                4 => simd::dispatch_lanes(self.isa, DType::F32, task),
                _ => simd::dispatch_lanes(self.isa, DType::I64, task),
            }
            fence(self.store);
        });
        Ok(())
    }
}

struct Task<'a> {
    plan: &'a Gather,
    source: AnyTensor<'a>,
    index: AnyTensor<'a>,
    out: AnyTensor<'a>,
    number: usize,
}

impl LaneKernel for Task<'_> {
    type Output = ();

    fn run<V: Vector>(self) {
        match self.plan.store {
            Store::NonTemporal if V::NATIVE => {
                self.gather(|to, from| convert_and_store::<V, V::Scalar>(from, to, Store::NonTemporal))
            }
            _ => self.gather::<V::Scalar>(SpanMut::copy_from),
        }
    }
}

impl<'a> Task<'a> {
    fn gather<T: Element>(&self, copy_row: fn(SpanMut<'a, T>, Span<'a, T>)) {
        let Self { plan, source, index, out, number } = *self;
        // SAFETY: each task has elements of its own.
        let (from, indices, to) =
            (source.span::<T>(), index.span::<i64>(), unsafe { out.claim() }.span_mut::<T>());
        let strides @ [source_stride, index_stride, _] = plan.space.inner().strides;
        let picked = |[source_offset, index_offset, _]: [isize; 3], at: isize| {
            let along_axis = indices.get(index.index(index_offset + at * index_stride)) as isize;
            source.index(source_offset + at * source_stride + along_axis * plan.axis_stride)
        };
        let gather_run =
            |(offsets @ [source_offset, index_offset, out_offset], len): ([isize; 3], usize)| match strides {
                [1, 0, 1] => {
                    copy_row(to.slice(out.index(out_offset), len), from.slice(picked(offsets, 0), len))
                }
                [0, 1, 1] if plan.axis_stride == 1 => {
                    let (line, indices) = (
                        from.slice(source.index(source_offset), plan.axis_size),
                        indices.slice(index.index(index_offset), len),
                    );
                    to.slice(out.index(out_offset), len)
                        .update_from(indices, |_, along_axis| line.get(along_axis as usize));
                }
                _ => {
                    let starts =
                        [source.index(source_offset), index.index(index_offset), out.index(out_offset)];
                    gather_strided((from, indices, to), starts, strides, plan.axis_stride, len);
                }
            };

        let mut waiting = DelayLine::new();
        plan.space.for_each_run(nth_block(plan.space.items(), TASK_ELEMENTS, number), |_, offsets, len| {
            match strides {
                [1, 0, _] => prefetch_row(from, picked(offsets, 0), len),
                // The run picks from one line of the source, and has an index for each cache line of that.
                [0, ..] if plan.axis_stride == 1 && plan.axis_size * size_of::<T>() <= len * LINE_BYTES => {
                    prefetch_row(from, source.index(offsets[0]), plan.axis_size);
                }
                _ => {}
            }
            waiting.push((offsets, len)).into_iter().for_each(gather_run);
        });
        waiting.rest().for_each(gather_run);
    }
}

/// One run with any strides. `starts` and `strides` are those of the source, the indices and the output. Out of line, the compiler
/// keeps them all in registers.
#[inline(never)]
fn gather_strided<T: Element>(
    (from, indices, to): (Span<'_, T>, Span<'_, i64>, SpanMut<'_, T>),
    mut starts: [usize; 3],
    strides: [isize; 3],
    axis_stride: isize,
    len: usize,
) {
    for _ in 0..len {
        let [source, index, out] = starts;
        to.set(out, from.get(source.wrapping_add_signed(indices.get(index) as isize * axis_stride)));
        starts = std::array::from_fn(|tensor| starts[tensor].wrapping_add_signed(strides[tensor]));
    }
}
