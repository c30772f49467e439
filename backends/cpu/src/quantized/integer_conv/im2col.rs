//! The rows of A for a tile of the 8-bit implicit GEMM: where they lie in the input, or their im2col copy.
//!
//! Pixels are taken a line of the result at a time, so that the loop over them only steps along the width.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::call::{ConvCall, pixel_strides};
use crate::{
    scratch::Scratch,
    simd::{ByteDot, IntVector},
    span::{Span, SpanMut},
};

/// One pixel of a tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Row {
    /// Where its row of A starts, and where its results go, as indices into their spans.
    pub a: usize,
    pub out: usize,
    /// `Σ a`, if the weight has zero points.
    pub sum: isize,
}

/// Some neighbouring pixels of one line of the result.
struct Run {
    image: usize,
    depth: usize,
    height: usize,
    widths: Range<usize>,
}

#[inline(always)]
fn offset(at: [usize; 4], strides: [isize; 4]) -> isize {
    at.into_iter().zip(strides).fold(0, |sum, (index, stride)| sum + index as isize * stride)
}

/// Copies the windows of a `run` to rows of `to`, which are `pitch` apart. `origin` is the offset of the group in the input.
#[inline(always)]
fn copy_windows(call: &ConvCall<'_>, origin: isize, run: &Run, to: SpanMut<'_, u8>, pitch: usize) {
    let (channels, [depth, height, width]) = (call.shape.channels, &call.shape.axes);
    let (strides, line_len) = (pixel_strides(&call.input_layout), width.kernel * channels);
    // For these pixels the taps of a line are one run of bytes: none is padding, and they have no gaps.
    let is_dense = width.kernel == 1 || width.dilation == 1 && strides[3] == channels as isize;
    let fitting = (width.input + width.begin + 1).saturating_sub(width.kernel).div_ceil(width.stride);
    let inner = if is_dense { width.begin.div_ceil(width.stride)..fitting } else { 0..0 };
    for tap in 0..depth.kernel * height.kernel {
        let source =
            depth.source(run.depth, tap / height.kernel).zip(height.source(run.height, tap % height.kernel));
        let line_of = |w: usize| to.slice((w - run.widths.start) * pitch + tap * line_len, line_len);
        let Some((d, h)) = source else {
            run.widths.clone().for_each(|w| line_of(w).fill(call.padding));
            continue;
        };
        let line = origin + offset([run.image, d, h, 0], strides);
        for w in run.widths.clone() {
            if inner.contains(&w) {
                call.copy_input(line + (w * width.stride - width.begin) as isize * strides[3], line_of(w));
                continue;
            }
            for tap in 0..width.kernel {
                let to = line_of(w).slice(tap * channels, channels);
                match width.source(w, tap) {
                    Some(w) => call.copy_input(line + w as isize * strides[3], to),
                    None => to.fill(call.padding),
                }
            }
        }
    }
}

/// Fills `rows` for the pixels of a `group` from `first` on, which are counted through the whole batch. Gives the bytes that the rows
/// index, which are the input's or those of `scratch`.
#[inline(always)]
pub(super) fn prepare_rows<'a, I: IntVector>(
    call: &'a ConvCall<'_>,
    (group, first): (usize, usize),
    rows: &mut [Row],
    scratch: &'a mut Scratch,
) -> Span<'a, u8> {
    let (axes @ [depth, height, width], k, widens) =
        (&call.shape.axes, call.packing.k, I::DOT == ByteDot::Maddubs);
    let (input_strides, out_strides) = (pixel_strides(&call.input_layout), pixel_strides(&call.out_layout));
    let [input_origin, out_origin] =
        [&call.input_layout, &call.out_layout].map(|it| group as isize * it.strides()[1]);
    let is_pointwise = axes
        .iter()
        .all(|axis| axis.kernel == 1 && axis.begin == 0 && axis.source(axis.output - 1, 0).is_some());
    let is_in_place = is_pointwise && call.flip == 0 && k.is_multiple_of(4) && k > 0;
    // An odd number of cache lines keeps the rows of a strip in different cache sets.
    let pitch_for = |bytes: usize| (bytes.next_multiple_of(4).div_ceil(64) | 1) * 64;
    let (pitch, wide_pitch) =
        (if is_in_place { 0 } else { pitch_for(k) }, if widens { pitch_for(2 * k) } else { 0 });
    let [copy, widened] = scratch.spans::<u8, 2>([rows.len() * pitch, rows.len() * wide_pitch]);

    let mut done = 0;
    while done < rows.len() {
        let (line, w) = ((first + done) / width.output, (first + done) % width.output);
        let (plane, count) = (line / height.output, (width.output - w).min(rows.len() - done));
        let run = Run {
            image: plane / depth.output,
            depth: plane % depth.output,
            height: line % height.output,
            widths: w..w + count,
        };
        let (mut a, a_step) = if is_in_place {
            let at = [run.image, run.depth * depth.stride, run.height * height.stride, w * width.stride];
            (
                call.input.index(input_origin + offset(at, input_strides)),
                input_strides[3].wrapping_mul(width.stride as isize),
            )
        } else {
            if k > 0 {
                copy_windows(call, input_origin, &run, copy.slice(done * pitch, count * pitch), pitch);
            }
            (done * pitch, pitch as isize)
        };
        let mut out = call.out.index(out_origin + offset([run.image, run.depth, run.height, w], out_strides));
        for row in &mut rows[done..done + count] {
            (row.a, row.out) = (a, out);
            (a, out) = (a.wrapping_add_signed(a_step), out.wrapping_add_signed(out_strides[3]));
        }
        done += count;
    }

    let bytes = if is_in_place { call.input.span() } else { *copy };
    if call.requantizer.has_weight_zeros {
        let value =
            |byte: u8| if I::DOT == ByteDot::Sdot { byte.cast_signed().into() } else { i32::from(byte) };
        for row in rows.iter_mut() {
            row.sum = bytes.slice(row.a, k).fold(0_i32, |sum, byte| sum.wrapping_add(value(byte))) as isize;
        }
    }
    if !widens {
        return bytes;
    }
    for (index, row) in rows.iter_mut().enumerate() {
        widened
            .slice(index * wide_pitch, 2 * k)
            .as_halves()
            .update_from(bytes.slice(row.a, k), |_, byte| byte.into());
        row.a = index * wide_pitch;
    }
    *widened
}
