//! Walks the rows of a tile, so that kernels know nothing of images, depth or vertical padding.

use std::ops::Range;

use polyop_ops::pooling::{Axis, Window};

use super::plan::Plan;
use crate::simd::{Lane, Taps, cast};

/// Rows of one image at one depth.
#[derive(Clone)]
pub(super) struct Sheet {
    pub image: usize,
    pub z: usize,
    pub ys: Range<usize>,
    /// The number of the row at height 0, counted through all images and depths.
    pub first_row: usize,
}

/// Cuts a range of rows into sheets.
#[inline(always)]
pub(super) fn sheets(rows: Range<usize>, depth: usize, height: usize) -> impl Iterator<Item = Sheet> {
    let (first, end) = (rows.start / height, rows.end.div_ceil(height));
    let mut next = (first / depth, first % depth);
    (first..end).map(
        #[inline(always)]
        move |sheet| {
            let ((image, z), first_row) = (next, sheet * height);
            next = if z + 1 < depth { (image, z + 1) } else { (image + 1, 0) };
            Sheet {
                image,
                z,
                ys: rows.start.saturating_sub(first_row)..height.min(rows.end - first_row),
                first_row,
            }
        },
    )
}

/// A sheet of the output, with all that finding its input needs. It is a copy, so that it stays in registers.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    height: Axis,
    /// The elements in a row of the input and of the output.
    input_row: usize,
    output_row: usize,
    /// Offsets at height 0: in the output, in the input, and of the image in the input.
    output: usize,
    input: usize,
    image: usize,
    depth_taps: usize,
    /// The elements between taps along each axis.
    steps: [usize; 3],
}

impl Plan {
    /// Each sheet of output rows, with its heights and what the depth contributes to the divisor.
    #[inline(always)]
    pub(super) fn output_sheets<A: Lane>(
        &self,
        rows: Range<usize>,
    ) -> impl Iterator<Item = (Rows, Range<usize>, A)> {
        let ([depth, height, width], channels) = (self.geometry.axes, self.channels);
        let (input_row, output_row) = (width.input * channels, width.output * channels);
        // A step that is never taken may be too long to count.
        let step = |axis: Axis, elements: usize| axis.dilation.min(axis.input) * elements;
        let steps = [step(depth, height.input * input_row), step(height, input_row), step(width, channels)];
        sheets(rows, depth.output, height.output).map(
            #[inline(always)]
            move |sheet| {
                let (window, image) =
                    (depth.window(sheet.z), sheet.image * depth.input * height.input * input_row);
                let (output, input) =
                    (sheet.first_row * output_row, image + window.first * height.input * input_row);
                let divisor = self.geometry.divisor.map_or(A::of(self.geometry.count(&window)), cast);
                (
                    Rows {
                        height,
                        input_row,
                        output_row,
                        output,
                        input,
                        image,
                        depth_taps: window.taps,
                        steps,
                    },
                    sheet.ys,
                    divisor,
                )
            },
        )
    }

    /// Each output row, with its divisor but for the width's part.
    #[inline(always)]
    pub(super) fn output_rows<A: Lane>(&self, rows: Range<usize>, mut visit: impl FnMut(Row, A)) {
        for (rows, ys, divisor) in self.output_sheets::<A>(rows) {
            for y in ys {
                let row = rows.at(y);
                visit(row, divisor.mul(A::of(self.geometry.count(&row.window))));
            }
        }
    }
}

impl Rows {
    #[inline(always)]
    pub(super) fn at(&self, y: usize) -> Row {
        let window = self.height.window(y);
        let first = self.input + window.first * self.input_row;
        let taps = Taps { first, counts: [self.depth_taps, window.taps, 1], steps: self.steps };
        Row { output: self.output + y * self.output_row, image: self.image, window, taps }
    }
}

/// One row of the output, and the input rows under its windows.
#[derive(Clone, Copy)]
pub(super) struct Row {
    /// The offset of its first element in the output.
    pub output: usize,
    /// The offset of its image in the input.
    pub image: usize,
    /// Its window along the height.
    pub window: Window,
    taps: Taps,
}

impl Row {
    /// One tap in each input row, `offset` elements into it.
    #[inline(always)]
    pub(super) fn vertical(&self, offset: usize) -> Taps {
        let Taps { first, counts: [zs, ys, _], steps: [z_step, y_step, _] } = self.taps;
        Taps { first: first + offset, counts: [1, zs, ys], steps: [0, z_step, y_step] }
    }

    /// A whole window of `count` taps along the width, the first of which is `offset` elements into the row.
    #[inline(always)]
    pub(super) fn whole(&self, offset: usize, count: usize) -> Taps {
        let Taps { first, counts: [zs, ys, _], steps } = self.taps;
        Taps { first: first + offset, counts: [zs, ys, count], steps }
    }
}
