//! A reduction over any axes. A team of threads reduces one split of one result's elements. If there are several splits, their
//! partial results go to the workspace, and a second launch of the same kernel merges them.

use polyop_handle::{Config, DType, Result};
use polyop_ops::{
    Context, Number, Operator,
    reduction::{ReduceAxes, Reducer, ReductionSpaces},
};

use crate::{
    Gpu, Kernel, Launch, Machine, Variant, kernel,
    kernel::Divisor,
    launch::LAUNCH_HEAP_BYTES,
    parameters,
    patterns::{
        Teams,
        dims::Dims,
        numbers::{Halves, NUMBERS, widened},
        per_element::single_lanes,
        workspace::Array,
    },
};

/// The fewest elements for which a thread is added to a team, and for which a split is added to fill the device.
const MIN_THREAD_ELEMENTS: usize = 4;
const MIN_SPLIT_THREAD_ELEMENTS: usize = 16;

/// The most elements that one thread adds up one after the other, which bounds the rounding error.
const MAX_THREAD_ELEMENTS: usize = 256;

/// The threads of a warp, whose loads should be adjacent.
const WARP: usize = 32;

/// The i64 words that hold a partial result.
const PARTIAL_WORDS: usize = 4;

parameters! {
    /// `dims` has the `results`, with their offsets in the input and in both outputs, and `reduced` the elements of each. Of those
    /// `count` elements, or in the second launch partial results, each of the `splits` has `per_split`. With several lanes, all
    /// of these count vectors.
    struct ReduceParams {
        teams: Teams,
        dims: Dims,
        reduced: Dims,
        divisor: Halves,
        reducer: Reducer,
        results: Divisor,
        count: usize,
        splits: usize,
        per_split: usize,
    }
}

kernel! {
    /// It reads `partials` if there is no input, and writes them if there is no `out`.
    mod reduce_axes in reduction {
        params: ReduceParams,
        tensors {
            input: Option<In<Vectors>>,
            partials: Option<Out<Indices>>,
            out: Option<Out<Reals>>,
            mean: Option<Out<Reals>>,
            indices: Option<Out<Indices>>,
        }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    machine
        .single_lanes(&NUMBERS)
        .chain(machine.float_vectors())
        .map(|vectorization| reduce_axes::Kernel { vectorization }.variant())
        .collect()
}

pub(super) struct Plan<G: Gpu> {
    first: Launch<G, reduce_axes::Kernel>,
    merge: Option<(Launch<G, reduce_axes::Kernel>, Array)>,
    workspace: usize,
}

impl<G: Gpu> Operator<ReduceAxes> for Plan<G> {
    fn make(problem: &mut polyop_ops::reduction::reduce_axes::Problem, _: &Config) -> Result<Self> {
        let (dtype, reducer) = (widened(problem.input.dtype()), problem.reducer);
        let mean = problem
            .second
            .as_mut()
            .filter(|_| !reducer.finds_index())
            .map(|mean| (mean, dtype.accumulator()));
        let tensors =
            [(&mut problem.input, dtype), (&mut problem.out, dtype.accumulator())].into_iter().chain(mean);
        tensors
            .filter(|(tensor, dtype)| tensor.dtype() != *dtype)
            .for_each(|(tensor, dtype)| tensor.require_dtype(dtype));
        let (input, ReductionSpaces { kept, mut reduced }) = (&problem.input, ReductionSpaces::of(problem));
        let tensors = Vec::from_iter([input, &problem.out].into_iter().chain(&problem.second));
        let (machine, scalar) = single_lanes::<G>(&tensors, dtype, input.len())?;
        let has_vectors = |lanes: usize| {
            let mut outer = kept
                .dims
                .iter()
                .map(|dim| dim.strides[0])
                .chain(reduced.dims[1..].iter().map(|dim| dim.strides[0]));
            let (inner, is_aligned) = (reduced.inner(), outer.all(|stride| stride % lanes as isize == 0));
            !scalar.wide_indices && inner.strides[0] == 1 && inner.size.is_multiple_of(lanes) && is_aligned
        };
        let vectorization = machine.vectors(dtype, 0).find(|it| has_vectors(it.lanes)).unwrap_or(scalar);
        reduced.count_vectors(vectorization.lanes);
        let (results, count) = (kept.items(), reduced.items());

        let are_results_adjacent =
            count == 1 || kept.inner().strides[0].unsigned_abs() < reduced.inner().strides[0].unsigned_abs();
        let teams = Teams::interleaved(
            if are_results_adjacent { kept.inner().size.min(WARP) } else { 1 },
            count.div_ceil(MIN_THREAD_ELEMENTS),
        );
        let filling_splits = machine.resident_blocks.div_ceil(results.div_ceil(teams.per_block()));
        let per_thread = count
            .div_ceil(filling_splits * teams.size())
            .clamp(MIN_SPLIT_THREAD_ELEMENTS, MAX_THREAD_ELEMENTS / vectorization.lanes);
        let (per_split, splits) = (per_thread * teams.size(), count.div_ceil(per_thread * teams.size()));
        let divisor = Halves::new(Number::Float(problem.divisor), dtype);
        let params = ReduceParams {
            teams,
            dims: (&kept).into(),
            reduced: (&reduced).into(),
            divisor,
            reducer,
            results: Divisor(results),
            count,
            splits,
            per_split,
        };
        let launch = |params: ReduceParams| {
            let blocks = (results * params.splits).div_ceil(params.teams.per_block());
            Launch::new(input.device(), reduce_axes::Kernel { vectorization }, blocks, &params)
        };
        let mut plan = Self { first: launch(params)?, merge: None, workspace: 0 };
        if splits > 1 {
            let partials =
                Array::after(&mut plan.workspace, input, DType::I64, results * splits * PARTIAL_WORDS)?;
            plan.merge = Some((
                launch(ReduceParams {
                    teams: Teams::contiguous(splits),
                    count: splits,
                    splits: 1,
                    per_split: splits,
                    ..params
                })?,
                partials,
            ));
        }
        Ok(plan)
    }

    fn workspace_size_in_bytes(&self) -> usize {
        self.workspace
    }

    fn heap_size_in_bytes(&self) -> usize {
        4 * LAUNCH_HEAP_BYTES
    }

    fn call(
        &self,
        operands: polyop_ops::reduction::reduce_axes::Operands<'_>,
        context: Context<'_>,
    ) -> Result<()> {
        let (input, out, second) = (
            Some(operands.input),
            Some(operands.out.view()),
            operands.second.as_ref().map(|second| second.view()),
        );
        let (mean, indices) = if operands.reducer.finds_index() { (None, second) } else { (second, None) };
        let Some((merge, partials)) = &self.merge else {
            return self
                .first
                .run(context.stream, &reduce_axes::Arguments { input, partials: None, out, mean, indices });
        };
        let partials = Some(partials.within(context.workspace.view())?);
        self.first.run(
            context.stream,
            &reduce_axes::Arguments { input, partials, out: None, mean: None, indices: None },
        )?;
        merge.run(context.stream, &reduce_axes::Arguments { input: None, partials, out, mean, indices })
    }
}
