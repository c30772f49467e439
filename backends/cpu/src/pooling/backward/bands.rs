//! Cuts each image of a maximum's gradient into bands of rows, for when there are more threads than images.
//!
//! A band's task goes through all the windows that reach its rows, and keeps only its own sums. That is right only if every index
//! lies in the rows of its window, so a pass over the indices checks that first. The sums then have the same bits as without bands.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{blocking::nth_block, pooling::plan::Plan, simd::Vector, threads::Team};

/// A band has at least this many times the rows of a window, since its neighbours repeat the windows at its edges.
const MIN_WINDOWS: usize = 3;

/// The fewest elements of a band.
const MIN_ELEMENTS: usize = 16 << 10;

/// A part of one image, in pixels.
pub(super) struct Band {
    /// Those of the input that its task writes.
    pub owned: Range<usize>,
    /// Those of the output whose windows reach them.
    pub outputs: Range<usize>,
    /// The first of the input that any of those windows has.
    pub first_reached: usize,
}

impl Band {
    /// The most bands that an image is worth, if it has `channels`.
    pub(super) fn max_count(plan: &Plan, channels: usize) -> usize {
        let [depth, height, width] = plan.geometry.axes;
        if depth.input > 1 || depth.output > 1 || height.adaptive || height.dilation > 1 {
            return 1;
        }
        let min_rows = (MIN_WINDOWS * height.kernel).max(MIN_ELEMENTS / (width.input * channels).max(1));
        (height.input / min_rows).max(1)
    }

    /// Number `index` of `count`.
    pub(super) fn new(plan: &Plan, index: usize, count: usize) -> Self {
        let (geometry, [_, height, width]) = (&plan.geometry, plan.geometry.axes);
        if count == 1 {
            return Self {
                owned: 0..geometry.input_plane(),
                outputs: 0..geometry.output_plane(),
                first_reached: 0,
            };
        }
        let rows = height.input * index / count..height.input * (index + 1) / count;
        let windows = height.windows_over(rows.start).start..height.windows_over(rows.end - 1).end;
        let first_row = (windows.start * height.stride).saturating_sub(height.begin).min(rows.start);
        Self {
            owned: rows.start * width.input..rows.end * width.input,
            outputs: windows.start * width.output..windows.end * width.output,
            first_reached: first_row * width.input,
        }
    }
}

/// Whether every index lies in the rows of its window.
pub(super) fn indices_follow_windows<V: Vector>(plan: &Plan, indices: &[i64], team: &Team) -> bool {
    let [_, height, width] = plan.geometry.axes;
    let (rows, row_len) = (plan.images * height.output, width.output * plan.channels);
    let (rows_per_task, strays) = (MIN_ELEMENTS.div_ceil(row_len), AtomicBool::new(false));
    team.for_each(rows.div_ceil(rows_per_task), &|task| {
        for row in nth_block(rows, rows_per_task, task) {
            let window = height.window(row % height.output);
            let [first, len] = [window.first, window.taps].map(|rows| (rows * width.input) as u64);
            let farthest = V::vectorize(
                #[inline(always)]
                || {
                    indices[row * row_len..][..row_len]
                        .iter()
                        .fold(0, |max, &index| (index as u64).wrapping_sub(first).max(max))
                },
            );
            if farthest >= len {
                strays.store(true, Relaxed);
            }
        }
    });
    !strays.into_inner()
}
