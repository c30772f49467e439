//! The 8-bit implicit GEMM: M runs over the result's pixels, K over taps and channels, and N over filters.
//!
//! ```text
//! in parallel, for each group × MC pixels × NC filters
//!     A: the input in place if there is one tap, and otherwise its im2col copy
//!     for each NR filters, and each strip of MR pixels
//!         sums stay in registers over all of K:  sums[m][n] += broadcast(a[m][k..k + 4]) · b[k..k + 4][n]
//!         requantize and store
//! ```
//!
//! MR × NR is 6 × 4 vectors with 32 registers, and 6 × 2 with 16. AVX2's dot product of bytes saturates, so without VNNI both operands
//! are widened to i16.

use std::{
    ops::Range,
    sync::atomic::{Ordering, compiler_fence},
};

use bytemuck::{Pod, Zeroable};
use polyop_ops::quantized::IntegerConvShape;

use super::call::{ConvCall, pixel_strides};
use crate::{
    blocking::{balanced_size, blocks_of, nth_block},
    caches::l2_bytes,
    scratch::Scratch,
    simd::{ByteDot, IntVector},
    span::{Span, SpanMut, opaque},
};

const MR: usize = 6;

/// The fewest and the most pixels of a tile.
const MIN_MC: usize = 8 * MR;
const MAX_MC: usize = 64 * MR;

const TASKS_PER_THREAD: usize = 2;

/// One pixel of a tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Row {
    /// Where its row of A starts, and where its results go, as indices into their spans.
    a: usize,
    out: usize,
    /// `Σ a`, if the weight has zero points.
    sum: isize,
}

/// Calls `visit` with the image and the three coordinates of each of `pixels`, which are counted through the whole batch.
#[inline(always)]
fn for_each_pixel(shape: &IntegerConvShape, pixels: Range<usize>, mut visit: impl FnMut(usize, [usize; 4])) {
    let [depth, height, width] = shape.axes.map(|axis| axis.output);
    let line = pixels.start / width;
    let mut at = [line / height / depth, line / height % depth, line % height, pixels.start % width];
    for index in 0..pixels.len() {
        visit(index, at);
        at = match at {
            [n, d, h, w] if w + 1 < width => [n, d, h, w + 1],
            [n, d, h, _] if h + 1 < height => [n, d, h + 1, 0],
            [n, d, ..] if d + 1 < depth => [n, d + 1, 0, 0],
            [n, ..] => [n + 1, 0, 0, 0],
        };
    }
}

#[inline(always)]
fn offset(at: [usize; 4], strides: [isize; 4]) -> isize {
    at.into_iter().zip(strides).fold(0, |sum, (index, stride)| sum + index as isize * stride)
}

/// Copies the K values of the window of one pixel to `to`. `origin` is the offset of the group in the input.
#[inline(always)]
fn im2col(
    call: &ConvCall<'_>,
    (origin, strides): (isize, [isize; 4]),
    [n, d, h, w]: [usize; 4],
    to: SpanMut<'_, u8>,
) {
    let (channels, [depth, height, width]) = (call.shape.channels, &call.shape.axes);
    let line_len = width.kernel * channels;
    // The taps of one line are one run of bytes, if none of them is padding.
    let is_dense = width.dilation == 1 && strides[3] == channels as isize;
    let run_start = width.source(w, 0).filter(|_| is_dense && width.source(w, width.kernel - 1).is_some());
    for tap_d in 0..depth.kernel {
        for tap_h in 0..height.kernel {
            let line = to.slice((tap_d * height.kernel + tap_h) * line_len, line_len);
            let Some((d, h)) = depth.source(d, tap_d).zip(height.source(h, tap_h)) else {
                line.fill(call.padding);
                continue;
            };
            if let Some(w) = run_start {
                call.copy_input(origin + offset([n, d, h, w], strides), line);
                continue;
            }
            for tap_w in 0..width.kernel {
                let tap = line.slice(tap_w * channels, channels);
                match width.source(w, tap_w) {
                    Some(w) => call.copy_input(origin + offset([n, d, h, w], strides), tap),
                    None => tap.fill(call.padding),
                }
            }
        }
    }
}

