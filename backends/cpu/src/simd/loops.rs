//! The loops that kernels share. They own the unrolling, the alignment and the tails.

use polyop_handle::Element;

use super::Vector;
use crate::span::{Span, SpanMut};

/// Where a vector is loaded or stored. A plain index stands for a whole vector.
#[derive(Clone, Copy)]
pub(crate) struct At {
    pub index: usize,
    /// How many elements there are from `index` on. Lanes beyond them are neither read nor written.
    pub available: usize,
}

impl At {
    /// The vector at `index` of a run that ends at `end`.
    #[inline(always)]
    pub(crate) fn until(index: usize, end: usize) -> Self {
        Self { index, available: end - index }
    }

    /// Vectors that cover a run of `len` elements. Where there is room, the last is whole and overlaps the one before.
    #[inline(always)]
    pub(crate) fn covering<V: Vector>(len: usize) -> impl Iterator<Item = Self> {
        let (last, available) = (len.saturating_sub(V::LANES), len.min(V::LANES));
        (0..len.div_ceil(V::LANES)).map(
            #[inline(always)]
            move |n| Self { index: (n * V::LANES).min(last), available },
        )
    }

    /// The same lanes, `offset` elements further on.
    #[inline(always)]
    pub(crate) fn plus(self, offset: usize) -> Self {
        Self { index: self.index + offset, ..self }
    }

    #[inline(always)]
    pub(super) fn of<V: Vector>(self) -> (usize, usize) {
        (self.index, self.available.min(V::LANES))
    }
}

impl From<usize> for At {
    #[inline(always)]
    fn from(index: usize) -> Self {
        Self { index, available: usize::MAX }
    }
}

/// How an output is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Store {
    Cached,
    /// Past the caches, which saves reading each line before it is overwritten. The task must end with [`fence`].
    Streamed,
}

impl Store {
    /// The better way for a call that moves `bytes` in all.
    pub(crate) fn for_traffic(bytes: usize) -> Self {
        if crate::machine::should_stream(bytes) { Self::Streamed } else { Self::Cached }
    }
}

/// Orders this thread's streamed stores before whatever it does next.
#[inline(always)]
pub(crate) fn fence(store: Store) {
    if store == Store::Streamed {
        // SAFETY: SSE is part of x86-64.
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

const CACHE_LINE: usize = 64;

/// Below this many bytes, aligning the stores costs more than it saves.
const WORTH_ALIGNING: usize = 512;

/// Sets every element of `out` to `value` at its place. `value` may read `out` there, so this works in place.
#[inline(always)]
pub(crate) fn fill<V: Vector, T: Element>(out: SpanMut<'_, T>, store: Store, value: impl Fn(At) -> V) {
    let len = out.len();
    if len < V::LANES {
        return value(At::until(0, len)).store(out, At::until(0, len));
    }
    // The ends are whole vectors that overlap their neighbours, so they are computed before anything is stored.
    let last = len - V::LANES;
    let tail = value(last.into());
    let mut index = 0;
    if len * size_of::<T>() >= WORTH_ALIGNING {
        let to_boundary = |bytes: usize| out.pointer(0, 0).addr().wrapping_neg() % bytes / size_of::<T>();
        index = to_boundary(V::LANES * size_of::<T>());
        let head = value(0.into());
        let peeled = index > 0;
        if store == Store::Streamed {
            // Only whole lines are streamed: a line that is written both ways goes to memory twice.
            let (first_line, line) = (to_boundary(CACHE_LINE), (CACHE_LINE / size_of::<T>()).max(V::LANES));
            while index < first_line {
                value(index.into()).store(out, index);
                index += V::LANES;
            }
            let end = index + (len - index) / line * line;
            while index < end {
                // SAFETY: the vector is in the span and aligned, and the task ends with a fence.
                unsafe { value(index.into()).stream(out.pointer_mut(index, V::LANES)) };
                index += V::LANES;
            }
            if index == len && !peeled {
                return;
            }
        }
        while index + 2 * V::LANES <= len {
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

/// A grid of offsets, `first + i·steps[0] + j·steps[1] + k·steps[2]`, with at least one point.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Taps {
    pub first: usize,
    pub counts: [usize; 3],
    pub steps: [usize; 3],
}

impl Taps {
    /// Taps in one line.
    #[inline(always)]
    pub(crate) fn line(first: usize, count: usize, step: usize) -> Self {
        Self { first, counts: [1, 1, count], steps: [0, 0, step] }
    }

    /// The distance from the first tap to the last.
    #[inline(always)]
    pub(crate) fn reach(&self) -> usize {
        let ([a, b, c], [x, y, z]) = (self.counts, self.steps);
        (a.max(1) - 1) * x + (b.max(1) - 1) * y + (c.max(1) - 1) * z
    }

    /// Calls `visit` with each tap's distance from the first, in order.
    #[inline(always)]
    pub(crate) fn for_each(&self, mut visit: impl FnMut(usize)) {
        for i in 0..self.counts[0] {
            for j in 0..self.counts[1] {
                for k in 0..self.counts[2] {
                    visit(i * self.steps[0] + j * self.steps[1] + k * self.steps[2]);
                }
            }
        }
    }
}

/// For each of `N` places, `combine`s the vectors that lie there from every tap. `available` is as in [`At`].
#[inline(always)]
pub(crate) fn fold_taps<V: Vector, T: Element, const N: usize>(
    source: Span<'_, T>,
    taps: &Taps,
    places: [usize; N],
    available: usize,
    combine: impl Fn(V, V) -> V,
) -> [V; N] {
    let count = available.min(V::LANES);
    let mut pointers = [std::ptr::null(); N];
    let mut folded = [V::zero(); N];
    for n in 0..N {
        pointers[n] = source.pointer(taps.first + places[n], taps.reach() + count);
        // SAFETY: the line above checked every tap of this place.
        folded[n] = unsafe { V::read(pointers[n], count) };
    }
    let mut skipped = 1;
    for i in 0..taps.counts[0] {
        for j in 0..taps.counts[1] {
            for k in std::mem::take(&mut skipped)..taps.counts[2] {
                let offset = i * taps.steps[0] + j * taps.steps[1] + k * taps.steps[2];
                for n in 0..N {
                    // SAFETY: `offset` is within the reach that was checked.
                    folded[n] = combine(folded[n], unsafe { V::read(pointers[n].add(offset), count) });
                }
            }
        }
    }
    folded
}

/// [`fold_taps`] over a run of `len` elements, each vector of which goes to `sink`. The last may overlap the one before.
#[inline(always)]
pub(crate) fn fold_run<V: Vector, T: Element>(
    source: Span<'_, T>,
    taps: &Taps,
    len: usize,
    combine: impl Fn(V, V) -> V + Copy,
    mut sink: impl FnMut(At, V),
) {
    if len < V::LANES {
        let [folded] = fold_taps(source, taps, [0], len, combine);
        return sink(At::until(0, len), folded);
    }
    let (mut index, last) = (0, len - V::LANES);
    macro_rules! step {
        ($($n:literal)*) => {{
            let places = [$((index + $n * V::LANES).min(last)),*];
            let folded = fold_taps(source, taps, places, V::LANES, combine);
            $(sink(places[$n].into(), folded[$n]);)*
            index += places.len() * V::LANES;
        }};
    }
    while index + 2 * V::LANES < len {
        step!(0 1 2 3);
    }
    if index < len {
        step!(0 1);
    }
    let _ = index;
}
