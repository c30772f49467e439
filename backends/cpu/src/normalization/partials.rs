//! The split reduction over images, for the results that have one value for each channel.
//!
//! Each range of [`Plan::images_per_partial`](super::plan::Plan) images writes one row of partial sums to the
//! workspace. The calling thread then adds the rows up in order, so the result does not depend on the number of
//! threads.

use polyop_handle::Element;

use crate::{simd::Vector, span::SharedMut};

/// Two arrays of `[partial_rows][channels]`, each `None` if it is not wanted. A forward call has the means and the
/// variances, for the moving statistics. A backward call has the gradients of gamma and of beta.
pub(super) type Partials<'a, A> = [Option<SharedMut<'a, A>>; 2];

/// The channels that are summed at once, in an array on the stack.
const CHANNEL_CHUNK: usize = 256;

/// The two arrays in the workspace.
pub(super) fn halves<A: Element>(workspace: &mut [A]) -> [&mut [A]; 2] {
    workspace.split_at_mut(workspace.len() / 2).into()
}

/// Lends the two arrays to the tasks.
pub(super) fn share<A: Element>(workspace: &mut [A]) -> Partials<'_, A> {
    halves(workspace).map(|half| (!half.is_empty()).then(|| SharedMut::new(half)))
}

/// Adds up the rows of one array in f64, and sets each element of `out` to
/// `finish(its old value, its channel's total)`.
pub(super) fn sum_into<V: Vector>(
    partials: &[V::Scalar],
    out: &mut [V::Scalar],
    finish: impl Fn(f64, f64) -> f64,
) {
    let channels = out.len();
    for (chunk, out) in out.chunks_mut(CHANNEL_CHUNK).enumerate() {
        let totals = &mut [0.0; CHANNEL_CHUNK][..out.len()];
        V::vectorize(
            #[inline(always)]
            || {
                for row in partials.chunks(channels) {
                    totals
                        .iter_mut()
                        .zip(&row[chunk * CHANNEL_CHUNK..])
                        .for_each(|(total, value)| *total += value.to_f64());
                }
            },
        );
        out.iter_mut()
            .zip(totals)
            .for_each(|(out, total)| *out = Element::from_f64(finish(out.to_f64(), *total)));
    }
}
