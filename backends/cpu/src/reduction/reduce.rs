//! A reduction over any axes, in blocks that are reduced along the input's innermost dimension or across it.
//!
//! ```text
//! in parallel, for each range of results × split of the reduced elements
//!     for each group of results that lie evenly apart
//!         for each block of their elements
//!             reduce it in SIMD                   `block`
//!             merge it into totals in f64 or i64  `totals`
//! merge the splits in order, if there are several
//! ```
//!
//! The blocks and the splits depend only on the problem, so the result is the same on any number of threads.

use std::ops::Range;

use polyop_handle::{Config, DType, Element, Isa, Result};
use polyop_ops::{
    Context, Operator,
    reduction::{ReduceAxes, Reducer, ReductionSpaces, reduce_axes},
};

use super::{
    block::{Block, Partials},
    totals::Totals,
};
use crate::{
    any_tensor::AnyTensor,
    blocking::{balanced_size, blocks_of, nth_block},
    machine,
    matrix::TensorRows,
    scratch::Scratch,
    simd::{self, Lane, LaneKernel, MAX_LANES, Store, Vector, cast},
    span::{SharedMut, Span, SpanMut},
    threads::{PLANNED_THREADS, Team},
};

/// The longest row of a horizontal block, the most rows, and the most elements. A lane then adds at most 128 terms in f32.
const HORIZONTAL_LEN: usize = 4096;
const HORIZONTAL_ROWS: usize = 256;
const HORIZONTAL_ELEMENTS: usize = 8 << 10;

/// The most columns and rows of a vertical block, which fits L2.
const VERTICAL_LEN: usize = 1024;
const VERTICAL_ROWS: usize = 64;

/// Vectors along a shorter dimension would be mostly empty. If the other one is long, they are gathered along that instead.
const MIN_INNER_LEN: usize = 6;
const MIN_GATHERED_LEN: usize = 64;

/// The elements that are worth a task.
const TASK_ELEMENTS: usize = 32 << 10;

/// A split has at least this many elements of each result, so that merging the splits costs little.
const MIN_SPLIT_COUNT: usize = 256;

pub(super) struct Reduction {
    isa: Isa,
    /// The dtype of the lanes.
    lanes: DType,
    spaces: ReductionSpaces,
    is_horizontal: bool,
    /// The most results of a block, and the most elements of each.
    block_results: usize,
    block_count: usize,
    task_results: usize,
    /// The elements of a result that one split has.
    split_count: usize,
}

impl Reduction {
    fn splits(&self) -> usize {
        self.spaces.reduced.items().div_ceil(self.split_count)
    }
}

impl Operator<ReduceAxes> for Reduction {
    fn make(problem: &mut reduce_axes::Problem, config: &Config) -> Result<Self> {
        let (dtype, spaces) = (problem.input.dtype(), ReductionSpaces::of(problem));
        // f32 holds every byte exactly, and has the widest vectors.
        let fits_f32 =
            dtype.size_in_bytes() == 1 && !matches!(problem.reducer, Reducer::Sum | Reducer::Product);
        let lanes = if dtype.is_float() {
            dtype.accumulator()
        } else if fits_f32 {
            DType::F32
        } else {
            DType::I64
        };
        let (kept, reduced) = (spaces.kept.inner(), spaces.reduced.inner());
        let distance = |size: usize, stride: isize| {
            if size == 1 || stride == 0 { usize::MAX } else { stride.unsigned_abs() }
        };
        let is_horizontal = match (kept.size, reduced.size) {
            (1, _) => true,
            (..MIN_INNER_LEN, MIN_GATHERED_LEN..) => true,
            (MIN_GATHERED_LEN.., ..MIN_INNER_LEN) => false,
            _ => distance(reduced.size, reduced.strides[0]) < distance(kept.size, kept.strides[0]),
        };
        let (block_results, block_count) = match is_horizontal {
            true => {
                let len = balanced_size(reduced.size, HORIZONTAL_LEN, 4 * MAX_LANES).min(reduced.size);
                ((HORIZONTAL_ELEMENTS / len).min(HORIZONTAL_ROWS), len)
            }
            false => (balanced_size(kept.size, VERTICAL_LEN, MAX_LANES), VERTICAL_ROWS),
        };
        let (results, count) = (spaces.kept.items(), spaces.reduced.items());
        let task_results = (TASK_ELEMENTS / count).max(1).next_multiple_of(block_results.min(kept.size));
        let splits = (PLANNED_THREADS / results.div_ceil(task_results))
            .min(count / MIN_SPLIT_COUNT)
            .min(results.min(task_results) * count / TASK_ELEMENTS);
        let split_count = count.div_ceil(splits.max(1)).next_multiple_of(block_count);
        Ok(Self {
            isa: machine::isa(config)?,
            lanes,
            spaces,
            is_horizontal,
            block_results,
            block_count,
            task_results,
            split_count,
        })
    }

