//! Forward pooling in two passes: down the columns into a padded line in cache, and then along that line.
//!
//! Vectors lie along the rows, so they are full however few the channels are, and a k × k window costs 2k operations.

use polyop_handle::{DType, Element};
use polyop_ops::pooling::Axis;

use super::{
    plan::{Plan, Tile},
    reduction::Reduction,
};
use crate::{
    scratch::{self, Scratch},
    simd::{self, At, Lane, MAX_LANES, Taps, Vector, fold_run, fold_taps, unrolled},
    span::{Span, SpanMut},
};

/// Room after a line, for the lanes of a last vector that are read and thrown away.
const SLACK: usize = 4 * MAX_LANES;

/// Several lines are filled before any is read: a load that straddles two stores has to wait until they retire.
const BAND: usize = 32;

/// The most output columns whose line fits the scratch memory.
pub(super) fn most_columns(width: &Axis, channels: usize, dtype: DType) -> usize {
    let pixels = (scratch::capacity(simd::lane_size(dtype)) - SLACK - MAX_LANES) / channels;
    pixels.checked_sub(width.span()).map_or(0, |spare| spare / width.stride + 1)
}

#[inline(always)]
pub(super) fn pool<V: Vector, T: Element, R: Reduction>(
    plan: &Plan,
    tile: &Tile,
    input: Span<'_, T>,
    out: SpanMut<'_, T>,
) {
    let (width, channels, columns) = (*plan.width(), plan.channels, tile.columns.len());
    // The line starts at `start` of the padded row, and holds the input's columns `first..end` after `padding` elements.
    let (start, pixels) = (tile.columns.start * width.stride, (columns - 1) * width.stride + width.span());
    let (first, end) = (start.saturating_sub(width.begin), (start + pixels - width.begin).min(width.input));
    let (padding, len) = ((first + width.begin - start) * channels, (end - first) * channels);

    let (mut scratch, capacity) = (Scratch::take(), scratch::capacity(size_of::<V::Scalar>()));
    let [lines, counts] = scratch.arrays::<V::Scalar, 2>(capacity);
    // Shifted so that the first pass stores whole cache lines.
    let lines = &mut lines[padding.wrapping_neg() % MAX_LANES..];
    let pitch = (pixels * channels).next_multiple_of(MAX_LANES);
    let band = (capacity / 4 / pitch).clamp(1, BAND).min(tile.rows.len());
    for line in lines.chunks_mut(pitch).take(band) {
        line[..padding].fill(R::identity());
        line[padding + len..pixels * channels].fill(R::identity());
    }
    if R::AVERAGES {
        for (x, counts) in tile.columns.clone().zip(counts.chunks_mut(channels)) {
            counts.fill(Lane::of(plan.geometry.count(&width.window(x))));
        }
    }

    let (lines, mut divisors) = (SpanMut::new(lines), [V::Scalar::of(1); BAND]);
    for (rows, ys, divisor) in plan.output_sheets::<V::Scalar>(tile.rows.clone()) {
        for top in ys.clone().step_by(band) {
            let divisors = &mut divisors[..band.min(ys.end - top)];
            for (slot, row_divisor) in divisors.iter_mut().enumerate() {
                let (row, line) = (rows.at(top + slot), lines.slice(slot * pitch + padding, len));
                let taps = row.vertical(first * channels);
                unrolled!(taps, N in [1, 1, 2] | [1, 1, 3] | [1, 1, 5] | [1, 2, 2] => {
                    fold_run::<V, T, N>(input, &taps, len, R::combine, #[inline(always)] |at, folded| folded.store(line, at));
                });
                if R::AVERAGES {
                    *row_divisor = divisor.mul(Lane::of(plan.geometry.count(&row.window)));
                }
            }
            let (first, len, stride) = (
                rows.at(top).output + tile.columns.start * channels,
                columns * channels,
                width.output * channels,
            );
            let out = out.slice(first, (divisors.len() - 1) * stride + len);
            Band { lines: *lines, pitch, out, stride, len, counts: Span::new(counts), divisors }
                .along::<V, R>(&width, channels);
        }
    }
}

/// Filled lines, `pitch` apart, and their rows of the output: `len` elements each, `stride` apart.
struct Band<'a, A, T> {
    lines: Span<'a, A>,
    pitch: usize,
    out: SpanMut<'a, T>,
    stride: usize,
    len: usize,
    /// The divisor of an average is the count of its column times the divisor of its row.
    counts: Span<'a, A>,
    divisors: &'a [A],
}

