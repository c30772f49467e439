//! Slices that may alias, so that one kernel serves in place and out of place, and tasks can share an output.
//!
//! Like `&[Cell<T>]`, a span stays on its thread and lends no references. Every access is bounds-checked.

use std::{marker::PhantomData, ops::Deref};

use polyop_handle::{Device, Element, Layout, Result, Tensor, ViewMut};

use crate::caches::LINE_BYTES;

/// Elements to read.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a, T> {
    first: *const T,
    len: usize,
    borrow: PhantomData<&'a [T]>,
}

/// Elements to read and write. It dereferences to a [`Span`].
#[derive(Clone, Copy)]
pub(crate) struct SpanMut<'a, T>(Span<'a, T>);

#[cold]
#[inline(never)]
fn out_of_bounds() -> ! {
    panic!("a kernel reached outside its span")
}

/// Prefetches the cache line at `address` into L1. The address need not be valid. It does nothing outside x86-64.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// An optimization barrier for a pointer, like `black_box` but without a trip through memory. The compiler then
/// keeps the pointer in a register of its own, in place of deriving it from others.
#[inline(always)]
pub(crate) fn opaque<T>(
    #[allow(unused_mut, reason = "it depends on the target")] mut address: *const T,
) -> *const T {
    // SAFETY: it does nothing.
    #[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
    #[allow(clippy::pointers_in_nomem_asm_block, reason = "it reads nothing there")]
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

impl<'a, T: Copy> Span<'a, T> {
    #[inline(always)]
    pub(crate) fn new(values: &'a [T]) -> Self {
        Self { first: values.as_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// # Safety
    /// The `len` elements at `first` must be aligned and stay valid for `'a`. Those that are accessed must be readable.
    #[inline(always)]
    pub(crate) unsafe fn from_raw_parts(first: *const T, len: usize) -> Self {
        Self { first, len, borrow: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn as_ptr(self) -> *const T {
        self.first
    }

    /// The address of the element at `at`, after checking that `count` elements lie from there on.
    #[inline(always)]
    pub(crate) fn pointer(self, at: usize, count: usize) -> *const T {
        // This is `at + count > len`. Written so, the right side is loop-invariant, and the check costs one comparison.
        if at >= (self.len + 1).saturating_sub(count) {
            out_of_bounds();
        }
        self.first.wrapping_add(at)
    }

    #[inline(always)]
    pub(crate) fn slice(self, at: usize, len: usize) -> Self {
        Self { first: self.pointer(at, len), len, ..self }
    }

    /// The same span, if `T` is `U`. With it, generic code skips a conversion when the element type is already the
    /// lane type.
    #[inline(always)]
    pub(crate) fn as_type<U: Element>(self) -> Option<Span<'a, U>>
    where
        T: Element,
    {
        (T::DTYPE == U::DTYPE).then_some(Span {
            first: self.first.cast(),
            len: self.len,
            borrow: PhantomData,
        })
    }

    /// Prefetches the cache line of the element at `at`, which may lie beyond the span. A kernel with a
    /// compute-bound pass calls this there for the next pass's input, so that loading overlaps with the arithmetic.
    #[inline(always)]
    pub(crate) fn prefetch(self, at: usize) {
        prefetch(self.first.wrapping_add(at));
    }

    /// As [`Self::prefetch`], for `len` elements.
    #[inline(always)]
    pub(crate) fn prefetch_range(self, at: usize, len: usize) {
        for line in 0..(len * size_of::<T>()).div_ceil(LINE_BYTES) {
            self.prefetch(at.wrapping_add(line * LINE_BYTES / size_of::<T>()));
        }
    }

    /// Folds the elements, with no bounds check in the loop, so that the compiler can vectorize it.
    #[inline(always)]
    pub(crate) fn fold<A>(self, start: A, function: impl Fn(A, T) -> A) -> A {
        // SAFETY: these are the span's elements.
        (0..self.len).fold(start, |total, at| function(total, unsafe { self.first.add(at).read() }))
    }

    #[inline(always)]
    pub(crate) fn get(self, at: usize) -> T {
        // SAFETY: the element is in the span.
        unsafe { self.pointer(at, 1).read() }
    }
}

impl<'a, T: Copy> SpanMut<'a, T> {
    #[inline(always)]
    pub(crate) fn new(values: &'a mut [T]) -> Self {
        Self(Span { len: values.len(), first: values.as_mut_ptr(), borrow: PhantomData })
    }

    /// The [`Extent`] of a tensor in any layout.
    pub(crate) fn spanning(tensor: &'a mut ViewMut<'_>) -> Self
    where
        T: Element,
    {
        Self(Extent::of(Some(tensor)).0)
    }

    /// # Safety
    /// The span must have come from an exclusive borrow, and no other thread may access the elements that this one does.
    #[inline(always)]
    pub(crate) unsafe fn from_span(span: Span<'a, T>) -> Self {
        Self(span)
    }

    /// `self[i] = function(self[i], from[i])`, with no bounds check in the loop, so that the compiler can vectorize it.
    #[inline(always)]
    pub(crate) fn update_from<U: Copy>(self, from: Span<'_, U>, function: impl Fn(T, U) -> T) {
        let (to, from) = (self.pointer_mut(0, self.len), from.pointer(0, self.len));
        for at in 0..self.len {
            // SAFETY: both spans have that many elements.
            unsafe { to.add(at).write(function(to.add(at).read(), from.add(at).read())) }
        }
    }

    /// Fills this span from the start of `from`. The two may overlap.
    #[inline]
    pub(crate) fn copy_from(self, from: Span<'_, T>) {
        // SAFETY: both spans have that many.
        unsafe { self.pointer_mut(0, self.len).copy_from(from.pointer(0, self.len), self.len) }
    }

    /// A strided load: `self[i] = from[first + i·stride]`.
    #[inline]
    pub(crate) fn gather_from(self, from: Span<'_, T>, first: usize, stride: isize) {
        match stride {
            1 => self.copy_from(from.slice(first, self.len)),
            _ => (0..self.len)
                .for_each(|at| self.set(at, from.get(first.wrapping_add_signed(stride * at as isize)))),
        }
    }

    /// A strided store: `self[first + i·stride] = values[i]`.
    #[inline]
    pub(crate) fn scatter(self, first: usize, stride: isize, values: Span<'_, T>) {
        match stride {
            1 => self.slice(first, values.len).copy_from(values),
            _ => (0..values.len)
                .for_each(|at| self.set(first.wrapping_add_signed(stride * at as isize), values.get(at))),
        }
    }

    /// As [`Span::as_type`].
    #[inline(always)]
    pub(crate) fn as_type<U: Element>(self) -> Option<SpanMut<'a, U>>
    where
        T: Element,
    {
        self.0.as_type().map(SpanMut)
    }

    /// As [`Span::pointer`].
    #[inline(always)]
    pub(crate) fn pointer_mut(self, at: usize, count: usize) -> *mut T {
        self.0.pointer(at, count).cast_mut()
    }

    #[inline(always)]
    pub(crate) fn slice(self, at: usize, len: usize) -> Self {
        Self(self.0.slice(at, len))
    }

    #[inline(always)]
    pub(crate) fn set(self, at: usize, value: T) {
        // SAFETY: the element is in the span, which came from an exclusive borrow.
        unsafe { self.pointer_mut(at, 1).write(value) }
    }

    #[inline(always)]
    pub(crate) fn fill(self, value: T) {
        let first = self.pointer_mut(0, self.len);
        // SAFETY: these are the span's elements. A bounds check for each would keep the loop from being vectorized.
        (0..self.len).for_each(|at| unsafe { first.add(at).write(value) });
    }

    #[inline(always)]
    pub(crate) fn fill_zeros(self)
    where
        T: Element,
    {
        // SAFETY: these are the span's elements, and zero bytes are a valid `Element`.
        unsafe { self.pointer_mut(0, self.len).write_bytes(0, self.len) }
    }
}

impl<'a> SpanMut<'a, u8> {
    /// The same bytes as i16. They must be aligned for that.
    #[inline(always)]
    pub(crate) fn as_halves(self) -> SpanMut<'a, i16> {
        assert!(self.first.cast::<i16>().is_aligned());
        SpanMut(Span { first: self.first.cast(), len: self.len / 2, borrow: PhantomData })
    }
}

impl<'a, T> Deref for SpanMut<'a, T> {
    type Target = Span<'a, T>;

    #[inline(always)]
    fn deref(&self) -> &Span<'a, T> {
        &self.0
    }
}

/// The memory of an input in any layout, from its lowest address to its highest, which all threads may read. A
/// sliced tensor has gaps between its elements, which kernels must not touch.
pub(crate) struct Extent<'a, T>(Span<'a, T>);

// SAFETY: it only reads elements that nothing writes while they are borrowed.
unsafe impl<T: Sync> Sync for Extent<'_, T> {}

impl<'a, T: Element> Extent<'a, T> {
    /// Empty if there is no tensor.
    pub(crate) fn of<S>(tensor: Option<&'a Tensor<S>>) -> Self {
        let Some(tensor) = tensor.filter(|tensor| !tensor.is_empty()) else { return Self(Span::new(&[])) };
        assert!(tensor.dtype() == T::DTYPE && tensor.is_aligned() && tensor.device() == Device::Cpu);
        let (first, extent) = (tensor.as_raw().memory.address().cast::<T>(), tensor.extent());
        Self(Span { first: first.wrapping_offset(extent.start), len: extent.len(), borrow: PhantomData })
    }

    #[inline(always)]
    pub(crate) fn span(&self) -> Span<'a, T> {
        self.0
    }

    /// `len` neighbouring elements of the tensor, from the offset `at` on.
    #[inline(always)]
    pub(crate) fn run(&self, at: usize, len: usize) -> &'a [T] {
        if len == 0 {
            return &[];
        }
        // SAFETY: they are in the span, and nothing writes an input's elements while it is borrowed.
        unsafe { std::slice::from_raw_parts(self.0.pointer(at, len), len) }
    }
}

