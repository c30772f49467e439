//! The 8-bit depthwise convolution in NHWC, with one channel in each lane.
//!
//! ```text
//! in parallel, for some lines of the result
//!     for each line: copy the input lines that its taps read, with their padding, unless the line before has copied them
//!         for each vector of channels, and each 8 pixels
//!             for each tap: sums[pixel] += widen(input[pixel·stride + tap]) · (weight[tap] − its zero point)
//!             requantize and store
//! ```

use polyop_ops::{products::Axis, quantized::IntegerConvShape};

use super::call::{ConvCall, pixel_strides};
use crate::{
    blocking::nth_block,
    scratch::Scratch,
    simd::{IntVector, MAX_LANES},
    span::{Span, SpanMut},
};

/// The pixels of a register tile.
const PIXELS: usize = 8;

const TASKS_PER_THREAD: usize = 2;

/// The most lines that a window may span.
const MAX_LINES: usize = 64;

/// The pixels of a padded input line, with room for a last, partial register tile.
fn padded_width(width: &Axis) -> usize {
    let last_window = (width.output.next_multiple_of(PIXELS) - 1).saturating_mul(width.stride);
    last_window.saturating_add((width.kernel - 1).saturating_mul(width.dilation)).saturating_add(1)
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
                    let pixels = width.input.min(padded_width(width).saturating_sub(width.begin));
                    if pixels > 0 {
                        call.copy_input(
                            offset,
                            self.bytes.slice(free * self.pitch + width.begin * channels, pixels * channels),
                        );
                    }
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
    let lines_per_task = lines.div_ceil(TASKS_PER_THREAD * call.team.size());
    let pitch = ((padded_width(width) * channels + MAX_LANES).div_ceil(64) | 1) * 64;
    let ([image, plane, row, _], [out_image, out_plane, out_row, _]) =
        (pixel_strides(&call.input_layout), pixel_strides(&call.out_layout));
    call.team.for_each(lines.div_ceil(lines_per_task), &|task| {
        let mut scratch = Scratch::take();
        let [bytes] = scratch.spans::<u8, 1>([(window_lines + 1) * pitch]);
        bytes.fill(call.padding);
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
                || {
                    cache.fetch(call, &wanted[..window_lines], &mut starts);
                    convolve_line::<I>(
                        call,
                        *bytes,
                        &starts[..window_lines],
                        out.slice(first, width.output * channels),
                    );
                },
            );
        }
    });
}

/// `starts` has the place in `lines` of each line of the window.
#[inline(always)]
fn convolve_line<I: IntVector>(
    call: &ConvCall<'_>,
    lines: Span<'_, u8>,
    starts: &[usize],
    out: SpanMut<'_, u8>,
) {
    let (channels, width, requantizer) = (call.shape.groups, &call.shape.axes[2], &call.requantizer);
    let (pixel_step, tap_step) = (width.stride * channels, width.dilation.wrapping_mul(channels));
    let reach = (PIXELS - 1) * pixel_step + (width.kernel - 1) * tap_step + I::LANES;
    for (panel, weights) in
        call.weights.chunks(call.packing.panel_len()).take(call.packing.panels()).enumerate()
    {
        let (channel, zeros, epilogue) =
            (panel * I::LANES, requantizer.weight_zeros::<I>(panel), requantizer.epilogue::<I>(panel));
        let weights = Span::new(weights).pointer(I::LANES, starts.len() * width.kernel * I::LANES);
        for first in (0..width.output).step_by(PIXELS) {
            let (mut sums, mut weights) = ([requantizer.start::<I>(panel); PIXELS], weights);
            for start in starts {
                let mut input = lines.pointer(start + first * pixel_step + channel, reach);
                for _ in 0..width.kernel {
                    // SAFETY: the panel was checked to have every tap, and the line to reach the last tap of the last pixel.
                    unsafe {
                        let weight = I::read(weights).sub(zeros);
                        for (pixel, sum) in sums.iter_mut().enumerate() {
                            *sum = sum.mul_add_small(
                                I::read_bytes(input.add(pixel.wrapping_mul(pixel_step))),
                                weight,
                            );
                        }
                    }
                    (weights, input) = (weights.wrapping_add(I::LANES), input.wrapping_add(tap_step));
                }
            }
            for (pixel, sums) in sums.into_iter().enumerate() {
                if first + pixel < width.output {
                    epilogue.store(sums, out, (first + pixel) * channels + channel, channels - channel);
                }
            }
        }
    }
}
