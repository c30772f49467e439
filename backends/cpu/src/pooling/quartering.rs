//! Forward pooling of unpadded 2 × 2 windows over many channels. They do nothing but wait for memory, so whatever is
//! done for each pixel holds up the next loads. Here all of that is done once a row.

use polyop_handle::Element;

use super::{
    plan::{Plan, Tile, is_unpadded},
    reduction::Reduction,
};
use crate::{
    simd::{Lane, Taps, Vector, fold_run},
    span::{Span, SpanMut},
};

/// How far along its rows the input is asked for: the CPU's own prefetcher stops at the end of each page.
const AHEAD_BYTES: usize = 1024;

pub(super) fn suits(plan: &Plan) -> bool {
    plan.taps() == [1, 2, 2] && plan.geometry.axes.iter().all(is_unpadded)
}

#[inline(always)]
pub(super) fn pool<V: Vector, T: Element, R: Reduction>(
    plan: &Plan,
    tile: &Tile,
    input: Span<'_, T>,
    out: SpanMut<'_, T>,
) {
    let (width, channels, len) = (*plan.width(), plan.channels, tile.channels.len());
    let count: V::Scalar = Lane::of(plan.geometry.count(&width.window(0)));
    plan.output_rows(
        tile.rows.clone(),
        #[inline(always)]
        |row, divisor: V::Scalar| {
            let (divisor, taps) = (V::splat(divisor.mul(count)), row.whole(tile.channels.start, 2));
            for x in tile.columns.clone() {
                let taps =
                    Taps { first: taps.first + x * width.stride * channels, counts: [1, 2, 2], ..taps };
                let out = out.slice(row.output + x * channels + tile.channels.start, len);
                fold_run::<V, T, 1>(
                    input,
                    &taps,
                    len,
                    R::combine,
                    #[inline(always)]
                    |at, folded| {
                        let ahead = taps.first + 2 * at.index + AHEAD_BYTES / size_of::<T>();
                        input.prefetch(ahead);
                        input.prefetch(ahead + taps.steps[1]);
                        (if R::AVERAGES { folded / divisor } else { folded }).store(out, at);
                    },
                );
            }
        },
    );
}