/// Fills `rows` for some `pixels` of a `group`. Gives the bytes that they index, which are the input's or those of `copy`.
#[inline(always)]
fn prepare_rows<'a, I: IntVector>(
    call: &'a ConvCall<'_>,
    (group, pixels): (usize, Range<usize>),
    rows: &mut [Row],
    copy: &'a mut Scratch,
) -> Span<'a, u8> {
    let (shape, k, widens) = (&call.shape, call.packing.k, I::DOT == ByteDot::Maddubs);
    let (input_strides, out_strides) = (pixel_strides(&call.input_layout), pixel_strides(&call.out_layout));
    let [input_origin, out_origin] =
        [call.input_layout, call.out_layout].map(|it| group as isize * it.strides()[1]);
    let is_pointwise = shape
        .axes
        .iter()
        .all(|axis| axis.kernel == 1 && axis.begin == 0 && axis.source(axis.output - 1, 0).is_some());
    let is_in_place = is_pointwise && call.flip == 0 && !widens && k.is_multiple_of(4) && k > 0;
    // An odd number of cache lines keeps the rows of a strip in different cache sets.
    let pitch = if is_in_place { 0 } else { ((4 * call.packing.steps()).div_ceil(64) | 1) * 64 };
    let [copy, narrow] = copy.spans::<u8, 2>([pixels.len() * pitch, if widens { k } else { 0 }]);
    let [depth, height, width] = shape.axes.map(|axis| axis.stride);
    for_each_pixel(
        shape,
        pixels,
        #[inline(always)]
        |index, at @ [n, d, h, w]| {
            let (a, bytes) = if is_in_place {
                let offset = input_origin + offset([n, d * depth, h * height, w * width], input_strides);
                (call.input.index(offset), call.input_run(offset, k))
            } else {
                let bytes = if widens { narrow } else { copy.slice(index * pitch, k) };
                if k > 0 {
                    im2col(call, (input_origin, input_strides), at, bytes);
                }
                if widens {
                    copy.slice(index * pitch, 2 * k).as_halves().update_from(*bytes, |_, byte| byte.into());
                }
                (index * pitch, *bytes)
            };
            let value =
                |byte: u8| if I::DOT == ByteDot::Sdot { byte.cast_signed().into() } else { i32::from(byte) };
            let sum = if call.requantizer.has_weight_zeros {
                bytes.fold(0_i32, |sum, byte| sum.wrapping_add(value(byte)))
            } else {
                0
            };
            rows[index] =
                Row { a, out: call.out.index(out_origin + offset(at, out_strides)), sum: sum as isize };
        },
    );
    if is_in_place { call.input.span() } else { *copy }
}

pub(super) fn run<I: IntVector>(call: &ConvCall<'_>) {
    let (shape, packing) = (&call.shape, &call.packing);
    let (pixels, panels, nr_panels) =
        (shape.batch * shape.pixels(), packing.panels(), if I::HAS_32_REGISTERS { 4 } else { 2 });
    // A tile of A takes a quarter of the L2. The threads share the pixels if each then still gets enough for the weights that it reads.
    let wanted_tasks = (TASKS_PER_THREAD * call.team.size()).div_ceil(shape.groups);
    let fitting = (l2_bytes() / 4 / (4 * packing.steps()).max(1)).clamp(MIN_MC, MAX_MC);
    let mc = balanced_size(
        pixels,
        fitting.min(pixels.div_ceil(wanted_tasks).max(packing.columns).max(MIN_MC)),
        MR,
    );
    let row_tiles = pixels.div_ceil(mc);
    let nc_panels = panels.div_ceil(wanted_tasks.div_ceil(row_tiles)).next_multiple_of(nr_panels);
    let column_tiles = panels.div_ceil(nc_panels);

    call.team.for_each(shape.groups * column_tiles * row_tiles, &|task| {
        let (group, own_pixels) = (task / row_tiles / column_tiles, nth_block(pixels, mc, task % row_tiles));
        let (mut table, mut copy) = (Scratch::take(), Scratch::take());
        let [rows] = table.arrays::<usize, 1>(3 * own_pixels.len()).map(bytemuck::cast_slice_mut::<_, Row>);
        let a = I::vectorize(
            #[inline(always)]
            || prepare_rows::<I>(call, (group, own_pixels), rows, &mut copy),
        );
        // SAFETY: each task has filters of its own for its pixels.
        let out = unsafe { call.out.claim() }.span_mut::<u8>();
        for own in blocks_of(nth_block(panels, nc_panels, task / row_tiles % column_tiles), nr_panels) {
            let tile = Tile { call, a, out, panel: group * panels + own.start, column: own.start * I::LANES };
            match own.len() {
                1 => tile.multiply::<I, 1>(rows),
                3 if const { I::HAS_32_REGISTERS } => tile.multiply::<I, 3>(rows),
                4 if const { I::HAS_32_REGISTERS } => tile.multiply::<I, 4>(rows),
                _ => tile.multiply::<I, 2>(rows),
            }
        }
    });
}

