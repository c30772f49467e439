//! Prefix sums, accumulated in f64 or i64. Lines are independent, and each is summed in order.
//!
//! Along the innermost dimension, four elements are added among themselves first, so that the running sum waits for only one
//! addition in four. Along any other, a row of running sums moves down the axis.

use polyop_handle::{Config, DType, Isa, Result};
use polyop_ops::{
    AxisSplit, Context, Operator,
    reduction::{ScanAlong, scan_along},
};

use crate::{
    blocking::nth_block,
    partition::{Target, input_or_out, input_slice},
    simd::{Lane, Store, cast},
    span::{Span, SpanMut},
};

/// The running sums that move down an outer axis together.
const COLUMNS: usize = 512;

/// With fewer columns than this, each is summed by itself.
const FEW_COLUMNS: usize = 4;

pub(super) struct Scan(AxisSplit);

impl Operator<ScanAlong> for Scan {
    fn make(problem: &mut scan_along::Problem, _: &Config) -> Result<Self> {
        let split = ScanAlong::arrange(problem);
        let dtype = problem.input.dtype().accumulator();
        [&mut problem.input, &mut problem.out].into_iter().for_each(|tensor| tensor.require_dtype(dtype));
        Ok(Self(split))
    }

    fn call(&self, operands: scan_along::Operands<'_>, context: Context<'_>) -> Result<()> {
        match operands.out.dtype() {
            DType::F32 => self.run::<f32, f64>(operands, context),
            DType::F64 => self.run::<f64, f64>(operands, context),
            _ => self.run::<i64, i64>(operands, context),
        }
    }
}

impl Scan {
    fn run<T: Lane, W: Lane>(
        &self,
        mut operands: scan_along::Operands<'_>,
        context: Context<'_>,
    ) -> Result<()> {
        let (AxisSplit { outer, length, inner }, input) = (self.0, input_slice::<T>(&operands.input)?);
        let (target, strips) =
            (Target { isa: Isa::Fallback, dtype: T::DTYPE, store: Store::Cached }, inner.div_ceil(COLUMNS));
        target.for_each(
            context.stream,
            outer * strips,
            length * inner.min(COLUMNS),
            operands.out.as_mut_slice()?,
            |items, out| {
                let (input, mut sums) = (input_or_out(input, out), [W::of(0); COLUMNS]);
                if inner < FEW_COLUMNS {
                    let (first, len) = (items.start * length * inner, items.len() * length * inner);
                    if inner > 1 || length < FEW_COLUMNS {
                        return scan_small_blocks::<T, W>(
                            input.slice(first, len),
                            out.slice(first, len),
                            length,
                            inner,
                        );
                    }
                    return (first..first + len)
                        .step_by(length)
                        .for_each(|at| scan_line::<T, W>(input.slice(at, length), out.slice(at, length)));
                }
                for item in items {
                    let (first, columns) =
                        (item / strips * length * inner, nth_block(inner, COLUMNS, item % strips));
                    let sums = SpanMut::new(&mut sums[..columns.len()]);
                    sums.fill(W::of(0));
                    for row in (0..length).map(|index| first + index * inner + columns.start) {
                        sums.update_from(input.slice(row, columns.len()), |sum, element| {
                            sum.add(cast(element))
                        });
                        out.slice(row, columns.len()).update_from(*sums, |_, sum| cast(sum));
                    }
                }
            },
        )
    }
}

fn scan_line<T: Lane, W: Lane>(input: Span<'_, T>, out: SpanMut<'_, T>) {
    let (mut sum, whole) = (W::of(0), out.len() / 4 * 4);
    for first in (0..whole).step_by(4) {
        let (input, out) = (input.slice(first, 4), out.slice(first, 4));
        let [a, b, c, d]: [W; 4] = std::array::from_fn(|at| cast(input.get(at)));
        let sums = [a, a.add(b), a.add(b).add(c), a.add(b).add(c.add(d))].map(|prefix| sum.add(prefix));
        (0..4).for_each(|at| out.set(at, cast(sums[at])));
        sum = sums[3];
    }
    for at in whole..out.len() {
        sum = sum.add(cast(input.get(at)));
        out.set(at, cast(sum));
    }
}

/// Scans neighbouring blocks of `length × inner`, one column at a time.
fn scan_small_blocks<T: Lane, W: Lane>(input: Span<'_, T>, out: SpanMut<'_, T>, length: usize, inner: usize) {
    for column in 0..inner {
        let (mut sum, mut left) = (W::of(0), length);
        for at in (column..out.len()).step_by(inner) {
            sum = sum.add(cast(input.get(at)));
            out.set(at, cast(sum));
            (sum, left) = if left == 1 { (W::of(0), length) } else { (sum, left - 1) };
        }
    }
}
