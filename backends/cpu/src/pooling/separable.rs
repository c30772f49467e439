//! Forward pooling in two passes: down the columns into a padded line in cache, and then along that line.
//!
//! Vectors lie along the rows, so they are full however few the channels are, and a k × k window costs 2k operations.

use polyop_handle::{DType, Element};
use polyop_ops::pooling::Axis;

use super::{
    plan::{Plan, Tile},
    reduction::Reduction,
    rows::Row,
};
use crate::{
    scratch::{self, Scratch},
    simd::{self, At, Lane, MAX_LANES, Taps, Vector, fold_run, fold_taps},
    span::{Span, SpanMut},
};

/// Room after a line, for the lanes of a last vector that are read and thrown away.
const SLACK: usize = 4 * MAX_LANES;

/// Several lines are filled before any is read: a load that straddles two stores has to wait until they retire.
const BAND: usize = 8;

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
    let (width, channels, columns) = (plan.width(), plan.channels, tile.columns.len());
    // The line starts at `start` of the padded row, and holds the input's columns `first..end` after `padding` pixels.
    let (start, pixels) = (tile.columns.start * width.stride, (columns - 1) * width.stride + width.span());
    let (first, end) = (start.saturating_sub(width.begin), (start + pixels - width.begin).min(width.input));
    let (padding, len) = ((first + width.begin - start) * channels, (end - first) * channels);

    let mut scratch = Scratch::take();
    let (lines, counts) = scratch.halves::<V::Scalar>();
    // Shifted so that the first pass stores whole cache lines.
    let lines = &mut lines[padding.wrapping_neg() % MAX_LANES..];
    let pitch = (pixels * channels).next_multiple_of(MAX_LANES);
    let band = ((lines.len() / 2).saturating_sub(SLACK) / pitch).clamp(1, BAND).min(tile.rows.len());
    for line in lines.chunks_mut(pitch).take(band) {
        line[..padding].fill(R::identity());
        line[padding + len..pixels * channels].fill(R::identity());
    }
    if R::AVERAGES {
        for (x, counts) in tile.columns.clone().zip(counts.chunks_mut(channels)) {
            counts.fill(Lane::of(plan.geometry.count(&width.window(x))));
        }
    }

    let (lines, counts) = (SpanMut::new(lines), Span::new(counts));
    let mut rows = plan.output_rows(tile.rows.clone());
    for done in (0..tile.rows.len()).step_by(band) {
        let (mut pending, height) = ([(0, V::Scalar::of(1)); BAND], band.min(tile.rows.len() - done));
        for (slot, pending) in pending[..height].iter_mut().enumerate() {
            let Some(row) = rows.next() else { break };
            down::<V, T, R>(plan, &row, input, first, lines.slice(slot * pitch + padding, len));
            *pending = (row.output, row.divisor(plan));
        }
        for (slot, &(output, divisor)) in pending[..height].iter().enumerate() {
            let out = out.slice(output + tile.columns.start * channels, columns * channels);
            let line = (*lines).slice(slot * pitch, pixels * channels + SLACK);
            along::<V, R>(
                width,
                channels,
                line,
                out.len(),
                #[inline(always)]
                |at, folded| {
                    let divisors = V::load(counts, at) * V::splat(divisor);
                    (if R::AVERAGES { folded / divisors } else { folded }).store(out, at);
                },
            );
        }
    }
}

/// Calls `$body` with the usual counts of taps as constants, so that their loops are unrolled.
macro_rules! unrolled {
    ($count:ident => $body:expr) => {
        match $count {
            2 => {
                let $count = 2;
                $body
            }
            3 => {
                let $count = 3;
                $body
            }
            _ => $body,
        }
    };
}

/// Folds the input rows of `row`, from `column` on, into `line`.
#[inline(always)]
fn down<V: Vector, T: Element, R: Reduction>(
    plan: &Plan,
    row: &Row,
    input: Span<'_, T>,
    column: usize,
    line: SpanMut<'_, V::Scalar>,
) {
    let taps = row.vertical(plan, column);
    let flat = if taps.counts[1] == 1 { taps.counts[2] } else { 0 };
    unrolled!(flat => {
        let taps = if matches!(flat, 2 | 3) { Taps::line(taps.first, flat, taps.steps[2]) } else { taps };
        fold_run(input, &taps, line.len(), R::combine::<V>, #[inline(always)] |at, folded| folded.store(line, at));
    });
}

/// Folds the windows along `line`, and gives `sink` each vector of the `len` results.
#[inline(always)]
fn along<V: Vector, R: Reduction>(
    width: &Axis,
    channels: usize,
    line: Span<'_, V::Scalar>,
    len: usize,
    sink: impl Fn(At, V) + Copy,
) {
    let (kernel, stride, step) = (width.kernel, width.stride, width.dilation * channels);
    if stride == 1 {
        unrolled!(kernel => fold_run(line, &Taps::line(0, kernel, step), len, R::combine::<V>, sink));
    } else if channels > 1 {
        for x in 0..len / channels {
            let taps = Taps::line(x * stride * channels, kernel, step);
            fold_run(
                line,
                &taps,
                channels,
                R::combine::<V>,
                #[inline(always)]
                |at, folded| sink(at.plus(x * channels), folded),
            );
        }
    } else if stride == 2 {
        // Every window is folded, and every second one kept: fewer shuffles than picking the taps.
        unrolled!(kernel => for at in At::covering::<V>(len) {
            let taps = Taps::line(2 * at.index, kernel, step);
            let [low, high] = fold_taps(line, &taps, [0, V::LANES], V::LANES, R::combine::<V>);
            sink(at, low.deinterleave(high)[0]);
        });
    } else {
        for at in At::covering::<V>(len) {
            let mut folded = V::splat(R::identity());
            for tap in 0..kernel {
                folded =
                    R::combine(folded, V::gather(line, at.index * stride + tap * step, stride, at.available));
            }
            sink(at, folded);
        }
    }
}
