//! Forward pooling with vectors across the channels of one pixel. It takes every geometry.

use polyop_handle::Element;

use super::{
    plan::{Plan, Tile},
    reduction::Reduction,
};
use crate::{
    scratch::Scratch,
    simd::{At, Lane, Taps, Vector, each_vector, fold_run, unrolled},
    span::{Span, SpanMut},
};

/// A window with more taps than this is taken a few taps at a time through all channels, since walking all of it for
/// each vector would defeat the prefetcher. Summing in batches is also more accurate.
const MOST_TAPS_AT_ONCE: usize = 27;
const BATCH: usize = 8;

#[inline(always)]
pub(super) fn pool<V: Vector, T: Element, R: Reduction>(
    plan: &Plan,
    tile: &Tile,
    input: Span<'_, T>,
    out: SpanMut<'_, T>,
) {
    let (width, channels, len, mut scratch) =
        (*plan.width(), plan.channels, tile.channels.len(), Scratch::take());
    plan.output_rows(tile.rows.clone(), #[inline(always)] |row, divisor: V::Scalar| {
        for x in tile.columns.clone() {
            let window = width.window(x);
            let taps = row.whole(window.first * channels + tile.channels.start, window.taps);
            let divisor = V::splat(divisor.mul(Lane::of(plan.geometry.count(&window))));
            let finish = Finish { out: out.slice(row.output + x * channels + tile.channels.start, len), divisor };
            unrolled!(taps, N in [1, 2, 2] | [1, 3, 3] => {
                if taps.counts.iter().product::<usize>() <= MOST_TAPS_AT_ONCE {
                    fold_run::<V, T, N>(input, &taps, len, R::combine, #[inline(always)] |at, folded| finish.store::<R>(at, folded));
                } else {
                    let total = in_batches::<V, T, R>(input, &taps, len, &mut scratch);
                    At::covering::<V>(len).for_each(#[inline(always)] |at| finish.store::<R>(at, V::load(total, at)));
                }
            });
        }
    });
}

#[derive(Clone, Copy)]
struct Finish<'a, V, T> {
    out: SpanMut<'a, T>,
    divisor: V,
}

impl<V: Vector, T: Element> Finish<'_, V, T> {
    #[inline(always)]
    fn store<R: Reduction>(self, at: At, folded: V) {
        (if R::AVERAGES { folded / self.divisor } else { folded }).store(self.out, at);
    }
}

#[inline(always)]
fn in_batches<'a, V: Vector, T: Element, R: Reduction>(
    input: Span<'_, T>,
    taps: &Taps,
    len: usize,
    scratch: &'a mut Scratch,
) -> Span<'a, V::Scalar> {
    // Sums go to `block` and `next` in turn, since the last vector of a run may repeat lanes.
    let [mut block, mut next, total] = scratch.arrays(len).map(SpanMut::new);
    block.fill(R::identity());
    total.fill(R::identity());
    let ([zs, ys, xs], [z_step, y_step, x_step]) = (taps.counts, taps.steps);
    let batch = xs.div_ceil(xs.div_ceil(BATCH));
    // As many blocks as there are batches in each keeps both sums short.
    let batches = zs * ys * xs.div_ceil(batch);
    let (per_block, mut done) = (batches.isqrt().max(2 * BATCH), 0);
    for row in (0..zs).flat_map(|z| (0..ys).map(move |y| z * z_step + y * y_step)) {
        for x in (0..xs).step_by(batch) {
            let some = Taps::line(taps.first + row + x * x_step, batch.min(xs - x), x_step);
            fold_run::<V, T, 4>(
                input,
                &some,
                len,
                R::combine,
                #[inline(always)]
                |at, folded| R::combine(V::load(*block, at), folded).store(next, at),
            );
            std::mem::swap(&mut block, &mut next);
            done += 1;
            if done % per_block == 0 || done == batches {
                each_vector::<V>(
                    len,
                    #[inline(always)]
                    |at| {
                        R::combine(V::load(*total, at), V::load(*block, at)).store(total, at);
                        V::splat(R::identity()).store(block, at);
                    },
                );
            }
        }
    }
    *total
}