/// One row of a [`Band`]'s output.
#[derive(Clone, Copy)]
struct Sink<'a, V: Vector, T> {
    out: SpanMut<'a, T>,
    counts: Span<'a, V::Scalar>,
    divisor: V,
}

impl<V: Vector, T: Element> Sink<'_, V, T> {
    #[inline(always)]
    fn store<R: Reduction>(self, at: At, folded: V) {
        (if R::AVERAGES { folded / (V::load(self.counts, at.index) * self.divisor) } else { folded })
            .store(self.out, at);
    }
}

impl<'a, A: Lane, T: Element> Band<'a, A, T> {
    /// The offset of each line, and where its results go.
    #[inline(always)]
    fn rows<V: Vector<Scalar = A>>(&self) -> impl Iterator<Item = (usize, Sink<'a, V, T>)> {
        self.divisors.iter().enumerate().map(
            #[inline(always)]
            |(slot, &divisor)| {
                let out = self.out.slice(slot * self.stride, self.len);
                (slot * self.pitch, Sink { out, counts: self.counts, divisor: V::splat(divisor) })
            },
        )
    }

    /// Folds the windows along each line.
    #[inline(always)]
    fn along<V: Vector<Scalar = A>, R: Reduction>(self, width: &Axis, channels: usize) {
        let (lines, len, taps) =
            (self.lines, self.len, Taps::line(0, width.kernel, width.dilation * channels));
        if width.stride == 1 {
            unrolled!(taps, N in [1, 1, 3] | [1, 1, 5] => for (first, sink) in self.rows::<V>() {
                fold_run::<V, A, N>(lines, &Taps { first, ..taps }, len, R::combine, #[inline(always)] |at, folded| sink.store::<R>(at, folded));
            });
        } else if channels > 1 {
            for (first, sink) in self.rows::<V>() {
                for x in 0..len / channels {
                    for at in At::covering::<V>(channels) {
                        let [folded] = fold_taps(
                            lines,
                            &taps,
                            [first + x * width.stride * channels + at.index],
                            R::combine::<V>,
                        );
                        // Lanes beyond a pixel's channels are overwritten by the next pixels.
                        sink.store::<R>(At::until(x * channels + at.index, len), folded);
                    }
                }
            }
        } else if width.stride == 2 {
            // Every window is folded, and every second one kept: fewer shuffles than picking the taps.
            unrolled!(taps, _N in [1, 1, 2] | [1, 1, 3] => for (first, sink) in self.rows::<V>() {
                for at in At::covering::<V>(len) {
                    let [low, high] = fold_taps(lines, &taps, [first + 2 * at.index, first + 2 * at.index + V::LANES], R::combine::<V>);
                    sink.store::<R>(at, low.deinterleave(high)[0]);
                }
            });
        } else {
            for (first, sink) in self.rows::<V>() {
                for at in At::covering::<V>(len) {
                    let (first, mut folded) = (first + at.index * width.stride, V::splat(R::identity()));
                    taps.for_each(
                        #[inline(always)]
                        |tap| {
                            folded =
                                R::combine(folded, V::gather(lines, first + tap, width.stride, at.available))
                        },
                    );
                    sink.store::<R>(at, folded);
                }
            }
        }
    }
}
