//! The 8-bit depthwise convolution in NHWC, with one channel in each lane.
//!
//! ```text
//! in parallel, for some lines of the result
//!     for each line: copy the input lines that its taps read, with their padding, unless the line before has copied them
//!         for each vector of channels, and each 8 pixels
//!             for each tap: sums[pixel] += widen(input[pixel·stride + tap]) · (weight[tap] − its zero point)
//!             requantize and store
//! ```

use std::ops::Range;

use polyop_ops::{products::Axis, quantized::IntegerConvShape};

use super::call::{ConvCall, pixel_strides};
use crate::{
    blocking::nth_block,
    scratch::Scratch,
    simd::{IntVector, MAX_LANES, unroll},
    span::{Span, SpanMut, opaque},
};

/// The pixels of a register tile.
const PIXELS: usize = 8;

/// The most lines of a task. Its first line has to copy all the input lines of its window.
const TASK_LINES: usize = 32;

/// The most lines that a window may span.
const MAX_LINES: usize = 64;

/// The pixels of a padded input line that so many `outputs` read.
fn window_span(width: &Axis, outputs: usize) -> usize {
    let last_window = (outputs - 1).saturating_mul(width.stride);
    last_window.saturating_add((width.kernel - 1).saturating_mul(width.dilation)).saturating_add(1)
}

/// The pixels of a padded input line, with room for a last, partial register tile.
fn padded_width(width: &Axis) -> usize {
    window_span(width, width.output.next_multiple_of(PIXELS))
}

/// The part of a padded line that is read, and is no padding.
fn copied_pixels(width: &Axis) -> Range<usize> {
    let span = window_span(width, width.output);
    span.min(width.begin)..span.min(width.begin + width.input)
}

/// Whether the convolution is depthwise, and its padded lines are not much larger than the input's.
pub(super) fn takes(shape: &IntegerConvShape) -> bool {
    let [depth, height, width] = &shape.axes;
    let is_compact = padded_width(width) / 8 <= width.input + width.kernel
        && depth.kernel.saturating_mul(height.kernel) <= MAX_LINES;
    shape.channels == 1 && shape.filters == 1 && shape.groups > 1 && is_compact
}

/// A cache of padded input lines, with one slot for each line of a window.
struct Lines<'a> {
    bytes: SpanMut<'a, u8>,
    pitch: usize,
    /// The offset in the input of the line that each slot holds.
    held: [Option<isize>; MAX_LINES],
}

impl Lines<'_> {
    /// The start of each of the `wanted` lines in `bytes`. `None` is a line of padding, which lies after the slots.
    #[inline(always)]
    fn fetch(&mut self, call: &ConvCall<'_>, wanted: &[Option<isize>], starts: &mut [usize]) {
        let (channels, width) = (call.shape.groups, &call.shape.axes[2]);
        let held = &mut self.held[..wanted.len()];
        for (&line, start) in wanted.iter().zip(starts) {
            let Some(offset) = line else {
                *start = wanted.len() * self.pitch;
                continue;
            };
            let slot = held.iter().position(|&it| it == line).unwrap_or_else(
                #[inline(always)]
                || {
                    let free = held
                        .iter()
                        .position(|it| it.is_none() || !wanted.contains(it))
                        .expect("there is a slot for each");
                    let pixels = copied_pixels(width);
                    call.copy_input(
                        offset,
                        self.bytes
                            .slice(free * self.pitch + pixels.start * channels, pixels.len() * channels),
                    );
                    free
                },
            );
            (held[slot], *start) = (line, slot * self.pitch);
        }
    }
}

pub(super) fn run<I: IntVector>(call: &ConvCall<'_>) {
    let (channels, [depth, height, width]) = (call.shape.groups, &call.shape.axes);
    let (lines, window_lines) =
        (call.shape.batch * depth.output * height.output, depth.kernel * height.kernel);
    let share = lines.div_ceil(call.team.size());
    let lines_per_task = share.div_ceil(share.div_ceil(TASK_LINES));
    let pitch = ((padded_width(width) * channels + MAX_LANES).div_ceil(64) | 1) * 64;
    let ([image, plane, row, _], [out_image, out_plane, out_row, _]) =
        (pixel_strides(&call.input_layout), pixel_strides(&call.out_layout));
    let convolve = match (width.kernel, width.stride, width.dilation) {
        (3, 1, 1) => convolve_line::<I, 3, 1>,
        (3, 2, 1) => convolve_line::<I, 3, 2>,
        (5, 1, 1) => convolve_line::<I, 5, 1>,
        _ => convolve_line::<I, 1, 1>,
    };
    call.team.for_each(lines.div_ceil(lines_per_task), &|task| {
        let mut scratch = Scratch::take();
        let [bytes] = scratch.spans::<u8, 1>([(window_lines + 1) * pitch]);
        // The copies fill the rest of the slots.
        let copied = copied_pixels(width);
        for slot in 0..window_lines {
            bytes.slice(slot * pitch, copied.start * channels).fill(call.padding);
            bytes
                .slice(
                    slot * pitch + copied.end * channels,
                    (window_span(width, width.output) - copied.end) * channels,
                )
                .fill(call.padding);
        }
        bytes.slice(window_lines * pitch, pitch).fill(call.padding);
        let mut cache = Lines { bytes, pitch, held: [None; MAX_LINES] };
        let (mut wanted, mut starts) = ([None; MAX_LINES], [0; MAX_LINES]);
        // SAFETY: each task has lines of its own.
        let out = unsafe { call.out.claim() }.span_mut::<u8>();
        for line in nth_block(lines, lines_per_task, task) {
            let (n, d, h) = (
                line / height.output / depth.output,
                line / height.output % depth.output,
                line % height.output,
            );
            for (tap, wanted) in wanted[..window_lines].iter_mut().enumerate() {
                let source = depth.source(d, tap / height.kernel).zip(height.source(h, tap % height.kernel));
                *wanted = source.map(|(d, h)| n as isize * image + d as isize * plane + h as isize * row);
            }
            let first =
                call.out.index(n as isize * out_image + d as isize * out_plane + h as isize * out_row);
            I::vectorize(
                #[inline(always)]
                || cache.fetch(call, &wanted[..window_lines], &mut starts),
            );
            convolve(call, *bytes, &starts[..window_lines], out.slice(first, width.output * channels));
        }
    });
}

