//! Forward pooling of one channel with vectors along each window: for wide windows, global pooling among them.

use polyop_handle::Element;

use super::{
    plan::{Plan, Tile},
    reduction::Reduction,
};
use crate::{
    simd::{At, Lane, MAX_LANES, Taps, Vector, fold_taps},
    span::{Span, SpanMut},
};

/// Sums start afresh after this many vectors, which keeps a long one accurate.
const BLOCK: usize = 256;

/// Windows of one size are folded side by side, which hides the latency of each and draws more from memory.
const SIDE_BY_SIDE: usize = 4;

#[inline(always)]
pub(super) fn pool<V: Vector, T: Element, R: Reduction>(
    plan: &Plan,
    tile: &Tile,
    input: Span<'_, T>,
    out: SpanMut<'_, T>,
) {
    let (width, identity, end) = (*plan.width(), V::splat(R::identity()), tile.columns.end);
    let uniform = !width.adaptive && width.begin == 0 && width.window(width.output - 1).taps == width.kernel;
    plan.output_rows(
        tile.rows.clone(),
        #[inline(always)]
        |row, divisor: V::Scalar| {
            let rows = row.vertical(0);
            for first in tile.columns.clone().step_by(V::LANES) {
                // A vector of partial results for each of a vector of windows.
                let (mut partial, mut counts) = (
                    [identity; MAX_LANES],
                    [V::Scalar::of(plan.geometry.count(&width.window(first))); MAX_LANES],
                );
                if uniform && end - first >= V::LANES {
                    rows.for_each(
                        #[inline(always)]
                        |offset| {
                            for (group, partial) in
                                partial[..V::LANES].as_chunks_mut::<SIDE_BY_SIDE>().0.iter_mut().enumerate()
                            {
                                let start =
                                    rows.first + offset + (first + group * SIDE_BY_SIDE) * width.stride;
                                fold_windows::<V, T, R, SIDE_BY_SIDE>(
                                    input,
                                    start,
                                    width.stride,
                                    width.kernel,
                                    partial,
                                );
                            }
                        },
                    );
                } else {
                    for (lane, x) in (first..end).take(V::LANES).enumerate() {
                        let (window, partial) = (width.window(x), std::array::from_mut(&mut partial[lane]));
                        rows.for_each(
                            #[inline(always)]
                            |offset| {
                                fold_windows::<V, T, R, 1>(
                                    input,
                                    rows.first + offset + window.first,
                                    0,
                                    window.taps,
                                    partial,
                                )
                            },
                        );
                        counts[lane] = Lane::of(plan.geometry.count(&window));
                    }
                }
                // Each round halves the vectors, and the lanes that each window has in them.
                for round in 1..=V::LANES.ilog2() {
                    for pair in 0..V::LANES >> round {
                        let [even, odd] = partial[2 * pair].deinterleave(partial[2 * pair + 1]);
                        partial[pair] = R::combine(even, odd);
                    }
                }
                let divisor = V::load(Span::new(&counts), 0) * V::splat(divisor);
                (if R::AVERAGES { partial[0] / divisor } else { partial[0] })
                    .store(out, At::until(first, end).plus(row.output));
            }
        },
    );
}

/// Folds `N` stretches of `len` elements, `stride` apart, each into the lanes of its vector of `totals`.
#[inline(always)]
fn fold_windows<V: Vector, T: Element, R: Reduction, const N: usize>(
    input: Span<'_, T>,
    first: usize,
    stride: usize,
    len: usize,
    totals: &mut [V; N],
) {
    let (identity, places) = (V::splat(R::identity()), std::array::from_fn(|n| n * stride));
    let whole = (len - 1) / V::LANES;
    for (total, place) in totals.iter_mut().zip(places) {
        // The last vector, without the lanes that the loop below takes.
        let last = match len.checked_sub(V::LANES) {
            Some(last) => identity.first_or(whole * V::LANES - last, V::load(input, first + place + last)),
            None => V::load(input, At::until(0, len).plus(first + place)).first_or(len, identity),
        };
        *total = R::combine(*total, last);
    }
    for block in (0..whole).step_by(BLOCK) {
        let taps = Taps::line(first + block * V::LANES, BLOCK.min(whole - block), V::LANES);
        for (total, folded) in totals.iter_mut().zip(fold_taps::<V, T, N>(input, &taps, places, R::combine)) {
            *total = R::combine(*total, folded);
        }
    }
}
