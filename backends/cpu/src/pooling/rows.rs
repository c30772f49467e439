//! Walks the rows of a tile, so that kernels know nothing of images, depth or vertical padding.

use std::ops::Range;

use polyop_ops::pooling::Window;

use super::plan::Plan;
use crate::simd::{Lane, Taps};

/// The image, depth and height of each row in a range, counted without dividing.
#[inline(always)]
pub(super) fn coordinates(
    rows: Range<usize>,
    depth: usize,
    height: usize,
) -> impl Iterator<Item = [usize; 3]> {
    let mut next = [rows.start / height / depth, rows.start / height % depth, rows.start % height];
    rows.map(
        #[inline(always)]
        move |_| {
            let [image, z, y] = next;
            next = if y + 1 < height {
                [image, z, y + 1]
            } else if z + 1 < depth {
                [image, z + 1, 0]
            } else {
                [image + 1, 0, 0]
            };
            [image, z, y]
        },
    )
}

/// One row of the output, and the input rows under its windows.
#[derive(Clone, Copy)]
pub(super) struct Row {
    /// The offset of its first element in the output.
    pub output: usize,
    /// The offset of its first input row in the input.
    input: usize,
    /// The offset of that row in one channel's plane.
    pub in_plane: usize,
    /// How many input rows there are along depth and height, and how far apart in a plane.
    pub counts: [usize; 2],
    pub steps: [usize; 2],
    /// What depth and height contribute to the divisor.
    divisors: [usize; 2],
}

impl Plan {
    #[inline(always)]
    pub(super) fn output_rows(&self, rows: Range<usize>) -> impl Iterator<Item = Row> {
        let [depth, height, width] = self.geometry.axes;
        let (plane, first) = (self.geometry.input_plane(), rows.start);
        // A step that is never taken may be too long to count.
        let steps = [
            depth.dilation.min(depth.input) * height.input * width.input,
            height.dilation.min(height.input) * width.input,
        ];
        coordinates(rows, depth.output, height.output).zip(first..).map(
            #[inline(always)]
            move |([image, z, y], row)| {
                let (zs, ys) = (depth.window(z), height.window(y));
                let in_plane = (zs.first * height.input + ys.first) * width.input;
                Row {
                    output: row * width.output * self.channels,
                    input: (image * plane + in_plane) * self.channels,
                    in_plane,
                    counts: [zs.taps, ys.taps],
                    steps,
                    divisors: [self.geometry.count(&zs), self.geometry.count(&ys)],
                }
            },
        )
    }
}

impl Row {
    /// One tap in each input row, at `column`.
    #[inline(always)]
    pub(super) fn vertical(&self, plan: &Plan, column: usize) -> Taps {
        let ([zs, ys], [z_step, y_step], channels) = (self.counts, self.steps, plan.channels);
        Taps {
            first: self.input + column * channels,
            counts: [1, zs, ys],
            steps: [0, z_step * channels, y_step * channels],
        }
    }

    /// All taps of one window, at `channel`.
    #[inline(always)]
    pub(super) fn window(&self, plan: &Plan, window: &Window, channel: usize) -> Taps {
        let Taps { first, counts: [_, zs, ys], steps: [_, z_step, y_step] } =
            self.vertical(plan, window.first);
        let x_step = plan.width().dilation.min(plan.width().input) * plan.channels;
        Taps { first: first + channel, counts: [zs, ys, window.taps], steps: [z_step, y_step, x_step] }
    }

    /// The divisor of an average, but for the width's part.
    #[inline(always)]
    pub(super) fn divisor<A: Lane>(&self, plan: &Plan) -> A {
        plan.geometry.divisor.map_or(A::of(self.divisors[0]).mul(A::of(self.divisors[1])), crate::simd::cast)
    }
}
