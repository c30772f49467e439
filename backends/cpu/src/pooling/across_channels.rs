//! Forward pooling with vectors across the channels of one pixel. It takes every geometry.

use polyop_handle::Element;

use super::{
    plan::{Plan, Tile},
    reduction::Reduction,
};
use crate::{
    scratch::Scratch,
    simd::{At, Lane, Taps, Vector, fold_run, unrolled},
    span::{Span, SpanMut},
};

/// A window with more taps than this is taken a few taps at a time through all channels, since walking all of it for
/// each vector would defeat the prefetcher. Summing in batches is also more accurate.
const MOST_TAPS_AT_ONCE: usize = 27;
const BATCH: usize = 8;

/// Up to this many batches are summed in one go.
const BLOCK: usize = 32;

/// Neighbouring pixels of few channels are joined into runs of about this many elements.
const RUN: usize = 256;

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
            unrolled!(taps, N in [1, 2, 2] | [1, 3, 3] | [2, 2, 2] | [3, 3, 3] => {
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
    let ([zs, ys, xs], [z_step, y_step, x_step]) = (taps.counts, taps.steps);
    let joined = if x_step == len { (RUN / len).min(xs / BATCH).max(1) } else { 1 };
    let (run, runs) = (joined * len, xs / joined);
    let [block, total] = scratch.arrays(run).map(SpanMut::new);

    // A batch takes one run from each eighth of a row. As many blocks as there are batches in each keeps both sums short.
    let eighth = runs / BATCH;
    let batches = zs * ys * (eighth + 1);
    let (per_block, mut in_block) = (batches.isqrt().max(BLOCK), 0);
    // A small window is a single block.
    let total = if batches < per_block { block } else { total };
    total.fill(R::identity());
    if batches >= per_block {
        block.fill(R::identity());
    }
    for row in (0..zs).flat_map(|z| (0..ys).map(move |y| taps.first + z * z_step + y * y_step)) {
        for step in 0..eighth + 1 {
            let stride = joined * x_step;
            if step < eighth {
                accumulate::<V, T, R>(input, &Taps::line(row + step * stride, BATCH, eighth * stride), block);
            } else {
                // The runs that are left over, and the pixels that fill none.
                for index in BATCH * eighth..runs + 1 {
                    let len = if index < runs { run } else { xs % joined * len };
                    accumulate::<V, T, R>(
                        input,
                        &Taps::line(row + index * stride, 1, 0),
                        block.slice(0, len),
                    );
                }
            }
            in_block += 1;
            if in_block == per_block {
                accumulate::<V, V::Scalar, R>(*block, &Taps::line(0, 1, 0), total);
                block.fill(R::identity());
                in_block = 0;
            }
        }
    }
    if batches >= per_block {
        accumulate::<V, V::Scalar, R>(*block, &Taps::line(0, 1, 0), total);
    }
    if joined > 1 {
        accumulate::<V, V::Scalar, R>(*total, &Taps::line(len, joined - 1, len), total.slice(0, len));
    }
    (*total).slice(0, len)
}

/// Folds the runs at `taps` into `sums`.
#[inline(always)]
fn accumulate<V: Vector, T: Element, R: Reduction>(
    input: Span<'_, T>,
    taps: &Taps,
    sums: SpanMut<'_, V::Scalar>,
) {
    // Whole vectors and then the rest, so that no lane is added twice.
    let whole = sums.len() / V::LANES * V::LANES;
    for (first, len) in [(0, whole), (whole, sums.len() - whole)] {
        let (taps, sums) = (Taps { first: taps.first + first, ..*taps }, sums.slice(first, len));
        if len > 0 {
            fold_run::<V, T, 1>(
                input,
                &taps,
                len,
                R::combine,
                #[inline(always)]
                |at, folded| R::combine(V::load(*sums, at), folded).store(sums, at),
            );
        }
    }
}