/// Some neighbouring panels, and the memory of the pixels that they are multiplied with.
#[derive(Clone, Copy)]
struct Tile<'a> {
    call: &'a ConvCall<'a>,
    a: Span<'a, u8>,
    out: SpanMut<'a, u8>,
    /// The first panel among those of all groups, and its first filter within its group.
    panel: usize,
    column: usize,
}

impl Tile<'_> {
    /// The loop over the strips, for `N` panels.
    #[inline(never)]
    fn multiply<I: IntVector, const N: usize>(self, rows: &[Row]) {
        I::vectorize(
            #[inline(always)]
            move || {
                for strip in rows.chunks(MR) {
                    if strip.len() <= 2 {
                        strip.iter().for_each(
                            #[inline(always)]
                            |&row| self.microkernel::<I, 1, N>([row]),
                        );
                    } else {
                        // A short strip repeats its last row, which writes the same results again.
                        self.microkernel::<I, MR, N>(std::array::from_fn(|m| strip[m.min(strip.len() - 1)]));
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn microkernel<I: IntVector, const M: usize, const N: usize>(self, rows: [Row; M]) {
        let ConvCall { packing, requantizer, weights, .. } = self.call;
        let (steps, panel_len) = (packing.steps(), packing.panel_len());
        let b = Span::new(weights).pointer(self.panel * panel_len, N * panel_len);
        let (mut a_rows, mut b_panels, mut sums) = ([self.a.as_ptr(); M], [b; N], [[I::splat(0); N]; M]);
        for m in 0..M {
            a_rows[m] = opaque(self.a.pointer(rows[m].a, 4 * steps));
        }
        for n in 0..N {
            b_panels[n] = opaque(b.wrapping_add(n * panel_len + I::LANES));
            let start = requantizer.start(self.panel + n);
            sums.iter_mut().for_each(|sums| sums[n] = start);
        }
        for step in 0..steps {
            // SAFETY: the rows and the panels were checked to have so many steps.
            unsafe {
                let mut b = [I::splat(0); N];
                for n in 0..N {
                    b[n] = I::read(b_panels[n].add(step.wrapping_mul(I::LANES)));
                }
                for m in 0..M {
                    let a = I::splat(a_rows[m].cast::<i32>().add(step).read_unaligned());
                    for n in 0..N {
                        sums[m][n] = if I::DOT == ByteDot::Maddubs {
                            sums[m][n].dot_halves(a, b[n])
                        } else {
                            sums[m][n].dot_bytes(a, b[n])
                        };
                    }
                }
            }
            compiler_fence(Ordering::SeqCst);
        }
        if requantizer.has_weight_zeros {
            for n in 0..N {
                for m in 0..M {
                    sums[m][n] = sums[m][n]
                        .sub(I::splat(rows[m].sum as i32).mul(requantizer.weight_zeros(self.panel + n)));
                }
            }
        }
        for n in 0..N {
            let (epilogue, column) = (requantizer.epilogue::<I>(self.panel + n), self.column + n * I::LANES);
            // Only the last panel can be partial.
            let count = if n + 1 < N { I::LANES } else { packing.columns - column };
            for m in 0..M {
                epilogue.store(sums[m][n], self.out, rows[m].out + column, count);
            }
        }
    }
}
