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

/// The most input that is prefetched for each result, which two requests for each vector about cover.
const MOST_AHEAD: usize = 4;

/// The longest line, in elements of `size` bytes. Many channels need the second-level cache for a window's width.
fn capacity(channels: usize, size: usize) -> usize {
    scratch::capacity(size) * if channels < MAX_LANES { 1 } else { 4 }
}

/// The most output columns whose line fits the scratch memory.
pub(super) fn most_columns(width: &Axis, channels: usize, dtype: DType) -> usize {
    let pixels = (capacity(channels, simd::lane_size(dtype)) - SLACK - MAX_LANES) / channels;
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

    let mut scratch = Scratch::take();
    let [lines, counts, spare] = scratch.arrays::<V::Scalar, 3>(capacity(channels, size_of::<V::Scalar>()));
    // Shifted so that the first pass stores whole cache lines.
    let lines = &mut lines[padding.wrapping_neg() % MAX_LANES..];
    let pitch = (pixels * channels).next_multiple_of(MAX_LANES);
    let band = (scratch::capacity(size_of::<V::Scalar>()) / 4 / pitch).clamp(1, BAND).min(tile.rows.len());
    for line in lines.chunks_mut(pitch).take(band) {
        line[..padding].fill(R::identity());
        line[padding + len..pixels * channels].fill(R::identity());
    }
    if R::AVERAGES {
        // Only the windows near the ends differ.
        let edge = width.span().div_ceil(width.stride).min(columns);
        counts[..columns * channels]
            .fill(Lane::of(plan.geometry.count(&width.window(tile.columns.start + columns / 2))));
        for x in (0..edge).chain(columns - edge..columns) {
            counts[x * channels..][..channels]
                .fill(Lane::of(plan.geometry.count(&width.window(tile.columns.start + x))));
        }
    }

    let (line_end, consumed) =
        (end * channels, (width.stride * plan.geometry.axes[1].stride).min(MOST_AHEAD));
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
            // The input is read in order, so what comes next follows the end of the band's last line.
            let ahead = Ahead {
                input,
                first: rows.at(top + divisors.len() - 1).vertical(line_end).end(),
                step: consumed,
            };
            Band {
                ahead,
                lines: *lines,
                spare: SpanMut::new(spare),
                pitch,
                out,
                stride,
                len,
                counts: Span::new(counts),
                divisors,
            }
            .along::<V, R>(&width, channels);
        }
    }
}

/// The input of the next band, which is asked for as this one's results are stored: `step` elements for each.
#[derive(Clone, Copy)]
struct Ahead<'a, T> {
    input: Span<'a, T>,
    first: usize,
    step: usize,
}

/// Filled lines, `pitch` apart, and their rows of the output: `len` elements each, `stride` apart.
struct Band<'a, A, T> {
    ahead: Ahead<'a, T>,
    lines: Span<'a, A>,
    /// As large as the lines.
    spare: SpanMut<'a, A>,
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
    ahead: Ahead<'a, T>,
    out: SpanMut<'a, T>,
    counts: Span<'a, V::Scalar>,
    divisor: V,
}

impl<V: Vector, T: Element> Sink<'_, V, T> {
    #[inline(always)]
    fn store<R: Reduction>(self, at: At, folded: V) {
        let Ahead { input, first, step } = self.ahead;
        for half in [0, V::LANES / 2] {
            input.prefetch(first + (at.index + half) * step);
        }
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
                let ahead =
                    Ahead { first: self.ahead.first + slot * self.len * self.ahead.step, ..self.ahead };
                (slot * self.pitch, Sink { ahead, out, counts: self.counts, divisor: V::splat(divisor) })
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
            // Likewise, with the results picked one by one.
            let all = (self.divisors.len() - 1) * self.pitch + (len - 1) * width.stride + 1;
            unrolled!(taps, N in [1, 1, 3] => fold_run::<V, A, N>(lines, &taps, all, R::combine, #[inline(always)] |at, folded| folded.store(self.spare, at)));
            for (first, sink) in self.rows::<V>() {
                for at in At::covering::<V>(len) {
                    sink.store::<R>(
                        at,
                        V::gather(*self.spare, first + at.index * width.stride, width.stride, at.available),
                    );
                }
            }
        }
    }
}
