//! Maxima with their indices. Taps are visited in order, so the first maximum and the last NaN win.
//!
//! Offsets ride in lanes of the values' own type, counted from the window's first tap.

use polyop_handle::Element;

use super::plan::{Plan, Tile};
use crate::{
    simd::{At, Lane, MAX_LANES, Taps, Vector},
    span::{Span, SpanMut},
};

/// Where the results go. Index `origin` of the output is element 0 of `indices`.
#[derive(Clone, Copy)]
pub(super) struct Found<'a, T> {
    pub values: Option<SpanMut<'a, T>>,
    pub indices: SpanMut<'a, i64>,
    pub origin: usize,
}

impl<T: Element> Found<'_, T> {
    #[inline(always)]
    fn store<V: Vector>(self, at: At, [best, offsets]: [V; 2], base: i64) {
        if let Some(values) = self.values {
            best.store(values, at);
        }
        let offsets = offsets.to_integers();
        if at.available >= V::LANES {
            let indices = self.indices.slice(at.index - self.origin, V::LANES);
            (0..V::LANES).for_each(|lane| indices.set(lane, base + offsets[lane]));
        } else {
            (0..at.available)
                .for_each(|lane| self.indices.set(at.index - self.origin + lane, base + offsets[lane]));
        }
    }
}

/// Not inlined: it serves the forward and the backward kernel.
#[inline(never)]
pub(super) fn find<V: Vector, T: Element>(plan: &Plan, tile: &Tile, input: Span<'_, T>, found: Found<'_, T>) {
    // Along rows, the taps in the padding are visited too.
    let width = plan.width();
    let along = plan.channels == 1 && !width.adaptive && width.output > 1 && width.kernel <= 2 * width.input;
    V::vectorize(
        #[inline(always)]
        || {
            if along {
                along_rows::<V, T>(plan, tile, input, found)
            } else {
                across_channels::<V, T>(plan, tile, input, found)
            }
        },
    );
}

#[inline(always)]
fn across_channels<V: Vector, T: Element>(plan: &Plan, tile: &Tile, input: Span<'_, T>, found: Found<'_, T>) {
    let (width, [_, height, _], len) = (*plan.width(), plan.geometry.axes, tile.channels.len());
    // As the steps of the taps, but in one channel's plane.
    let steps = plan.geometry.axes.map(|axis| axis.dilation.min(axis.input));
    let steps = [steps[0] * height.input * width.input, steps[1] * width.input, steps[2]];
    plan.output_rows(
        tile.rows.clone(),
        #[inline(always)]
        |row, _: V::Scalar| {
            let in_plane = (row.vertical(0).first - row.image) / plan.channels;
            for x in tile.columns.clone() {
                let window = width.window(x);
                let taps = Taps {
                    steps,
                    ..row.whole(window.first * plan.channels + tile.channels.start, window.taps)
                };
                let (output, base) =
                    (row.output + x * plan.channels + tile.channels.start, (in_plane + window.first) as i64);
                // Two vectors at a time, since each tap waits for the one before.
                let mut places = At::covering::<V>(len);
                while let Some(at) = places.next() {
                    let pair = [at, places.next().unwrap_or(at)];
                    let mut best = [[V::splat(Lane::LOWEST), V::zero()]; 2];
                    taps.for_each(
                        #[inline(always)]
                        |offset| {
                            for (at, best) in pair.iter().zip(&mut best) {
                                let value = V::load(input, at.plus(taps.first + offset * plan.channels));
                                *best = value.if_beats(best[0], [value, V::splat(Lane::of(offset))], *best);
                            }
                        },
                    );
                    found.store(pair[0].plus(output), best[0], base);
                    found.store(pair[1].plus(output), best[1], base);
                }
            }
        },
    );
}

/// One channel, with a window in each lane.
#[inline(always)]
fn along_rows<V: Vector, T: Element>(plan: &Plan, tile: &Tile, input: Span<'_, T>, found: Found<'_, T>) {
    let (width, lowest) = (*plan.width(), V::splat(Lane::LOWEST));
    let starts = V::iota() * V::splat(Lane::of(width.stride));
    plan.output_rows(
        tile.rows.clone(),
        #[inline(always)]
        |row, _: V::Scalar| {
            let rows = row.vertical(0);
            for at in At::covering::<V>(tile.columns.len()) {
                let at = at.plus(tile.columns.start);
                // Columns are counted from the first lane's first tap, which is `start` in the padded row.
                let start = at.index * width.stride;
                let (left, right) = (width.begin.saturating_sub(start), width.begin + width.input - start);
                let inside = left == 0 && (V::LANES - 1) * width.stride + width.span() <= right;
                let (left_edge, right_edge) = (V::splat(Lane::of(left)), V::splat(Lane::of(right)));

                // A window of nothing but −∞ keeps its first tap in the input.
                let mut best = [lowest, starts];
                if left > 0 {
                    let mut firsts = [V::Scalar::of(0); MAX_LANES];
                    for (lane, first) in firsts[..at.available.min(V::LANES)].iter_mut().enumerate() {
                        *first = Lane::of(width.window(at.index + lane).first + left);
                    }
                    best[1] = V::load(Span::new(&firsts), 0);
                }
                rows.for_each(
                    #[inline(always)]
                    |offset| {
                        let row_offset = V::splat(Lane::of(offset));
                        for tap in 0..width.kernel {
                            let columns = starts + V::splat(Lane::of(tap * width.dilation));
                            let first = (rows.first + offset + start + tap * width.dilation)
                                .wrapping_sub(width.begin);
                            let mut value = V::load_strided(input, first, width.stride);
                            if !inside {
                                value = columns.if_less(
                                    left_edge,
                                    lowest,
                                    columns.if_less(right_edge, value, lowest),
                                );
                            }
                            best = value.if_beats(best[0], [value, columns + row_offset], best);
                        }
                    },
                );
                found.store(
                    at.plus(row.output),
                    best,
                    (rows.first - row.image + start) as i64 - width.begin as i64,
                );
            }
        },
    );
}
