//! The gradient of a maximum as a scatter-add through a ring buffer: `grad_input[indices[o]] += dy[o]`.
//!
//! Indices advance through an image with their windows, so only a few rows of `grad_input` are live at a time.
//! Those are summed in a ring buffer in L2, in the accumulator's precision. Each pixel is written once, when the
//! ring moves past it, so `grad_input` is never cleared or read, and can take non-temporal stores.
//!
//! ```text
//! for each image
//!     for each batch of 32 values of dy
//!         compute their places in the ring and check their indices, in vectors; then add them, one by one
//!         at an index beyond the ring: write out the oldest pixels, and zero their slots
//!     write out the rest
//! ```
//!
//! Any index in the plane is valid. One that lies behind the ring is added in `grad_input` itself.

use std::ops::Range;

use polyop_handle::Element;

use super::bands::Band;
use crate::{
    caches::{LINE_BYTES, l1_elements},
    pooling::{
        forward::argmax::{self, ArgMaxOutputs},
        plan::Plan,
        tiling::Tile,
    },
    scratch::Scratch,
    simd::{self, Lane, Store, Vector, cast, fence, fill},
    span::{Span, SpanMut},
};

/// The largest ring. It shares the L2 with `dy` and the indices.
const RING_BYTES: usize = 256 << 10;

/// The least that the ring moves by, so that writing out runs at full speed.
const ADVANCE_BYTES: usize = 12 << 10;

/// The values whose indices are checked together.
const BATCH: usize = 32;

/// In elements of `dy` and of the indices.
const PREFETCH_DISTANCE: usize = 256;

/// Where the indices come from.
#[derive(Clone, Copy)]
pub(super) enum Indices<'a, T> {
    Given(&'a [i64]),
    /// There are none, so the maxima are searched again in this input, a row at a time.
    Recomputed(&'a [T]),
}

/// The size of the ring, in pixels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ring {
    /// A power of two.
    pixels: usize,
    /// When an index lies beyond the ring, the ring moves until it holds this many pixels from that index on.
    advance: usize,
    /// Whether an index inside its window is always in the ring. If not, some sums are made in the output.
    pub holds_windows: bool,
}

impl Ring {
    /// The pixels that are live at a time: a window's span along the outermost spatial axis, times all that is
    /// inside that axis.
    fn live_pixels(plan: &Plan) -> usize {
        let axes = plan.geometry.axes;
        let outermost = axes.iter().position(|axis| axis.input > 1).unwrap_or(2);
        axes[outermost].span().min(axes[outermost].input)
            * axes[outermost + 1..].iter().map(|axis| axis.input).product::<usize>()
    }

    /// The most channels whose ring holds the windows.
    pub(super) fn max_channels(plan: &Plan) -> usize {
        RING_BYTES / simd::lane_size(plan.dtype) / (Self::live_pixels(plan) + 1).next_power_of_two()
    }

    pub(super) fn new(plan: &Plan, channels: usize) -> Self {
        let live = Self::live_pixels(plan);
        let pixel_bytes = channels * simd::lane_size(plan.dtype);
        let advance = ADVANCE_BYTES.div_ceil(pixel_bytes);
        let pixels = (live + advance).next_power_of_two().min(1 << (RING_BYTES / pixel_bytes).ilog2());
        let holds_windows = live < pixels;
        Self {
            pixels,
            advance: advance.min(if holds_windows { pixels - live } else { pixels / 2 }),
            holds_windows,
        }
    }
}

/// The state of the scatter for the tile's `channels` of one image, which has `all_channels`.
struct Accumulator<'a, V: Vector, T> {
    ring: Ring,
    store: Store,
    /// The ring.
    sums: SpanMut<'a, V::Scalar>,
    /// The image in `grad_input`, from the first of the tile's channels on.
    image: SpanMut<'a, T>,
    all_channels: usize,
    channels: usize,
    pixels: usize,
    /// The pixels that it writes. The sums of any others are dropped.
    owned: Range<usize>,
    /// The pixels before this one are written out, and the ring holds those from it on.
    written: usize,
}