    fn workspace_size_in_bytes(&self) -> usize {
        if self.splits() > 1 { 2 * size_of::<f64>() * self.splits() * self.spaces.kept.items() } else { 0 }
    }

    fn call(&self, operands: reduce_axes::Operands<'_>, context: Context<'_>) -> Result<()> {
        let reduce_axes::Operands { input, reducer, divisor, out, second, .. } = operands;
        let (input, out, second) =
            (AnyTensor::of(input), AnyTensor::of_mut(out), second.map(AnyTensor::of_mut));
        simd::dispatch_lanes(
            self.isa,
            self.lanes,
            (ReduceCall { plan: self, reducer, divisor, input, out, second }, context),
        )
    }
}

struct ReduceCall<'a> {
    plan: &'a Reduction,
    reducer: Reducer,
    divisor: f64,
    input: AnyTensor<'a>,
    out: AnyTensor<'a>,
    second: Option<AnyTensor<'a>>,
}

impl LaneKernel for (ReduceCall<'_>, Context<'_>) {
    type Output = Result<()>;

    fn run<V: Vector>(self) -> Result<()> {
        if const { V::Scalar::IS_FLOAT } {
            self.0.run::<V, f64>(self.1)
        } else {
            self.0.run::<V, i64>(self.1)
        }
    }
}

