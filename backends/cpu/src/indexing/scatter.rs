//! A scatter along one axis. Each element of the target belongs to one task, which goes through the axis in order, so there are no
//! atomics and the result is the same on any number of threads.
//!
//! | indices | a task has |
//! |---|---|
//! | one for each whole row | the target's rows whose index it has modulo the number of tasks |
//! | otherwise | some of the lines along the axis |

use std::ops::Range;

use polyop_handle::{Config, DType, Element, Result, f16};
use polyop_ops::{
    Context, Operator, Space,
    indexing::{ScatterAlong, scatter_along},
    kinds::State,
};

use super::{
    bounds::{Bounds, TASK_ELEMENTS},
    delay::{DelayLine, prefetch_row},
};
use crate::{any_tensor::AnyTensor, blocking::nth_block, simd::cast, threads::Team};

/// The shortest row that is moved as a whole, and the fewest lines of a task where neighbouring lines share cache lines.
const MIN_ROW: usize = 16;

pub(super) struct Scatter {
    lines: Space<3>,
    /// The length of a line, and its stride in the target, the index and the source.
    length: usize,
    axis_strides: [isize; 3],
    bounds: Bounds,
}

/// What a task writes: of these lines, the elements whose index is `part` modulo `parts`.
struct Share {
    lines: Range<usize>,
    part: usize,
    parts: usize,
}

impl Operator<ScatterAlong> for Scatter {
    fn make(problem: &mut scatter_along::Problem, _: &Config) -> Result<Self> {
        let (own, dim) = (problem.target.dtype(), problem.dim as usize);
        let sums = if own.is_float() { own.accumulator() } else { DType::I64 };
        if problem.accumulate && sums != own {
            [&mut problem.target, &mut problem.source]
                .into_iter()
                .for_each(|tensor| tensor.require_dtype(sums));
        }
        Ok(Self {
            lines: ScatterAlong::lines(problem),
            length: problem.source.shape()[dim],
            axis_strides: [problem.target, problem.index, problem.source]
                .map(|tensor| tensor.as_required().strides()[dim]),
            bounds: Bounds::new(&problem.index, problem.target.shape()[dim]),
        })
    }

    fn call(&self, operands: scatter_along::Operands<'_>, context: Context<'_>) -> Result<()> {
        let scatter_along::Operands {
            target: State::Updated(target), index, source, accumulate, alpha, ..
        } = operands
        else {
            unreachable!("the target is written")
        };
        let tensors = [AnyTensor::of_mut(target), AnyTensor::of(index), AnyTensor::of(source)];
        self.bounds.check(tensors[1], context.stream)?;
        let run = |share| match (accumulate, tensors[0].dtype, tensors[0].dtype.size_in_bytes()) {
            (true, DType::F32, _) => {
                self.run(tensors, share, |sum: f32, value| sum + cast::<f64, f32>(alpha) * value)
            }
            (true, DType::F64, _) => self.run(tensors, share, |sum: f64, value| sum + alpha * value),
            (true, ..) => {
                self.run(tensors, share, |sum: i64, value| sum.wrapping_add(value.wrapping_mul(alpha as i64)))
            }
            (.., 1) => self.run(tensors, share, |_, value: u8| value),
            (.., 2) => self.run(tensors, share, |_, value: f16| value),
            (.., 4) => self.run(tensors, share, |_, value: i32| value),
            _ => self.run(tensors, share, |_, value: i64| value),
        };
        let lines = self.lines.items();
        let team = Team::of(context.stream, lines.saturating_mul(self.length) / TASK_ELEMENTS)?;
        if self.moves_rows() {
            team.for_each(team.size(), &|part| run(Share { lines: 0..lines, part, parts: team.size() }));
        } else {
            let task_lines =
                (TASK_ELEMENTS / self.length).max(if self.is_axis_innermost() { 1 } else { MIN_ROW });
            team.for_each(lines.div_ceil(task_lines), &|task| {
                run(Share { lines: nth_block(lines, task_lines, task), part: 0, parts: 1 })
            });
        }
        Ok(())
    }
}

impl Scatter {
    fn moves_rows(&self) -> bool {
        self.lines.inner().strides == [1, 0, 1] && self.lines.inner().size >= MIN_ROW
    }

    fn is_axis_innermost(&self) -> bool {
        self.lines.inner().size == 1
            || self.axis_strides[0].unsigned_abs() < self.lines.inner().strides[0].unsigned_abs()
    }

    fn run<T: Element>(
        &self,
        [target, index, source]: [AnyTensor<'_>; 3],
        share: Share,
        update: impl Fn(T, T) -> T,
    ) {
        // SAFETY: no two shares have an element of the target in common.
        let (to, indices, from) =
            (unsafe { target.claim() }.span_mut::<T>(), index.span::<i64>(), source.span::<T>());
        let ([target_step, index_step, source_step], line_strides) =
            (self.axis_strides, self.lines.inner().strides);
        let (moves_rows, is_axis_innermost) = (self.moves_rows(), self.is_axis_innermost());
        self.lines.for_each_run(share.lines, |_, first, len| {
            // The index of element `j` of a line in this run, and its places in the target and in the source.
            let locate = |line: usize, j: usize| {
                let [in_target, in_index, in_source] =
                    std::array::from_fn(|tensor| first[tensor] + line as isize * line_strides[tensor]);
                let along_axis = indices.get(index.index(in_index + j as isize * index_step));
                (
                    along_axis as usize,
                    target.index(in_target + along_axis as isize * target_step),
                    source.index(in_source + j as isize * source_step),
                )
            };
            let write = |(_, place, origin)| to.set(place, update(to.get(place), from.get(origin)));
            if moves_rows {
                let move_row =
                    |(place, origin)| to.slice(place, len).update_from(from.slice(origin, len), &update);
                let (rows, mut waiting) = ((0..self.length).map(|j| locate(0, j)), DelayLine::new());
                for (_, place, origin) in rows.filter(|(row, ..)| row % share.parts == share.part) {
                    prefetch_row(*to, place, len);
                    prefetch_row(from, origin, len);
                    waiting.push((place, origin)).into_iter().for_each(move_row);
                }
                waiting.rest().for_each(move_row);
            } else if self.axis_strides == [1; 3] {
                for line in 0..len {
                    let [in_target, in_index, in_source] =
                        std::array::from_fn(|tensor| first[tensor] + line as isize * line_strides[tensor]);
                    let (indices, from) = (
                        indices.slice(index.index(in_index), self.length),
                        from.slice(source.index(in_source), self.length),
                    );
                    let start = target.index(in_target);
                    for j in 0..from.len() {
                        let place = start.wrapping_add(indices.get(j) as usize);
                        to.set(place, update(to.get(place), from.get(j)));
                    }
                }
            } else if is_axis_innermost {
                (0..len).for_each(|line| (0..self.length).for_each(|j| write(locate(line, j))));
            } else {
                (0..self.length).for_each(|j| (0..len).for_each(|line| write(locate(line, j))));
            }
        });
    }
}
