//! The trait of a SIMD vector: its loads and stores, shuffles and horizontal reductions.

use polyop_handle::Element;

use super::{
    arithmetic::Arithmetic,
    lane::{Lane, cast},
};
use crate::span::{Span, SpanMut};

/// The lanes of the widest vector, which is AVX-512's. The fallback has as many, so that every machine tests this
/// width.
pub(crate) const MAX_LANES: usize = 16;

/// The position of a load or a store, with its tail mask. A plain index converts to the position of a whole vector.
#[derive(Clone, Copy)]
pub(crate) struct At {
    pub index: usize,
    /// How many elements there are from `index` on. Lanes beyond them are neither read nor written.
    pub available: usize,
}

impl At {
    /// The vector at `index`, masked where it would reach beyond `end`.
    #[inline(always)]
    pub(crate) fn until(index: usize, end: usize) -> Self {
        Self { index, available: end - index }
    }

    /// Vectors that cover `0..len`. If `len` is at least a vector, the last one is moved back to overlap the one
    /// before, so that none needs a mask. That suits only work that may be done twice for an element.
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

    /// The index, and the number of active lanes.
    #[inline(always)]
    fn of<V: Vector>(self) -> (usize, usize) {
        (self.index, self.available.min(V::LANES))
    }
}

impl From<usize> for At {
    #[inline(always)]
    fn from(index: usize) -> Self {
        Self { index, available: usize::MAX }
    }
}

/// A SIMD vector of `LANES` scalars. Narrower elements are widened as they are loaded, and rounded as they are stored.
pub(crate) trait Vector: Arithmetic {
    const LANES: usize;
    /// Whether it is one of the CPU's registers, rather than an array.
    const NATIVE: bool = false;
    /// Whether `mul_add` rounds only once.
    const HAS_FMA: bool = false;
    /// Whether this type implements [`Self::dot_bf16`]. The CPU must also have it, which `has_bf16_dot` tells.
    const HAS_BF16_DOT: bool = false;

    /// Runs `kernel`, an `#[inline(always)]` closure, with this vector's instructions enabled.
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R;

    /// The lane-wise maximum, which propagates NaN. Of equal values, such as 0 and −0, it gives `self`.
    fn max(self, other: Self) -> Self;

    /// Selects two vectors by one comparison: `then` where `self` is greater than `best` or is NaN, and `otherwise`
    /// elsewhere.
    fn select_new_max(self, best: Self, then: [Self; 2], otherwise: [Self; 2]) -> [Self; 2];

    /// Returns `self`, and keeps the compiler from reordering it with other such barriers. Without them it saves
    /// registers by finishing one dependency chain before it starts the next, which undoes the interleaving of an
    /// unrolled loop.
    #[inline(always)]
    fn scheduling_barrier(self) -> Self {
        self
    }

    /// `vdpbf16ps`: each lane of `self` and `other` holds two bf16 values (the VNNI layout), whose two products are
    /// added to `addend`.
    #[inline(always)]
    fn dot_bf16(self, _other: Self, _addend: Self) -> Self {
        unreachable!("this vector has no bf16 dot product")
    }

    /// The horizontal maximum. It is unspecified if a lane is NaN.
    fn max_lane(self) -> Self::Scalar;

    /// Treats `self` and `next` as one sequence, and gives its even elements and its odd elements.
    fn deinterleave(self, next: Self) -> [Self; 2];

    /// The inverse of [`Self::deinterleave`].
    fn interleave(self, odd: Self) -> [Self; 2];

    /// The horizontal sum.
    fn sum(self) -> Self::Scalar;

    /// Stores `base + lane` as i64, for as many lanes as `to` has room for. The lanes must hold whole numbers that
    /// fit an `i32`, or an `i64` if they have 64 bits, and no sum may be negative.
    #[inline(always)]
    fn store_indices(self, base: i64, to: SpanMut<'_, i64>) {
        store_indices(self, base, to);
    }

    /// Reads `count` elements into the first lanes, and zeros into the rest.
    ///
    /// # Safety
    /// `count` must be at most `LANES`, and that many elements must be readable.
    unsafe fn read<T: Element>(from: *const T, count: usize) -> Self;

    /// As [`Self::read`], for a `count` that is not 0 and is known only at run time. Where masked loads are as fast
    /// as whole ones, it always uses them, which saves a branch.
    ///
    /// # Safety
    /// The same.
    #[inline(always)]
    unsafe fn read_masked(from: *const Self::Scalar, count: usize) -> Self {
        // SAFETY: the caller's promise is the same.
        unsafe { Self::read(from, count) }
    }

    /// Writes the first `count` lanes.
    ///
    /// # Safety
    /// `count` must be at most `LANES`, and that many elements must be writable.
    unsafe fn write<T: Element>(self, to: *mut T, count: usize);

