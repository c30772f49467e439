//! The gradient of a maximum as a plain scalar scatter-add: clear the tile of `grad_input`, and then
//! `grad_input[indices[o]] += dy[o]`.
//!
//! It serves small planes, large windows, few channels, and very short or long rows. There the ring buffer of `max_ring` costs more than it saves: it has
//! to be set up for each plane, and nearly all that passes through it is zeros.

use polyop_handle::Element;

use crate::{
    pooling::{
        plan::{Plan, SMALL_PLANE},
        tiling::Tile,
    },
    simd::{Lane, cast},
    span::{Span, SpanMut},
};

/// From this many pixels of the input for each window on, the gradient is mostly zeros.
const SPARSE_RATIO: usize = 16;

/// Up to this many pixels, setting up a ring buffer for the plane takes longer than the scatter.
const MAX_DENSE_PLANE: usize = 4 * SMALL_PLANE;

/// The ring buffer pays for each pixel in NHWC and for each row in NCHW, and must hold a window's rows in the L2.
const FEW_CHANNELS: usize = 8;
const ROWS_OF_A_RING: std::ops::Range<usize> = 8..32 << 10;

/// Sums are kept in the output, so its dtype must be its own accumulator.
pub(super) fn supports(plan: &Plan) -> bool {
    let (input, output) = (plan.geometry.input_plane(), plan.geometry.output_plane());
    let row = plan.geometry.axes[2].input * plan.channels;
    let suits_no_ring =
        (2..FEW_CHANNELS).contains(&plan.channels) || plan.channels == 1 && !ROWS_OF_A_RING.contains(&row);
    plan.dtype == plan.dtype.accumulator()
        && (input <= MAX_DENSE_PLANE || input >= SPARSE_RATIO * output || suits_no_ring)
}

/// The rows of `tile` are whole images, with all their channels. The error is an index that is out of range.
pub(super) fn backward<A: Lane, T: Element>(
    plan: &Plan,
    tile: &Tile,
    dy: Span<'_, T>,
    indices: Span<'_, i64>,
    grad_input: SpanMut<'_, T>,
) -> Result<(), i64> {
    let pixels = plan.geometry.input_plane();
    let channels = plan.channels;
    let image_len = pixels * channels;
    let results = plan.geometry.output_plane() * channels;
    let grad_input = grad_input.slice(tile.rows.start * image_len, tile.rows.len() * image_len);
    let outputs = tile.rows.start * results..tile.rows.end * results;
    let (dy, indices) = (dy.slice(outputs.start, outputs.len()), indices.slice(outputs.start, outputs.len()));
    grad_input.fill_zeros();

    let add = {
        #[inline(always)]
        |at: usize, first: usize, step: usize| {
            // SAFETY: `at` is below the length of both slices. `first` is a channel of an image of the tile, and
            // the index is checked to be one of its pixels.
            unsafe {
                let index = indices.as_ptr().add(at).read();
                if index as u64 >= pixels as u64 {
                    return Err(index);
                }
                let sum = grad_input.as_ptr().cast_mut().add(first + index as usize * step);
                *sum = cast(cast::<T, A>(*sum).add(cast(dy.as_ptr().add(at).read())));
            }
            Ok(())
        }
    };
    for image in 0..tile.rows.len() {
        let (first_result, first) = (image * results, image * image_len);
        if channels == 1 {
            (first_result..first_result + results).try_for_each(|at| add(at, first, 1))?;
            continue;
        }
        for pixel in (first_result..first_result + results).step_by(channels) {
            (0..channels).try_for_each(|channel| add(pixel + channel, first + channel, channels))?;
        }
    }
    Ok(())
}