impl<V: Vector, T: Element> Accumulator<'_, V, T> {
    /// Writes out the pixels before `end`.
    #[inline(never)]
    fn write_until(&mut self, end: usize) {
        V::vectorize(
            #[inline(always)]
            || {
                while self.written < end {
                    let slot = self.written & (self.ring.pixels - 1);
                    let edges =
                        [self.owned.start, self.owned.end].into_iter().filter(|&edge| edge > self.written);
                    let count = if self.channels == self.all_channels {
                        (edges.fold(end, usize::min) - self.written).min(self.ring.pixels - slot)
                    } else {
                        1
                    };
                    let sums = self.sums.slice(slot * self.channels, count * self.channels);
                    if self.owned.contains(&self.written) {
                        fill(
                            self.image.slice(self.written * self.all_channels, sums.len()),
                            self.store,
                            #[inline(always)]
                            |at| V::load(*sums, at),
                        );
                    }
                    sums.fill_zeros();
                    self.written += count;
                }
            },
        );
    }

    /// Adds `pixels` pixels of `dy`. Both spans start at the first of the tile's channels. The error is an index
    /// that is out of range.
    #[inline(always)]
    fn add(&mut self, dy: Span<'_, T>, indices: Span<'_, i64>, pixels: usize) -> Result<(), i64> {
        if self.all_channels == 1 {
            return self.add_run(dy.slice(0, pixels), indices.slice(0, pixels), 1, 0);
        }
        let (stride, len) = (self.all_channels, self.channels);
        for pixel in 0..pixels {
            self.add_run(dy.slice(pixel * stride, len), indices.slice(pixel * stride, len), len, 1)?;
        }
        Ok(())
    }

    /// Value `i` belongs to channel `i·step`.
    #[inline(always)]
    fn add_run(
        &mut self,
        dy: Span<'_, T>,
        indices: Span<'_, i64>,
        channels: usize,
        step: usize,
    ) -> Result<(), i64> {
        let sums = self.sums;
        let mask = self.ring.pixels - 1;
        let mut at = 0;
        while at < dy.len() {
            // The ring holds `held` pixels from `first` on.
            let first = self.written as u64;
            let held = self.ring.pixels.min(self.pixels - self.written) as u64;
            // The compiler vectorizes the loop that computes and checks the places, which leaves each value a load,
            // an addition and a store.
            while V::NATIVE && at + BATCH <= dy.len() {
                let (batch_indices, values) = (indices.slice(at, BATCH), dy.slice(at, BATCH));
                let mut places = [0; BATCH];
                let mut misses = 0;
                batch_indices.prefetch_range(PREFETCH_DISTANCE, BATCH);
                values.prefetch_range(PREFETCH_DISTANCE, BATCH);
                for (lane, place) in places.iter_mut().enumerate() {
                    misses |= u64::from((batch_indices.get(lane) as u64).wrapping_sub(first) >= held);
                    *place = (batch_indices.get(lane) as u32 & mask as u32)
                        .wrapping_mul(channels as u32)
                        .wrapping_add(((at + lane) * step) as u32);
                }
                if misses != 0 {
                    break;
                }
                // `black_box` makes it load the places from memory, which is faster than extracting them from vectors.
                for (lane, &place) in std::hint::black_box(&places).iter().enumerate() {
                    // SAFETY: the ring has all channels of the pixels that it holds.
                    unsafe {
                        let sum = sums.as_ptr().cast_mut().add(place as usize);
                        *sum = (*sum).add(cast(values.get(lane)));
                    }
                }
                at += BATCH;
            }
            // One unsigned comparison catches an index that is beyond the ring, behind it or out of range.
            while at < dy.len() && (indices.get(at) as u64).wrapping_sub(first) < held {
                let place = (indices.get(at) as usize & mask) * channels + at * step;
                sums.set(place, sums.get(place).add(cast(dy.get(at))));
                at += 1;
            }
            if at < dy.len() {
                at += self.miss(indices.get(at), at * step, dy.get(at))?;
            }
        }
        Ok(())
    }

    /// Handles an index outside the ring: moves the ring up to it, or adds `value` behind the ring. It gives how
    /// many values it added.
    #[cold]
    fn miss(&mut self, index: i64, channel: usize, value: T) -> Result<usize, i64> {
        let pixel = usize::try_from(index).ok().filter(|&pixel| pixel < self.pixels).ok_or(index)?;
        if pixel >= self.written {
            // Where it can, it stops at the end of a cache line, since non-temporal stores to a part of a line are
            // slow.
            let end = pixel + self.ring.advance - self.ring.pixels;
            let past_line =
                (self.image.as_ptr().addr() / size_of::<T>() + end) % (LINE_BYTES / size_of::<T>());
            let aligns = self.all_channels == 1 && past_line < self.ring.advance;
            self.write_until(if aligns { end - past_line } else { end });
            return Ok(0);
        }
        fence(self.store);
        let place = pixel * self.all_channels + channel;
        self.image.set(place, cast(cast::<T, V::Scalar>(self.image.get(place)).add(cast(value))));
        Ok(1)
    }
}

