//! The forward kernel: two passes over a batch of rows that fits the L1.
//!
//! ```text
//! for each range of rows, in parallel
//!     for each batch of up to 32 rows and 4096 elements
//!         if there is a residual: x = input + residual, which is stored and stays in L1
//!         for each row: Σx and Σx²
//!         the mean, the variance and the invstd of all those rows, in vectors of f64
//!         for each row: the affine pass, which prefetches the next batch
//! ```
//!
//! With AVX-512, the affine pass of one batch and the sums of the next are one loop.

use polyop_handle::{DType, Element, Result, Stream, bf16, f16};
use polyop_ops::normalization::Forward;

use super::{
    affine::{Batch, Coefficients},
    statistics::{MAX_BATCH_ROWS, Statistics, sum_rows},
};
use crate::{
    activation::Epilogue,
    normalization::{
        convert::round,
        moments::{Sums, invstd_of, mean_rounding_error},
        plan::Plan,
    },
    partition::{input_or_out, input_slice},
    simd::{Lane, MAX_LANES, Store, Vector, for_each_vector},
    span::{SharedMut, Span, SpanMut},
};

/// The elements of a batch, unless it is one longer row. In f32 they take half the L1.
const BATCH_ELEMENTS: usize = 4096;

/// `sum = input + residual`, rounded to the caller's dtype. The sum may lie where the residual does.
fn add<V: Vector, T: Element>(plan: &Plan, input: Span<'_, T>, residual: Span<'_, T>, sum: SpanMut<'_, T>) {
    V::vectorize(
        #[inline(always)]
        move || {
            for_each_vector::<V>(
                sum.len(),
                #[inline(always)]
                |at| (V::load(input, at) + V::load(residual, at)).store(sum, at),
            )
        },
    );
    let round: fn(f64) -> f64 = match plan.given_dtype {
        _ if plan.given_dtype == plan.dtype => return,
        DType::F16 => |value| f16::from_f64(value).to_f64(),
        _ => |value| bf16::from_f64(value).to_f64(),
    };
    (0..sum.len()).for_each(|at| sum.set(at, T::from_f64(round(sum.get(at).to_f64()))));
}

pub(crate) fn forward<V: Vector, T: Element>(
    plan: &Plan,
    mut operands: Forward<'_>,
    stream: Option<&dyn Stream>,
) -> Result<()> {
    let Forward { eps, activation, invstd: saves_invstd, .. } = operands;
    let len = plan.channels;
    let epilogue = Epilogue::new(activation, plan.store);
    let is_identity = activation.is_identity();
    let input = input_slice::<T>(&operands.input)?;
    let gamma = input_slice::<V::Scalar>(&operands.gamma)?;
    let beta = input_slice::<V::Scalar>(&operands.beta)?;
    let saved_means = SharedMut::<V::Scalar>::of(operands.mean.as_mut())?;
    let saved_variances = SharedMut::<V::Scalar>::of(operands.variance.as_mut())?;
    let (residual, sum) = operands.addition.as_mut().map(|it| (&it.residual, &mut it.sum)).unzip();
    let (residual, sum) = (residual.map(input_slice::<T>).transpose()?.flatten(), SharedMut::<T>::of(sum)?);
    let out = operands.out.as_mut().expect("only batch norm can do without").as_mut_slice::<T>()?;

    plan.target().for_each(stream, plan.images, len, out, |rows, out| {
        let input = input_or_out(input, out);
        let (gamma, beta) = (gamma.map(Span::new), beta.map(Span::new));
        // SAFETY: each row has its own statistics.
        let [saved_means, saved_variances] = [&saved_means, &saved_variances]
            .map(|saved| saved.as_ref().map(|saved| unsafe { saved.claim() }));
        // SAFETY: a task touches only its own rows.
        let sum = sum.as_ref().map(|sum| unsafe { sum.claim() });
        let batch_rows = (BATCH_ELEMENTS / len).clamp(1, MAX_BATCH_ROWS);
        let rows_from = |first: usize| batch_rows.min(rows.end - first);
        let batch_from = |first: usize| input.slice(first * len, rows_from(first) * len);
        let mut sums = [Sums::ZERO; MAX_BATCH_ROWS];
        // Whether the affine pass has summed the batch that comes next.
        let mut is_pipelined = false;

        for first in rows.clone().step_by(batch_rows) {
            let mut x = batch_from(first);
            if let Some(sum) = sum {
                let (start, elements) = (first * len, x.len());
                add::<V, T>(
                    plan,
                    x,
                    input_or_out(residual, sum).slice(start, elements),
                    sum.slice(start, elements),
                );
                x = *sum.slice(start, elements);
            }
            let count = rows_from(first);
            match plan.is_centered {
                _ if is_pipelined => {}
                true => sum_rows::<V, T, true>(x, len, &mut sums[..count]),
                false => sum_rows::<V, T, false>(x, len, &mut sums[..count]),
            }
            let Statistics { means, variances } =
                Statistics::of::<V, T>(x, len, &sums[..count], plan.is_centered);
            let zeros = [V::Scalar::of(0); MAX_BATCH_ROWS];
            let mut coefficients = Coefficients { center: zeros, slope: zeros, shift: zeros };
            V::vectorize(
                #[inline(always)]
                || {
                    let mut invstds = [0.0; MAX_BATCH_ROWS];
                    for row in 0..count.min(MAX_BATCH_ROWS) {
                        invstds[row] = invstd_of(plan, variances[row], eps);
                        coefficients.center[row] = Element::from_f64(means[row]);
                        coefficients.slope[row] = Element::from_f64(invstds[row]);
                        coefficients.shift[row] =
                            Element::from_f64(-mean_rounding_error::<V::Scalar>(means[row], invstds[row]));
                    }
                    let second = if saves_invstd { &invstds } else { &variances };
                    for (saved, values) in [(saved_means, &means), (saved_variances, second)] {
                        round(&values[..count], saved.map(|saved| saved.slice(first, count)));
                    }
                },
            );

            let out = out.slice(first * len, x.len());
            let batch = Batch::<V, T> { x, out, len, rows: count, coefficients: &coefficients };
            // The pipelined loop needs more than AVX2's 16 registers.
            let has_registers = const { V::NATIVE && V::LANES == MAX_LANES };
            is_pipelined = has_registers
                && first + count < rows.end
                && sum.is_none()
                && is_identity
                && plan.store == Store::Cached
                && gamma.is_some()
                && beta.is_some() == plan.is_centered;
            match (gamma, beta) {
                (Some(gamma), Some(beta)) if has_registers && is_pipelined => {
                    batch.write_and_sum_next::<true>(gamma, beta, batch_from(first + count), &mut sums)
                }
                (Some(gamma), None) if has_registers && is_pipelined => {
                    batch.write_and_sum_next::<false>(gamma, gamma, batch_from(first + count), &mut sums)
                }
                (Some(_), Some(_)) if V::NATIVE && is_identity => {
                    batch.write::<true, true>(gamma, beta, epilogue)
                }
                (Some(_), None) if V::NATIVE && is_identity => {
                    batch.write::<true, false>(gamma, beta, epilogue)
                }
                _ => batch.write::<false, false>(gamma, beta, epilogue),
            }
        }
    })
}