/// Adds `TAPS` neighbouring taps for all pixels of a tile. The pixels' windows are `STRIDE` steps apart and the taps one, so each vector of
/// the input is loaded once for all the windows that have it.
///
/// # Safety
/// `input` must have a vector's bytes at each of those steps, and `weights` a vector for each tap.
#[inline(always)]
unsafe fn add_taps<I: IntVector, const TAPS: usize, const STRIDE: usize>(
    sums: &mut [I; PIXELS],
    (mut input, step): (*const u8, usize),
    (weights, zeros): (*const i32, I),
) {
    let (mut taps, mut window) = ([zeros; TAPS], [zeros; TAPS]);
    for (tap, weight) in taps.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *weight = unsafe { I::read(weights.add(tap * I::LANES)) }.sub(zeros);
    }
    unroll::<PIXELS>(
        #[inline(always)]
        |pixel| {
            for tap in 0..TAPS {
                if pixel > 0 && tap + STRIDE < TAPS {
                    window[tap] = window[tap + STRIDE];
                } else {
                    // SAFETY: likewise.
                    window[tap] = unsafe { I::read_bytes(input) };
                    input = opaque(input.wrapping_add(step));
                }
                sums[pixel] = sums[pixel].mul_add_small(window[tap], taps[tap]);
            }
        },
    );
}

/// `starts` has the place in `lines` of each line of the window. `TAPS` and `STRIDE` are the kernel's width and its stride, or else 1.
fn convolve_line<I: IntVector, const TAPS: usize, const STRIDE: usize>(
    call: &ConvCall<'_>,
    lines: Span<'_, u8>,
    starts: &[usize],
    out: SpanMut<'_, u8>,
) {
    let (channels, width, packing) = (call.shape.groups, call.shape.axes[2], call.packing);
    let (pixel_step, tap_step) = (width.stride * channels, width.dilation.wrapping_mul(channels));
    let reach = (padded_width(&width) - 1) * channels + packing.panels() * I::LANES;
    starts.iter().for_each(|&start| _ = lines.pointer(start, reach));
    let (all_weights, out) =
        (Span::new(call.weights).pointer(0, packing.len()), out.pointer_mut(0, width.output * channels));
    I::vectorize(
        #[inline(always)]
        move || {
            for panel in 0..packing.panels() {
                let (channel, epilogue) = (panel * I::LANES, call.requantizer.epilogue::<I>(panel));
                let count = I::LANES.min(channels - channel);
                for first in (0..width.output).step_by(PIXELS) {
                    let (mut sums, mut weights) =
                        ([epilogue.start; PIXELS], all_weights.wrapping_add(panel * packing.panel_len()));
                    for start in starts {
                        let mut input = lines.as_ptr().wrapping_add(start + first * pixel_step + channel);
                        for _ in 0..if TAPS == 1 { width.kernel } else { 1 } {
                            // SAFETY: the lines were checked to reach the last tap of the last tile, and the panels to have every tap.
                            unsafe {
                                add_taps::<I, TAPS, STRIDE>(
                                    &mut sums,
                                    (input, pixel_step / STRIDE),
                                    (weights.add(I::LANES), epilogue.weight_zeros),
                                )
                            };
                            (weights, input) =
                                (weights.wrapping_add(TAPS * I::LANES), input.wrapping_add(tap_step));
                        }
                    }
                    let (mut to, pixels) =
                        (out.wrapping_add(first * channels + channel), width.output - first);
                    unroll::<PIXELS>(
                        #[inline(always)]
                        |pixel| {
                            if pixel < pixels {
                                // SAFETY: the line of the result was checked to have these channels of all its pixels.
                                unsafe { epilogue.store(sums[pixel], to, count) };
                                to = to.wrapping_add(channels);
                            }
                        },
                    );
                }
            }
        },
    );
}