/// The rows of `tile` are images, of each of which it computes `band`.
pub(super) fn backward<V: Vector, T: Element>(
    plan: &Plan,
    (tile, band): (&Tile, &Band),
    ring: Ring,
    store: Store,
    dy: Span<'_, T>,
    source: Indices<'_, T>,
    grad_input: SpanMut<'_, T>,
) -> Result<(), i64> {
    let (all_channels, channels) = (plan.channels, tile.channels.len());
    let width = plan.width().output;
    let (pixels, outputs) = (plan.geometry.input_plane(), plan.geometry.output_plane());
    let (mut for_sums, mut for_indices) = (Scratch::take(), Scratch::take());
    let [sums] = for_sums.arrays(ring.pixels.min(pixels) * channels).map(SpanMut::new);

    let result = tile.rows.clone().try_for_each(|image| {
        // After a whole image the ring is all zeros again, but a band leaves the sums of the rows below it.
        if image == tile.rows.start || band.owned.end < pixels {
            sums.fill_zeros();
        }
        let own = grad_input.slice(
            image * pixels * all_channels + tile.channels.start,
            (pixels - 1) * all_channels + channels,
        );
        let mut accumulator = Accumulator::<V, T> {
            ring,
            store,
            sums,
            image: own,
            all_channels,
            channels,
            pixels,
            owned: band.owned.clone(),
            written: band.first_reached,
        };
        let mut done = band.outputs.start;
        while done < band.outputs.end {
            let origin = (image * outputs + done) * all_channels + tile.channels.start;
            let (indices, count) = match source {
                Indices::Given(indices) => (Span::new(&indices[origin..]), band.outputs.len()),
                Indices::Recomputed(input) => {
                    let [indices] = for_indices.arrays(l1_elements(size_of::<i64>())).map(SpanMut::new);
                    let row = (image * outputs + done) / width;
                    let x = done % width;
                    let count = (indices.len() / all_channels).clamp(1, width - x);
                    let row_part =
                        Tile { rows: row..row + 1, columns: x..x + count, channels: tile.channels.clone() };
                    argmax::find::<V, T>(
                        plan,
                        &row_part,
                        Span::new(input),
                        ArgMaxOutputs { values: None, indices, origin },
                    );
                    (*indices, count)
                }
            };
            V::vectorize(
                #[inline(always)]
                || accumulator.add(dy.slice(origin, dy.len() - origin), indices, count),
            )?;
            done += count;
        }
        accumulator.write_until(band.owned.end);
        Ok(())
    });
    fence(store);
    result
}
