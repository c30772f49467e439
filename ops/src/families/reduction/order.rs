//! Sorting, and the k largest. NaN is the largest value, and among equal values the lowest index comes first.

use polyop_handle::{DType, Layout, Result, ensure};

use super::{Axes, Reducer, cores::compare};
use crate::{
    AxisSplit, Core, Front, Number, Operand, Planner, built_in, operator,
    values::{assign_numbers, numbers},
};

crate::listed!(Sort, Topk);

operator! {
    /// The first values of a stable sort along one axis, as many as the results have room for.
    pub struct SortAlong: Core in sort_along {
        /// Any tensor.
        input: Input,
        /// The axis, counted from the start.
        dim: i64,
        /// Whether the largest comes first.
        descending: bool,
    } -> {
        /// The input's dtype, and its shape but for that axis.
        values: Output,
        /// i64, in the same shape.
        indices: Output,
    }
}

impl SortAlong {
    /// Requires contiguous tensors. Gives the input split at the axis, and how many values of each line are kept.
    pub fn arrange(problem: &mut sort_along::Problem) -> (AxisSplit, usize) {
        [&mut problem.input, &mut problem.values, &mut problem.indices]
            .into_iter()
            .for_each(Operand::require_contiguous);
        let split = AxisSplit::of(&problem.input.to_contiguous(), problem.dim as usize);
        (split, problem.values.len() / (split.outer * split.inner))
    }
}

impl Core for SortAlong {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        problem.values.check_dtype(&[problem.input.dtype()])?;
        problem.indices.check_exactly(DType::I64, problem.values.shape())
    }

    fn reference(_: &Self::Problem, mut operands: Self::Operands<'_>) -> Result<()> {
        let (input, dim) = (numbers(&operands.input)?, operands.dim as usize);
        let [mut values, mut indices] = [(); 2].map(|()| vec![Number::Int(0); operands.values.len()]);
        let [lines, results] = [operands.input.layout(), operands.values.layout()]
            .map(|layout| AxisSplit::of(&layout.to_contiguous(), dim).lines());
        for (line, results) in lines.zip(results) {
            let mut sorted = Vec::from_iter(line.map(|offset| input[offset]).zip(0..));
            sorted
                .sort_by(|&(a, _), &(b, _)| if operands.descending { compare(b, a) } else { compare(a, b) });
            for ((value, index), offset) in sorted.into_iter().zip(results) {
                (values[offset], indices[offset]) = (value, Number::Int(index));
            }
        }
        assign_numbers(&mut operands.values, &values)?;
        assign_numbers(&mut operands.indices, &indices)
    }
}

/// Keeps `k` values, or without one all.
fn lower(
    input: Operand,
    (dim, k): (i64, Option<i64>),
    descending: bool,
    [values, indices]: [&mut Operand; 2],
    planner: &mut Planner<'_>,
) -> Result<()> {
    let (dim, mut shape) = (input.axis("dim", dim)?, input.shape().to_vec());
    if let Some(k) = k {
        let length = shape.get(dim).copied().unwrap_or(1);
        ensure!(
            usize::try_from(k).is_ok_and(|k| k <= length),
            "k",
            "is {k}, but the axis has {length} elements"
        );
        shape.get_mut(dim).into_iter().for_each(|size| *size = k as usize);
    }
    values.expect(input.dtype(), Layout::contiguous(&shape)?)?;
    indices.expect(DType::I64, Layout::contiguous(&shape)?)?;
    if k == Some(1) && descending && input.dtype().is_float() {
        let axes = Axes::one(input, "dim", dim as i64, true)?;
        return planner.reduce_with(Reducer::ArgMax, axes, 1.0, *values, Some(*indices));
    }
    planner.call::<SortAlong>(
        SortAlong::problem(input, dim as i64, descending).values(*values).indices(*indices),
    )
}

built_in! {
    /// PyTorch's `sort.stable`. NaN is the largest value.
    #[example]
    /// let x = View::new(&[2.0_f32, 1.0, 2.0], &[3])?;
    /// assert_eq!(Sort::args(&x).descending(true).run()?.indices.to_vec::<i64>()?, [0, 2, 1]);
    pub struct Sort: Front in sort {
        /// Any tensor.
        input as "self": Input,
        /// It changes nothing, since every sort is stable.
        stable: Option<bool>,
        /// The axis.
        dim: i64 = -1,
        /// Whether the largest comes first.
        descending: bool = false,
    } -> {
        /// The input's shape and dtype.
        values: Output,
        /// i64: where along the axis each value came from.
        indices: Output,
    }
}

impl Front for Sort {
    type Core = SortAlong;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        lower(
            problem.input,
            (problem.dim, None),
            problem.descending,
            [&mut problem.values, &mut problem.indices],
            planner,
        )
    }
}

built_in! {
    /// PyTorch's `topk`: the first `k` values of a stable sort. NaN is the largest value.
    #[example]
    /// let x = View::new(&[1.0_f32, 9.0, 5.0], &[3])?;
    /// assert_eq!(Topk::args(&x, 2).run()?.values.to_vec::<f32>()?, [9.0, 5.0]);
    pub struct Topk: Front in topk {
        /// Any tensor.
        input as "self": Input,
        /// How many values are kept.
        k: i64,
        /// The axis.
        dim: i64 = -1,
        /// Whether they are the largest, and not the smallest.
        largest: bool = true,
        /// It changes nothing, since they are always sorted.
        sorted: bool = true,
    } -> {
        /// The input's dtype, and its shape with `k` along the axis.
        values: Output,
        /// i64: where along the axis each value came from.
        indices: Output,
    }
}

impl Front for Topk {
    type Core = SortAlong;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        lower(
            problem.input,
            (problem.dim, Some(problem.k)),
            problem.largest,
            [&mut problem.values, &mut problem.indices],
            planner,
        )
    }
}