    /// Writes all lanes with a non-temporal store, or with an ordinary one where the ISA has none.
    ///
    /// # Safety
    /// `LANES` elements must be writable and aligned to their total size. A `fence` must follow before they are read.
    #[inline(always)]
    unsafe fn write_non_temporal<T: Element>(self, to: *mut T) {
        // SAFETY: the caller promises more than this needs.
        unsafe { self.write(to, Self::LANES) }
    }

    #[inline(always)]
    fn load<T: Element>(span: Span<'_, T>, at: impl Into<At>) -> Self {
        let (index, count) = at.into().of::<Self>();
        // SAFETY: `count` is at most `LANES`, and the span has that many elements there.
        unsafe { Self::read(span.pointer(index, count), count) }
    }

    #[inline(always)]
    fn store<T: Element>(self, span: SpanMut<'_, T>, at: impl Into<At>) {
        let (index, count) = at.into().of::<Self>();
        // SAFETY: `count` is at most `LANES`, and the span has that many elements there.
        unsafe { self.write(span.pointer_mut(index, count), count) }
    }

    /// Lane `i` is `lane(i)`.
    #[inline(always)]
    fn from_fn(mut lane: impl FnMut(usize) -> Self::Scalar) -> Self {
        let mut lanes = [Lane::of(0); MAX_LANES];
        for (index, place) in lanes[..Self::LANES].iter_mut().enumerate() {
            *place = lane(index);
        }
        Self::load(Span::new(&lanes), 0)
    }

    /// Lane `i` is `span[first + i·stride]`, for `i` below `count`. The other lanes are unspecified.
    #[inline(always)]
    fn gather<T: Element>(span: Span<'_, T>, first: usize, stride: usize, count: usize) -> Self {
        let last = count.clamp(1, Self::LANES) - 1;
        let from = span.pointer(first, last * stride + 1);
        let mut elements = [T::zeroed(); MAX_LANES];
        for (lane, element) in elements[..Self::LANES].iter_mut().enumerate() {
            // SAFETY: the span reaches to the last lane's element.
            *element = unsafe { from.add(lane.min(last) * stride).read() };
        }
        Self::load(Span::new(&elements), 0)
    }

    /// As [`Self::gather`] of a whole vector, with fast paths for strides of 1 and 2. `first` may have wrapped
    /// below zero, and lanes that fall outside the span are unspecified, so the caller must mask them.
    #[inline(always)]
    fn load_strided<T: Element>(span: Span<'_, T>, first: usize, stride: usize) -> Self {
        if first >= span.len().saturating_sub(Self::LANES * stride) {
            return Self::load(Span::new(&clamped(span, first, stride)), 0);
        }
        match stride {
            1 => Self::load(span, first),
            2 => Self::load(span, first).deinterleave(Self::load(span, first + Self::LANES))[0],
            _ => Self::gather(span, first, stride, Self::LANES),
        }
    }

    /// Applies a scalar function to each pair of lanes, which is slow.
    #[inline(always)]
    fn zip_lanes(self, other: Self, function: impl Fn(Self::Scalar, Self::Scalar) -> Self::Scalar) -> Self {
        let (mut ours, mut theirs) = ([Lane::of(0); MAX_LANES], [Lane::of(0); MAX_LANES]);
        self.store::<Self::Scalar>(SpanMut::new(&mut ours), 0);
        other.store::<Self::Scalar>(SpanMut::new(&mut theirs), 0);
        Self::from_fn(|lane| function(ours[lane], theirs[lane]))
    }

    /// 0, 1, 2…
    #[inline(always)]
    fn iota() -> Self {
        Self::from_fn(Lane::of)
    }

    /// The first `count` lanes of `self`, and the rest of `other`.
    #[inline(always)]
    fn mask_tail(self, count: usize, other: Self) -> Self {
        Self::iota().if_less(Self::splat(Lane::of(count)), self, other)
    }
}

/// The scalar form of [`Vector::store_indices`].
#[inline(always)]
pub(super) fn store_indices<V: Vector>(offsets: V, base: i64, to: SpanMut<'_, i64>) {
    let mut lanes = [V::Scalar::of(0); MAX_LANES];
    offsets.store(SpanMut::new(&mut lanes), 0);
    add_to_each(&lanes[..to.len().min(V::LANES)], base, to);
}

#[inline(never)]
fn add_to_each<A: Lane>(offsets: &[A], base: i64, to: SpanMut<'_, i64>) {
    offsets.iter().enumerate().for_each(|(lane, &offset)| to.set(lane, base + cast::<_, i64>(offset)));
}

/// A strided load whose indices are clamped to the span.
#[cold]
fn clamped<T: Element>(span: Span<'_, T>, first: usize, stride: usize) -> [T; MAX_LANES] {
    std::array::from_fn(|lane| span.get(first.wrapping_add(lane * stride).min(span.len() - 1)))
}