/// The offset, in a tensor's [`Extent`], of the element that has these leading indices, and 0 for the others.
#[inline]
pub(crate) fn start_of(tensor: &Layout, indices: &[usize]) -> usize {
    let offset: isize =
        indices.iter().zip(tensor.strides()).map(|(&index, stride)| index as isize * stride).sum();
    (offset - tensor.extent().start) as usize
}

/// An output that tasks on several threads write, each in its own elements, which need not be contiguous.
pub(crate) struct SharedMut<'a, T>(SpanMut<'a, T>);

// SAFETY: the elements are reached only through `claim`, whose callers keep threads apart.
unsafe impl<T: Send> Sync for SharedMut<'_, T> {}

impl<'a, T: Element> SharedMut<'a, T> {
    /// The [`Extent`] of a tensor in any layout.
    pub(crate) fn spanning(tensor: &'a mut ViewMut<'_>) -> Self {
        Self(SpanMut::spanning(tensor))
    }

    /// The elements of a dense tensor, if there is one.
    pub(crate) fn of(tensor: Option<&'a mut ViewMut<'_>>) -> Result<Option<Self>> {
        tensor.map(|tensor| tensor.as_mut_slice().map(Self::new)).transpose()
    }
}

impl<'a, T: Copy> SharedMut<'a, T> {
    pub(crate) fn new(values: &'a mut [T]) -> Self {
        Self(SpanMut::new(values))
    }

    /// All of the elements.
    ///
    /// # Safety
    /// No element may be written through the result while another thread reads or writes it.
    #[inline(always)]
    pub(crate) unsafe fn claim(&self) -> SpanMut<'a, T> {
        self.0
    }
}
