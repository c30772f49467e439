//! The register tile of the NHWC depthwise convolution: a strip of 7 neighbouring output pixels × 1 or 2 vectors of channels.
//!
//! For one row of the kernel, the strip covers `6·stride + taps` input pixels. Each is loaded once, and multiplied by every tap that
//! meets it. With 7 taps, the accumulators, the taps and the pixel take 15 of AVX2's 16 registers.

use std::ops::Range;

use crate::{
    caches::l2_bytes,
    gemm::TileStore,
    matrix::{MatrixMut, Shape},
    products::operands::RowsOfB,
    simd::{Lane, Vector},
    span::{Span, opaque, prefetch},
};

/// The output pixels of a strip.
pub(super) const STRIP: usize = 7;

const F32_PER_LINE: usize = 16;

/// Evaluates `$body` with the taps of a kernel's row and the stride as constants. Gives `None` if there is no kernel for them.
macro_rules! with_row_shape {
    ($taps:expr, $stride:expr, |$TAPS:ident, $STRIDE:ident| $body:expr) => {
        with_row_shape!(@among ($taps, $stride), $TAPS, $STRIDE, $body, (1, 1), (2, 1), (3, 1), (5, 1), (7, 1), (3, 2), (5, 2))
    };
    (@among $shape:expr, $TAPS:ident, $STRIDE:ident, $body:expr, $(($taps:literal, $stride:literal)),*) => {
        match $shape {
            $(($taps, $stride) => {
                const $TAPS: usize = $taps;
                const $STRIDE: usize = $stride;
                Some($body)
            })*
            _ => None,
        }
    };
}
pub(super) use with_row_shape;

/// Evaluates `$body` over all channels: `$N` whole vectors at a time, as many as there are registers for, with `$tail` as `None`, and
/// then single vectors with `$tail` as the number of their lanes.
macro_rules! for_each_channel_block {
    ($channels:expr, |$N:ident, $channel:ident, $tail:ident| $body:expr) => {{
        let mut $channel = 0;
        if const { V::LANES == 8 } {
            for_each_channel_block!(1, None, $channel + V::LANES <= $channels, $N, $channel, $tail, $body);
        } else {
            for_each_channel_block!(
                2,
                None,
                $channel + 2 * V::LANES <= $channels,
                $N,
                $channel,
                $tail,
                $body
            );
        }
        for_each_channel_block!(
            1,
            Some(V::LANES.min($channels - $channel)),
            $channel < $channels,
            $N,
            $channel,
            $tail,
            $body
        );
    }};
    ($vectors:literal, $lanes:expr, $condition:expr, $N:ident, $channel:ident, $tail:ident, $body:expr) => {
        while $condition {
            const $N: usize = $vectors;
            let $tail = $lanes;
            $body;
            $channel += $vectors * V::LANES;
        }
    };
}

/// A row of the kernel that does not lie in the padding above or below the input.
#[derive(Clone, Copy, Default)]
pub(super) struct KernelRow {
    /// The offset in the input of the pixel that its first tap meets for the run's first output.
    pub offset: isize,
    pub first_tap: usize,
}

/// Neighbouring output pixels of one row. Whoever makes it has checked the valid pixels of `input`, and all rows of `b`.
pub(super) struct PixelRun<'a, S> {
    pub input: Span<'a, S>,
    pub kernel_rows: &'a [KernelRow],
    /// Which of the input pixels under the run are not padding, and the distance between them.
    pub valid_pixels: Range<usize>,
    pub pixel_stride: isize,
    /// The indices of the outputs within their tile or block.
    pub outputs: Range<usize>,
    /// A row for each tap, or in the weight's gradient for each output.
    pub b: RowsOfB<'a, S>,
    pub channels: usize,
}

/// A bit for each pixel under a strip of `outputs` that the usual padding, half a kernel at either end, never reaches.
const fn inner_pixels(outputs: usize, taps: usize, stride: usize) -> u32 {
    let (pixels, padding) = ((outputs - 1) * stride + taps, taps / 2);
    (1 << (pixels - padding)) - (1 << padding)
}

/// Loads each input pixel under a strip of `M` outputs, and calls `meet(output, tap, pixel)` for every pair that reads it. Bit `i`
/// of `mask` or of `known` is set if pixel `i` is not padding. The latter is a constant, whose pixels need no test.
///
/// # Safety
/// Each such pixel must have `N` vectors, or else `tail` lanes of one.
#[inline(always)]
unsafe fn slide<V: Vector, const M: usize, const N: usize, const TAPS: usize, const STRIDE: usize>(
    mut pixel: *const V::Scalar,
    pixel_stride: isize,
    [mask, known]: [u32; 2],
    tail: Option<usize>,
    mut meet: impl FnMut(usize, usize, [V; N]),
) {
    // Otherwise the compiler tests all the bits outside the loop, and keeps each answer in a register.
    let mask = opaque(std::ptr::without_provenance::<u8>(mask as usize)).addr();
    macro_rules! pixels {
        ($($index:literal)*) => {$(
            if $index < (M - 1) * STRIDE + TAPS {
                if known & 1 << $index != 0 || mask & 1 << $index != 0 {
                    // SAFETY: the caller's promise.
                    let value = unsafe { match tail { Some(lanes) => [V::read_masked(pixel, lanes); N], None => read_vectors(pixel) } };
                    for tap in 0..TAPS {
                        let window_start = usize::wrapping_sub($index, tap);
                        if window_start.is_multiple_of(STRIDE) && window_start / STRIDE < M {
                            meet(window_start / STRIDE, tap, value);
                        }
                    }
                }
                pixel = opaque(pixel.wrapping_offset(pixel_stride));
            }
        )*};
    }
    // Written out, since the compiler would not unroll so long a loop, and the accumulators would then leave their registers.
    pixels!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
    let _ = pixel;
}