impl ReduceCall<'_> {
    fn run<V: Vector, W: Lane>(&self, mut context: Context<'_>) -> Result<()> {
        let plan = self.plan;
        let (results, count, splits) = (plan.spaces.kept.items(), plan.spaces.reduced.items(), plan.splits());
        let (ranges, split_of) =
            (results.div_ceil(plan.task_results), |split| nth_block(count, plan.split_count, split));
        let team = Team::of(context.stream, ranges * splits)?;
        let bytes = context.workspace.as_mut_bytes()?;
        if splits == 1 {
            team.for_each(ranges, &|range| {
                self.reduce::<V, W>(
                    nth_block(results, plan.task_results, range),
                    0..count,
                    &mut |first, totals| self.write::<V, W>(first, totals),
                );
            });
            return Ok(());
        }

        let (values, extras) = bytes.split_at_mut(bytes.len() / 2);
        let mut all =
            Totals::<W> { value: bytemuck::cast_slice_mut(values), extra: bytemuck::cast_slice_mut(extras) };
        let (values, extras) = (SharedMut::new(all.value), SharedMut::new(all.extra));
        team.for_each(ranges * splits, &|task| {
            let (split, range) = (task / ranges, nth_block(results, plan.task_results, task % ranges));
            self.reduce::<V, W>(range, split_of(split), &mut |first, totals| {
                let (first, len) = (split * results + first, totals.value.len());
                // SAFETY: each task has results of its own in each split.
                let (values, extras) = unsafe { (values.claim(), extras.claim()) };
                values.slice(first, len).copy_from(Span::new(totals.value));
                extras.slice(first, len).copy_from(Span::new(totals.extra));
            });
        });
        let ((value, later_values), (extra, later_extras)) =
            (all.value.split_at_mut(results), all.extra.split_at_mut(results));
        let mut later = Totals { value: later_values, extra: later_extras };
        all = Totals { value, extra };
        for split in 1..splits {
            all.merge(
                self.reducer,
                &later.part((split - 1) * results, results),
                [split_of(split).start, split_of(split).len()],
            );
        }
        blocks_of(0..results, plan.block_results)
            .for_each(|part| self.write::<V, W>(part.start, &all.part(part.start, part.len())));
        Ok(())
    }

    /// Reduces these `elements` of these `results`, and gives `done` the number of each group's first result, with its totals.
    fn reduce<V: Vector, W: Lane>(
        &self,
        results: Range<usize>,
        elements: Range<usize>,
        done: &mut dyn FnMut(usize, &Totals<'_, W>),
    ) {
        let Reduction { ref spaces, block_results, block_count, is_horizontal, .. } = *self.plan;
        let ([kept_stride, ..], [reduced_stride]) =
            (spaces.kept.inner().strides, spaces.reduced.inner().strides);
        let (pitch, stride) =
            if is_horizontal { (kept_stride, reduced_stride) } else { (reduced_stride, kept_stride) };
        let is_in_place = stride == 1 && self.input.dtype == V::Scalar::DTYPE;

        let padded = block_results.next_multiple_of(MAX_LANES);
        let mut scratch = [(); 4].map(|()| Scratch::take());
        let [blocks, partials, values, extras] = &mut scratch;
        let [converted, spare] = blocks.spans([
            if is_in_place { 0 } else { block_results * block_count },
            if is_horizontal { padded * V::LANES } else { 0 },
        ]);
        let [value, extra, residual] = partials.arrays(padded);
        let mut partials = Partials { value, extra, residual };
        let ([value, next_value], [extra, next_extra]) = (values.arrays(padded), extras.arrays(padded));
        let (mut totals, mut next) =
            (Totals { value, extra }, Totals { value: next_value, extra: next_extra });

        spaces.kept.for_each_run(results, |run_start, [run_offset, ..], run_len| {
            for group in blocks_of(0..run_len, block_results) {
                let (mut totals, mut next) = (totals.part(0, group.len()), next.part(0, group.len()));
                spaces.reduced.for_each_run(elements.clone(), |first_element, [offset], len| {
                    for part in blocks_of(0..len, block_count) {
                        let offset = run_offset
                            + group.start as isize * kept_stride
                            + offset
                            + part.start as isize * reduced_stride;
                        let (rows, len) =
                            if is_horizontal { (group.len(), part.len()) } else { (part.len(), group.len()) };
                        let matrix = if is_in_place {
                            TensorRows {
                                tensor: self.input.span(),
                                first: self.input.index(offset),
                                stride: pitch,
                                len,
                            }
                        } else {
                            // Rows that follow each other evenly are one run.
                            let (runs, run_len) =
                                if pitch == stride * len as isize { (1, rows * len) } else { (rows, len) };
                            (0..runs).for_each(|row| {
                                self.input.load::<V>(
                                    offset + row as isize * pitch,
                                    stride,
                                    converted.slice(row * run_len, run_len),
                                )
                            });
                            TensorRows { tensor: *converted, first: 0, stride: len as isize, len }
                        };
                        Block { matrix, rows, is_horizontal, spare }.reduce::<V>(self.reducer, &mut partials);
                        let first = first_element + part.start;
                        if first == elements.start {
                            totals.set(self.reducer, &partials, first, part.len());
                        } else {
                            next.set(self.reducer, &partials, first, part.len());
                            totals.merge(self.reducer, &next, [first - elements.start, part.len()]);
                        }
                    }
                });
                done(run_start + group.start, &totals);
            }
        });
    }

    /// Writes the results from number `first` on.
    fn write<V: Vector, W: Lane>(&self, first: usize, totals: &Totals<'_, W>) {
        let (kept, mut scratch) = (&self.plan.spaces.kept, Scratch::take());
        let [results, means] = scratch.arrays::<V::Scalar, 2>(totals.value.len());
        totals.finish(self.reducer, self.divisor, results);
        // SAFETY: each task has results of its own.
        let (out, second) = unsafe { (self.out.claim(), self.second.map(|second| second.claim())) };
        let [_, out_stride, second_stride] = kept.inner().strides;
        kept.for_each_run(first..first + results.len(), |item, [_, out_offset, second_offset], len| {
            let run = item - first..item - first + len;
            out.store::<V>(out_offset, out_stride, Span::new(&results[run.clone()]), Store::Cached);
            match second {
                Some(indices) if self.reducer.finds_index() => {
                    let (to, mut at) = (indices.span_mut(), indices.index(second_offset));
                    for &index in &totals.extra[run] {
                        to.set(at, index as i64);
                        at = at.wrapping_add_signed(second_stride);
                    }
                }
                Some(second) => {
                    SpanMut::new(&mut means[..len])
                        .update_from(Span::new(&totals.value[run]), |_, mean| cast(mean));
                    second.store::<V>(second_offset, second_stride, Span::new(&means[..len]), Store::Cached);
                }
                None => {}
            }
        });
    }
}
