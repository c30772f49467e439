//! The gradient of an average whose windows tile the input: each value is scaled and repeated over its window.

use polyop_handle::Element;

use super::plan::{Plan, Tile};
use crate::{
    simd::{At, Lane, Store, Vector, cast, fence, fill},
    span::{Span, SpanMut},
};

/// `tile` is of the output, and stands for the input under its windows.
#[inline(always)]
pub(super) fn repeat<V: Vector, T: Element>(
    plan: &Plan,
    tile: &Tile,
    store: Store,
    dy: Span<'_, T>,
    grad_input: SpanMut<'_, T>,
) {
    let (kernel, channels, columns) = (plan.width().kernel, plan.channels, tile.columns.len());
    let count = Lane::of(plan.geometry.count(&plan.width().window(0)));
    plan.output_rows(
        tile.rows.clone(),
        #[inline(always)]
        |row, divisor: V::Scalar| {
            let (weight, rows) = (
                V::Scalar::of(1).div(divisor.mul(count)),
                row.vertical(tile.columns.start * kernel * channels),
            );
            let dy = dy.slice(row.output + tile.columns.start * channels, columns * channels);
            rows.for_each(
                #[inline(always)]
                |offset| {
                    let out = grad_input.slice(rows.first + offset, columns * kernel * channels);
                    if channels > 1 {
                        for x in 0..columns {
                            let (first, len) = (tile.channels.start, tile.channels.len());
                            let dy = dy.slice(x * channels + first, len);
                            for pixel in x * kernel..(x + 1) * kernel {
                                fill(
                                    out.slice(pixel * channels + first, len),
                                    store,
                                    #[inline(always)]
                                    |at| V::load(dy, at) * V::splat(weight),
                                );
                            }
                        }
                    } else if kernel == 2 && columns >= V::LANES {
                        for at in At::covering::<V>(columns) {
                            let share = V::load(dy, at.index) * V::splat(weight);
                            let [low, high] = share.interleave(share);
                            low.store(out, 2 * at.index);
                            high.store(out, 2 * at.index + V::LANES);
                        }
                    } else {
                        for x in 0..columns {
                            // Lanes beyond a window are overwritten by the next ones.
                            let share = V::splat(cast::<T, V::Scalar>(dy.get(x)).mul(weight));
                            for index in (x * kernel..(x + 1) * kernel).step_by(V::LANES) {
                                share.store(out, At::until(index, out.len()));
                            }
                        }
                    }
                },
            );
        },
    );
    fence(store);
}
