//! The element-wise loops that kernels share. They own the unrolling, the alignment, the prefetching and the tails.

use polyop_handle::Element;

use super::{
    unrolled::Unrolled,
    vector::{At, Vector},
};
use crate::{
    caches::{self, LINE_BYTES},
    span::{Span, SpanMut},
};

/// How an output is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Store {
    /// With ordinary stores.
    Cached,
    /// With non-temporal stores, which bypass the caches and so save the read for ownership of each line. The task
    /// must end with [`fence`].
    NonTemporal,
}

impl Store {
    /// The faster kind for a call that reads and writes `bytes` in all.
    pub(crate) fn for_traffic(bytes: usize) -> Self {
        if caches::exceeds_llc(bytes) && caches::has_fast_non_temporal_stores() {
            Self::NonTemporal
        } else {
            Self::Cached
        }
    }
}

/// Orders this thread's non-temporal stores before its later stores, so that other threads see them once the task
/// has ended.
#[inline(always)]
pub(crate) fn fence(store: Store) {
    if store == Store::NonTemporal {
        // SAFETY: SSE is part of x86-64.
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

/// Stores whole vectors. Non-temporal stores that are not aligned become ordinary ones.
#[inline(always)]
pub(crate) fn store_unrolled<V: Vector, const N: usize>(
    vectors: Unrolled<V, N>,
    out: SpanMut<'_, V::Scalar>,
    at: usize,
    store: Store,
) {
    let address = out.pointer_mut(at, N * V::LANES);
    if store == Store::Cached || !address.addr().is_multiple_of(size_of::<V>()) {
        return vectors.store(out, at);
    }
    for (n, vector) in vectors.0.into_iter().enumerate() {
        // SAFETY: the vector is in the span and aligned, and the task ends with a fence.
        unsafe { vector.write_non_temporal(address.add(n * V::LANES)) };
    }
}

/// Below this many bytes, aligning the stores costs more than it saves.
const WORTH_ALIGNING: usize = 512;

/// `out[at] = value(at)` for every vector of `out`. `value` may read `out` at its own position, so this works in place.
#[inline(always)]
pub(crate) fn fill<V: Vector, T: Element>(out: SpanMut<'_, T>, store: Store, value: impl Fn(At) -> V) {
    fill_prefetching(out, store, None, value);
}

/// The prefetch distance for the output. Stores commit in order, so one that misses the cache stalls all later ones.
const STORE_PREFETCH_BYTES: usize = 1024;

/// An input to prefetch: while element `i` is written, element `i + distance` of `span` is prefetched.
#[derive(Clone, Copy)]
pub(crate) struct Prefetch<'a, T> {
    pub span: Span<'a, T>,
    pub distance: usize,
}

/// As [`fill`], with software prefetching of an input.
///
/// ```text
/// head   one unaligned vector, which overlaps the body
/// body   aligned vectors: whole cache lines with non-temporal stores, or two vectors an iteration with ordinary ones
/// tail   one unaligned vector that ends at the last element
/// ```
#[inline(always)]
pub(crate) fn fill_prefetching<V: Vector, T: Element>(
    out: SpanMut<'_, T>,
    store: Store,
    input: Option<Prefetch<'_, T>>,
    value: impl Fn(At) -> V,
) {
    let len = out.len();
    let prefetch_input = {
        #[inline(always)]
        |index: usize, count: usize| {
            input.inspect(|input| input.span.prefetch_range(index + input.distance, count))
        }
    };
    if len < V::LANES {
        return value(At::until(0, len)).store(out, At::until(0, len));
    }
    // The head and the tail overlap the body. They are computed before it and stored after it, so that in place
    // they read the input and not results.
    let last = len - V::LANES;
    let tail = value(last.into());
    let mut index = 0;
    if len * size_of::<T>() >= WORTH_ALIGNING {
        let to_boundary = |bytes: usize| out.as_ptr().addr().wrapping_neg() % bytes / size_of::<T>();
        index = to_boundary(V::LANES * size_of::<T>());
        let head = value(0.into());
        let peeled = index > 0;
        if store == Store::NonTemporal {
            // Only whole lines get non-temporal stores, since a line that is written both ways goes to memory twice.
            let first_line = to_boundary(LINE_BYTES);
            let line = (LINE_BYTES / size_of::<T>()).max(V::LANES);
            while index < first_line {
                value(index.into()).store(out, index);
                index += V::LANES;
            }
            let end = index + (len - index) / line * line;
            while index < end {
                prefetch_input(index, V::LANES);
                // SAFETY: the vector is in the span and aligned, and the task ends with a fence.
                unsafe { value(index.into()).write_non_temporal(out.pointer_mut(index, V::LANES)) };
                index += V::LANES;
            }
            if index == len && !peeled {
                return;
            }
        }
        while index + 2 * V::LANES <= len {
            // SAFETY: both follow from the loop's condition. They have the form of `Span::pointer`'s check, so the
            // compiler drops the bounds checks of every span of this length.
            unsafe {
                std::hint::assert_unchecked(index < (len + 1).saturating_sub(V::LANES));
                std::hint::assert_unchecked(index + V::LANES < (len + 1).saturating_sub(V::LANES));
            }
            prefetch_input(index, 2 * V::LANES);
            out.prefetch_range(index + STORE_PREFETCH_BYTES / size_of::<T>(), 2 * V::LANES);
            let pair = [value(index.into()), value((index + V::LANES).into())];
            pair[0].store(out, index);
            pair[1].store(out, index + V::LANES);
            index += 2 * V::LANES;
        }
        if peeled {
            head.store(out, 0);
        }
    }
    while index < last {
        value(index.into()).store(out, index);
        index += V::LANES;
    }
    tail.store(out, last);
}

/// Calls `body` for each vector of a run of `len` elements. The last may be partial, and none overlaps another.
#[inline(always)]
pub(crate) fn for_each_vector<V: Vector>(len: usize, mut body: impl FnMut(At)) {
    let mut index = 0;
    while index + V::LANES <= len {
        body(index.into());
        index += V::LANES;
    }
    if index < len {
        body(At::until(index, len));
    }
}

/// Calls `body` with each index below `N`, which is at most 8, as straight-line code. The compiler unrolls no loop with a long body, and
/// an array of accumulators that such a loop indexes would then live in memory.
#[inline(always)]
pub(crate) fn unroll<const N: usize>(mut body: impl FnMut(usize)) {
    const { assert!(N <= 8) };
    macro_rules! each {
        ($($index:literal)+) => {$(
            if const { $index < N } {
                body($index);
            }
        )+};
    }
    each!(0 1 2 3 4 5 6 7);
}
