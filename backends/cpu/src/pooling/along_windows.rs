//! Forward pooling of one channel with vectors along each window: for wide windows, global pooling among them.

use polyop_handle::Element;

use super::{
    plan::{Plan, Tile},
    reduction::Reduction,
};
use crate::{
    simd::{At, Lane, MAX_LANES, Vector},
    span::{Span, SpanMut},
};

/// Sums start afresh after this many vectors, which keeps a long one accurate.
const BLOCK: usize = 256;

#[inline(always)]
pub(super) fn pool<V: Vector, T: Element, R: Reduction>(
    plan: &Plan,
    tile: &Tile,
    input: Span<'_, T>,
    out: SpanMut<'_, T>,
) {
    let identity = V::splat(R::identity());
    for row in plan.output_rows(tile.rows.clone()) {
        for first in tile.columns.clone().step_by(V::LANES) {
            // A vector of partial results for each of a vector of windows.
            let (mut partial, mut counts) = ([identity; MAX_LANES], [V::Scalar::of(1); MAX_LANES]);
            for (lane, x) in (first..tile.columns.end).take(V::LANES).enumerate() {
                let window = plan.width().window(x);
                let (rows, mut folded) = (row.vertical(plan, window.first), identity);
                rows.for_each(
                    #[inline(always)]
                    |offset| {
                        folded = R::combine(
                            folded,
                            fold_span::<V, T, R>(input.slice(rows.first + offset, window.taps)),
                        );
                    },
                );
                (partial[lane], counts[lane]) = (folded, Lane::of(plan.geometry.count(&window)));
            }
            // Each round halves the vectors, and the lanes that each window has in them.
            for round in 1..=V::LANES.ilog2() {
                for pair in 0..V::LANES >> round {
                    let [even, odd] = partial[2 * pair].deinterleave(partial[2 * pair + 1]);
                    partial[pair] = R::combine(even, odd);
                }
            }
            let divisor = V::load(Span::new(&counts), 0) * V::splat(row.divisor(plan));
            (if R::AVERAGES { partial[0] / divisor } else { partial[0] })
                .store(out, At::until(first, tile.columns.end).plus(row.output));
        }
    }
}

/// Folds all of `span` into the lanes of one vector.
#[inline(always)]
fn fold_span<V: Vector, T: Element, R: Reduction>(span: Span<'_, T>) -> V {
    let (len, identity) = (span.len(), V::splat(R::identity()));
    if len < V::LANES {
        return V::load(span, At::until(0, len)).first_or(len, identity);
    }
    // The last vector, without the lanes that the loops below take.
    let (mut index, whole) = (0, (len - 1) / V::LANES * V::LANES);
    let mut total = identity.first_or(whole + V::LANES - len, V::load(span, len - V::LANES));
    while whole - index >= 16 * V::LANES {
        let (block, mut lanes) = (span.slice(index, (whole - index).min(BLOCK * V::LANES)), [identity; 4]);
        for four in 0..block.len() / (4 * V::LANES) {
            for (n, lanes) in lanes.iter_mut().enumerate() {
                *lanes = R::combine(*lanes, V::load(block, (4 * four + n) * V::LANES));
            }
            index += 4 * V::LANES;
        }
        total = R::combine(total, R::combine(R::combine(lanes[0], lanes[1]), R::combine(lanes[2], lanes[3])));
    }
    while index < whole {
        total = R::combine(total, V::load(span, index));
        index += V::LANES;
    }
    total
}