/// # Safety
/// `N` vectors must be readable.
#[inline(always)]
unsafe fn read_vectors<V: Vector, const N: usize>(from: *const V::Scalar) -> [V; N] {
    let mut vectors = [V::zero(); N];
    for (n, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *vector = unsafe { V::read(from.add(n * V::LANES), V::LANES) };
    }
    vectors
}

impl<S: Lane> PixelRun<'_, S> {
    /// For the strip of `count` outputs from `first` on: its first input pixel, before a kernel row's offset, and its mask.
    #[inline(always)]
    fn strip<const TAPS: usize, const STRIDE: usize>(&self, first: usize, count: usize) -> (*const S, u32) {
        let (pixel, pixels) = ((first - self.outputs.start) * STRIDE, (count - 1) * STRIDE + TAPS);
        let bits_below = |end: usize| (1 << end.saturating_sub(pixel).min(pixels)) - 1;
        let mask = bits_below(self.valid_pixels.end) & !bits_below(self.valid_pixels.start);
        (self.input.as_ptr().wrapping_offset(self.pixel_stride * pixel as isize), mask)
    }

    /// Prefetches `len` channels of the pixels that the strip after the one at `pixel` will be the first to read. The hardware's
    /// prefetcher does not follow the order in which a strip goes through memory.
    #[inline(always)]
    fn prefetch_next_strip<const TAPS: usize, const STRIDE: usize>(&self, pixel: *const S, len: usize) {
        for row in self.kernel_rows.iter().rev().take(STRIDE) {
            for ahead in (0..STRIP * STRIDE).map(|index| (STRIP * STRIDE + TAPS - 1 + index) as isize) {
                let first = pixel.wrapping_offset(row.offset + ahead * self.pixel_stride);
                (0..len.div_ceil(F32_PER_LINE))
                    .for_each(|line| prefetch(first.wrapping_add(line * F32_PER_LINE)));
            }
        }
    }

    /// Computes the run's outputs.
    #[inline(never)]
    pub(super) fn convolve<V: Vector<Scalar = S>, const TAPS: usize, const STRIDE: usize>(
        &self,
        store: &TileStore<'_, S>,
    ) {
        if const { !V::NATIVE } {
            return;
        }
        assert!(self.outputs.end <= store.shape().rows && self.channels == store.shape().columns);
        let exceeds_l2 = self.input.len() * size_of::<S>() > 2 * l2_bytes();
        V::vectorize(
            #[inline(always)]
            move || {
                let Range { start, end } = self.outputs;
                for strip in 0..self.outputs.len().div_ceil(STRIP) {
                    // The last strip overlaps the one before, so that it is whole too.
                    let (first, count) = (
                        (start + strip * STRIP).min(end.saturating_sub(STRIP)).max(start),
                        STRIP.min(end - start),
                    );
                    let (pixel, mask) = self.strip::<TAPS, STRIDE>(first, count);
                    let inner = const { inner_pixels(STRIP, TAPS, STRIDE) };
                    // SAFETY: the valid pixels and all taps were checked when the run was made, and the store has these results.
                    unsafe {
                        // Without the tests between them, the compiler would load the pixels of 7 taps ahead, and spill.
                        if TAPS < 7 && count == STRIP && mask & inner == inner {
                            self.convolve_strip::<V, TAPS, STRIDE>(
                                store,
                                first..first + STRIP,
                                pixel,
                                [mask, inner],
                                exceeds_l2,
                            );
                        } else {
                            self.convolve_strip::<V, TAPS, STRIDE>(
                                store,
                                first..first + count,
                                pixel,
                                [mask, 0],
                                exceeds_l2,
                            );
                        }
                    }
                }
            },
        );
    }

    /// Computes some `outputs` in all channels. See [`slide`] for `masks`.
    ///
    /// # Safety
    /// They must be at most a strip of the run, which [`Self::strip`] has described, and `store` must have them.
    #[inline(always)]
    unsafe fn convolve_strip<V: Vector<Scalar = S>, const TAPS: usize, const STRIDE: usize>(
        &self,
        store: &TileStore<'_, S>,
        outputs: Range<usize>,
        pixel: *const S,
        masks: [u32; 2],
        prefetches: bool,
    ) {
        let &Self { kernel_rows, pixel_stride, b: weights, channels, .. } = self;
        let (first, count) = (outputs.start, outputs.end - outputs.start);
        // SAFETY: the caller's promise.
        for_each_channel_block!(channels, |N, channel, tail| unsafe {
            if prefetches && channel.is_multiple_of(F32_PER_LINE) {
                self.prefetch_next_strip::<TAPS, STRIDE>(pixel.wrapping_add(channel), N * V::LANES);
                if first + 2 * STRIP <= store.shape().rows {
                    store.prefetch::<STRIP>(first + STRIP, channel, N * V::LANES);
                }
            }
            let mut sums = [[V::zero(); N]; STRIP];
            for row in kernel_rows {
                let mut taps = [[V::zero(); N]; TAPS];
                for (index, tap) in taps.iter_mut().enumerate() {
                    let offset = *weights.k_offsets.as_ptr().add(row.first_tap + index);
                    *tap = read_vectors(weights.data.as_ptr().add(offset + channel));
                }
                slide::<V, STRIP, N, TAPS, STRIDE>(
                    pixel.wrapping_offset(row.offset).wrapping_add(channel),
                    pixel_stride,
                    masks,
                    tail,
                    #[inline(always)]
                    |output, tap, value| {
                        for n in 0..N {
                            sums[output][n] = value[n].mul_add(taps[tap][n], sums[output][n]);
                        }
                    },
                );
            }
            store.write::<V, STRIP, N, false>(sums, first, channel, count)
        });
    }

    /// Adds the run's part of the weight's gradient to `sums`, which has a row for each tap.
    #[inline(never)]
    pub(super) fn add_weight_gradient<V: Vector<Scalar = S>, const TAPS: usize, const STRIDE: usize>(
        &self,
        sums: MatrixMut<'_, S>,
    ) {
        if const { !V::NATIVE || TAPS <= 2 } {
            return;
        }
        let taps = self.kernel_rows.last().map_or(0, |row| row.first_tap + TAPS);
        let (pitch, sums) =
            (sums.pitch, sums.pointer(Shape::new(taps, self.channels.next_multiple_of(V::LANES))));
        V::vectorize(
            #[inline(always)]
            move || {
                let mut first = self.outputs.start;
                // SAFETY: the valid pixels and all gradients were checked when the run was made, and the sums were checked here.
                unsafe {
                    while first + STRIP <= self.outputs.end {
                        for_each_channel_block!(self.channels, |N, channel, tail| {
                            self.add_strip::<V, STRIP, N, TAPS, STRIDE>(first, channel, tail, sums, pitch)
                        });
                        first += STRIP;
                    }
                    // The rest go one by one. A partly filled strip would multiply pixels by zeros, which turns an infinity into NaN.
                    for output in first..self.outputs.end {
                        for channel in (0..self.channels.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
                            let tail = Some(V::LANES.min(self.channels - channel));
                            self.add_strip::<V, 1, 1, TAPS, STRIDE>(output, channel, tail, sums, pitch);
                        }
                    }
                }
            },
        );
    }

    /// # Safety
    /// The run must have `M` outputs from `first` on and these channels, and `sums` whole vectors of them for every tap.
    #[inline(always)]
    unsafe fn add_strip<
        V: Vector<Scalar = S>,
        const M: usize,
        const N: usize,
        const TAPS: usize,
        const STRIDE: usize,
    >(
        &self,
        first: usize,
        channel: usize,
        tail: Option<usize>,
        sums: *mut S,
        pitch: usize,
    ) {
        let (pixel, mask) = self.strip::<TAPS, STRIDE>(first, M);
        // SAFETY: the caller's promise.
        unsafe {
            let mut gradients = [[V::zero(); N]; M];
            for (output, gradient) in gradients.iter_mut().enumerate() {
                let offset = *self.b.k_offsets.as_ptr().add(first + output);
                *gradient = read_vectors(self.b.data.as_ptr().add(offset + channel));
            }
            for row in self.kernel_rows {
                let mut row_sums = [[V::zero(); N]; TAPS];
                slide::<V, M, N, TAPS, STRIDE>(
                    pixel.wrapping_offset(row.offset).wrapping_add(channel),
                    self.pixel_stride,
                    [mask, 0],
                    tail,
                    #[inline(always)]
                    |output, tap, value| {
                        for n in 0..N {
                            row_sums[tap][n] = value[n].mul_add(gradients[output][n], row_sums[tap][n]);
                        }
                    },
                );
                for (tap, tap_sums) in row_sums.iter().enumerate() {
                    for (n, &sum) in tap_sums.iter().enumerate() {
                        let total = sums.add((row.first_tap + tap) * pitch + channel + n * V::LANES);
                        (V::read(total, V::LANES) + sum).write(total, V::LANES);
                    }
                }
            }
        }
    }
}
