//! The epilogue of the element-wise and normalization kernels: the fused activation, the conversion to the output's
//! dtype, and the store.
//!
//! The identity, ReLU and ReLU6 are a clamp in the kernel's own loop. Any other activation is a separate pass over
//! a chunk in L1:
//!
//! ```text
//! for each chunk of 512 elements
//!     buffer ← the kernel's values          inlined into the kernel
//!     buffer ← activation(buffer)           compiled once for each vector type, and not for each kernel and dtype
//!     out    ← buffer, rounded
//! ```

use polyop_handle::Element;
use polyop_ops::Activation;

use super::{
    clamp::Clamp,
    functions::{apply, granularity},
};
use crate::{
    caches::LINE_BYTES,
    simd::{At, Lane, MAX_LANES, Prefetch, Store, Vector, fill, fill_prefetching, for_each_vector},
    span::{Span, SpanMut},
};

/// The elements of a chunk. Its buffer is on the stack, and takes a small part of the L1.
const CHUNK: usize = 512;

/// An activation and a kind of store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Epilogue {
    activation: Activation,
    /// The activation, if it is only that.
    pub clamp: Option<Clamp>,
    pub store: Store,
}

impl Epilogue {
    pub(crate) fn new(activation: Activation, store: Store) -> Self {
        Self { activation, clamp: Clamp::of(activation), store }
    }

    /// `out ← activation(value)`, with the prefetching of [`fill_prefetching`]. `CLAMP` selects the fused loop, and
    /// requires an epilogue that has a [`Self::clamp`].
    #[inline(always)]
    pub(crate) fn write<V: Vector, T: Element, const CLAMP: bool>(
        &self,
        out: SpanMut<'_, T>,
        input: Option<Prefetch<'_, T>>,
        value: impl Fn(At) -> V,
    ) {
        if CLAMP {
            let clamp = self.clamp.unwrap_or(Clamp::NONE).splat::<V>();
            fill_prefetching(
                out,
                self.store,
                input,
                #[inline(always)]
                |at| clamp.apply(value(at)),
            );
        } else {
            self.write_in_chunks(
                out,
                None,
                #[inline(always)]
                |at| {
                    input.inspect(|input| input.span.prefetch(at.index + input.distance));
                    value(at)
                },
            );
        }
    }

    /// `out ← activation(value)`, or with a `dy`, `out ← dy·activation′(value)`. Both `value` and `dy` may read `out`.
    #[inline(always)]
    pub(crate) fn write_in_chunks<V: Vector, T: Element>(
        &self,
        out: SpanMut<'_, T>,
        dy: Option<Span<'_, T>>,
        value: impl Fn(At) -> V,
    ) {
        let mut lanes = [<V::Scalar as Lane>::of(0); CHUNK + MAX_LANES];
        // The buffer starts on a cache line.
        let skipped = lanes.as_ptr().align_offset(LINE_BYTES).min(MAX_LANES);
        let lanes = SpanMut::new(&mut lanes).slice(skipped, CHUNK);
        for first in (0..out.len()).step_by(CHUNK) {
            let len = CHUNK.min(out.len() - first);
            for_each_vector::<V>(
                len,
                #[inline(always)]
                |at| value(at.plus(first)).store(lanes, at.index),
            );
            self.activate_and_store::<V, T>(
                lanes.slice(0, len.next_multiple_of(granularity::<V>())),
                dy.map(|dy| dy.slice(first, len)),
                out.slice(first, len),
            );
        }
    }

    /// Applies the activation or its gradient to a chunk in place, and stores it.
    #[inline(never)]
    fn activate_and_store<V: Vector, T: Element>(
        &self,
        lanes: SpanMut<'_, V::Scalar>,
        dy: Option<Span<'_, T>>,
        out: SpanMut<'_, T>,
    ) {
        if let Some(dy) = dy {
            let mut widened = [<V::Scalar as Lane>::of(0); CHUNK];
            let widened = SpanMut::new(&mut widened);
            V::vectorize(
                #[inline(always)]
                move || {
                    for_each_vector::<V>(
                        dy.len(),
                        #[inline(always)]
                        |at| V::load(dy, at).store(widened, at.index),
                    )
                },
            );
            apply::<V>(self.activation, *lanes, Some(*widened), lanes);
        } else if !self.activation.is_identity() {
            apply::<V>(self.activation, *lanes, None, lanes);
        }
        convert_and_store::<V, T>(*lanes, out, self.store);
    }
}

/// Fills `out` from the start of `lanes`, rounding each to the output's dtype.
#[inline(never)]
pub(crate) fn convert_and_store<V: Vector, T: Element>(
    lanes: Span<'_, V::Scalar>,
    out: SpanMut<'_, T>,
    store: Store,
) {
    let lanes = lanes.slice(0, out.len());
    V::vectorize(
        #[inline(always)]
        move || {
            fill(
                out,
                store,
                #[inline(always)]
                |at| V::load(lanes, at),
            )
        },
    );
}
