//! The gradient of a maximum: each value of `grad_output` is added where its index points.

use std::ops::Range;

use polyop_handle::Element;

use super::{
    argmax::{self, Found},
    plan::{Plan, Tile},
};
use crate::{
    scratch::Scratch,
    simd::{Lane, Vector, cast},
    span::{Span, SpanMut},
};

/// How far ahead of the indices the gradient is zeroed: the zeros are still in the first-level cache when they are hit.
const ZEROED_AHEAD: usize = 8 << 10;

/// Where the indices come from.
#[derive(Clone, Copy)]
pub(super) enum Winners<'a, T> {
    Given(&'a [i64]),
    /// Found again in the input, a row at a time.
    Sought(&'a [T]),
}

/// Some channels of one image's gradient, zeroed on demand.
struct Gradient<'a, T> {
    image: SpanMut<'a, T>,
    all_channels: usize,
    channels: Range<usize>,
    pixels: usize,
    zeroed: usize,
}

impl<T: Element> Gradient<'_, T> {
    fn zero_until(&mut self, end: usize) {
        let (pixels, len) = (self.zeroed..end.min(self.pixels), self.channels.len());
        if len == self.all_channels {
            self.image.slice(pixels.start * len, pixels.len() * len).fill_zeros();
        } else {
            pixels.clone().for_each(|pixel| {
                self.image.slice(pixel * self.all_channels + self.channels.start, len).fill_zeros()
            });
        }
        self.zeroed = pixels.end;
    }

    /// Adds `pixels` of gradients. Both spans start at the first of this gradient's channels. Gives back an index that
    /// is out of range.
    #[inline(always)]
    fn add<A: Lane>(&mut self, dy: Span<'_, T>, indices: Span<'_, i64>, pixels: usize) -> Result<(), i64> {
        let (stride, first, len) = (self.all_channels, self.channels.start, self.channels.len());
        // With one channel, all pixels are one run.
        let (runs, run_len, step) = if stride == 1 { (1, pixels, 0) } else { (pixels, len, 1) };
        let (image, mut zeroed) = (self.image, self.zeroed as u64);
        for run in 0..runs {
            let (dy, indices) = (dy.slice(run * stride, run_len), indices.slice(run * stride, run_len));
            for at in 0..run_len {
                let index = indices.get(at);
                // One comparison finds both what is not yet zeroed and what is out of range.
                if index as u64 >= zeroed {
                    zeroed = self.reach(index)?;
                }
                let place = index as usize * stride + first + at * step;
                image.set(place, cast(cast::<T, A>(image.get(place)).add(cast(dy.get(at)))));
            }
        }
        Ok(())
    }

    #[cold]
    fn reach(&mut self, index: i64) -> Result<u64, i64> {
        let pixel = usize::try_from(index).ok().filter(|&pixel| pixel < self.pixels).ok_or(index)?;
        self.zero_until(pixel + 1 + ZEROED_AHEAD / (self.channels.len() * size_of::<T>()));
        Ok(self.zeroed as u64)
    }
}

/// The rows of `tile` are whole images.
#[inline(always)]
pub(super) fn scatter<V: Vector, T: Element>(
    plan: &Plan,
    tile: &Tile,
    dy: Span<'_, T>,
    winners: Winners<'_, T>,
    grad_input: SpanMut<'_, T>,
) -> Result<(), i64> {
    let (channels, pixels, outputs) =
        (plan.channels, plan.geometry.input_plane(), plan.geometry.output_plane());
    let (width, mut scratch) = (plan.width().output, Scratch::take());
    for image in tile.rows.clone() {
        let mut gradient = Gradient {
            image: grad_input.slice(image * pixels * channels, pixels * channels),
            all_channels: channels,
            channels: tile.channels.clone(),
            pixels,
            zeroed: 0,
        };
        let mut done = 0;
        while done < outputs {
            let origin = (image * outputs + done) * channels + tile.channels.start;
            let (indices, count) = match winners {
                Winners::Given(indices) => (Span::new(&indices[origin..]), outputs),
                Winners::Sought(input) => {
                    let indices = SpanMut::new(scratch.halves().0);
                    let (row, x) = ((image * outputs + done) / width, done % width);
                    let count = (indices.len() / channels).clamp(1, width - x);
                    let some =
                        Tile { rows: row..row + 1, columns: x..x + count, channels: tile.channels.clone() };
                    argmax::find::<V, T>(
                        plan,
                        &some,
                        Span::new(input),
                        Found { values: None, indices, origin },
                    );
                    (*indices, count)
                }
            };
            gradient.add::<V::Scalar>(dy.slice(origin, dy.len() - origin), indices, count)?;
            done += count;
        }
        gradient.zero_until(pixels);
    }
    Ok(())
}
