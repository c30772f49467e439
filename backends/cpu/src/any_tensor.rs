//! A tensor of any dtype and layout, for kernels that compute in one lane type and convert runs of elements as they go. They need
//! no instance for each dtype, and one call may mix dtypes.

use std::{marker::PhantomData, ops::Deref};

use polyop_handle::{DType, Device, Element, View, ViewMut, bf16, f16, with_element};

use crate::{
    activation::convert_and_store,
    simd::{At, Lane, Store, Vector, cast},
    span::{Span, SpanMut},
};

/// The memory of a tensor from its lowest address to its highest. Offsets count elements from the tensor's first.
#[derive(Clone, Copy)]
pub(crate) struct AnyTensor<'a> {
    lowest: *const u8,
    len: usize,
    /// The index of the first element, counted from the lowest.
    origin: usize,
    pub dtype: DType,
    is_writable: bool,
    borrow: PhantomData<&'a ()>,
}

// SAFETY: it writes only through `claim`, whose callers keep threads apart.
unsafe impl Sync for AnyTensor<'_> {}

/// An [`AnyTensor`] that one thread may write.
#[derive(Clone, Copy)]
pub(crate) struct AnyTensorMut<'a>(AnyTensor<'a>, PhantomData<*mut u8>);

impl<'a> AnyTensor<'a> {
    /// A tensor with no elements.
    pub(crate) const EMPTY: Self = Self {
        lowest: std::ptr::null(),
        len: 0,
        origin: 0,
        dtype: DType::U8,
        is_writable: false,
        borrow: PhantomData,
    };

    pub(crate) fn of(tensor: View<'a>) -> Self {
        assert!(tensor.is_aligned() && tensor.device() == Device::Cpu);
        let (extent, dtype) = (tensor.extent(), tensor.dtype());
        let lowest =
            tensor.as_raw().memory.address().wrapping_offset(extent.start * dtype.size_in_bytes() as isize);
        Self { lowest, len: extent.len(), origin: extent.start.unsigned_abs(), dtype, ..Self::EMPTY }
    }

    pub(crate) fn of_mut(tensor: ViewMut<'a>) -> Self {
        Self { is_writable: true, ..Self::of(tensor.into_view()) }
    }

    /// # Safety
    /// No element may be written through the result while another thread reads or writes it.
    #[inline(always)]
    pub(crate) unsafe fn claim(self) -> AnyTensorMut<'a> {
        assert!(self.is_writable);
        AnyTensorMut(self, PhantomData)
    }

    /// The index in [`Self::span`] of the element at `offset`.
    #[inline(always)]
    pub(crate) fn index(self, offset: isize) -> usize {
        self.origin.wrapping_add_signed(offset)
    }

    /// The elements as any type of their size.
    #[inline(always)]
    pub(crate) fn span<T: Element>(self) -> Span<'a, T> {
        assert_eq!(size_of::<T>(), self.dtype.size_in_bytes());
        // SAFETY: this is the extent of an aligned tensor that is borrowed for `'a`, and any bytes are a valid `Element`.
        unsafe { Span::from_raw_parts(self.lowest.cast(), self.len) }
    }

    /// Converts the elements at `offset`, `offset + stride` and so on, until `to` is full.
    #[inline(never)]
    pub(crate) fn load<V: Vector>(self, offset: isize, stride: isize, to: SpanMut<'_, V::Scalar>) {
        let (first, len) = (self.index(offset), to.len());
        match (self.dtype, stride) {
            (_, 0) => fill::<V>(to, self.get(offset)),
            (dtype, 1) if dtype == V::Scalar::DTYPE => {
                convert_and_store::<V, V::Scalar>(self.span().slice(first, len), to, Store::Cached)
            }
            (DType::F16, 1) if V::NATIVE => widen::<V, f16>(self.span().slice(first, len), to),
            (DType::BF16, 1) if V::NATIVE => widen::<V, bf16>(self.span().slice(first, len), to),
            (DType::F16, 2..) if V::NATIVE => {
                widen_strided::<V, f16>(self.span(), first, stride as usize, to)
            }
            (DType::BF16, 2..) if V::NATIVE => {
                widen_strided::<V, bf16>(self.span(), first, stride as usize, to)
            }
            (dtype, 2..) if dtype == V::Scalar::DTYPE && len > 0 => {
                let from = self.span::<V::Scalar>().pointer(first, (len - 1) * stride as usize + 1);
                let to = to.pointer_mut(0, len);
                // SAFETY: both were checked up to their last element.
                (0..len).for_each(|at| unsafe { to.add(at).write(from.add(at * stride as usize).read()) });
            }
            (DType::Bool, 1) => V::vectorize(
                #[inline(always)]
                || to.update_from(self.span::<u8>().slice(first, len), |_, byte| cast(i32::from(byte != 0))),
            ),
            _ => self.load_one_by_one(first, stride, to),
        }
    }

    #[inline(never)]
    fn load_one_by_one<S: Lane>(self, first: usize, stride: isize, to: SpanMut<'_, S>) {
        with_element!(self.dtype, T => {
            let (from, is_bool) = (self.span::<T>(), T::DTYPE == DType::U8 && self.dtype == DType::Bool);
            for at in 0..to.len() {
                let element = from.get(first.wrapping_add_signed(stride * at as isize));
                to.set(at, if is_bool { S::of((element.to_f64() != 0.0).into()) } else { cast(element) });
            }
        });
    }

    /// The element at `offset`, converted.
    #[inline]
    pub(crate) fn get<S: Lane>(self, offset: isize) -> S {
        if self.dtype == S::DTYPE {
            return self.span().get(self.index(offset));
        }
        let mut value = [S::of(0)];
        self.load_one_by_one(self.index(offset), 0, SpanMut::new(&mut value));
        value[0]
    }
}

impl<'a> Deref for AnyTensorMut<'a> {
    type Target = AnyTensor<'a>;

    #[inline(always)]
    fn deref(&self) -> &AnyTensor<'a> {
        &self.0
    }
}

impl<'a> AnyTensorMut<'a> {
    /// As [`AnyTensor::span`].
    #[inline(always)]
    pub(crate) fn span_mut<T: Element>(self) -> SpanMut<'a, T> {
        // SAFETY: the tensor came from an exclusive borrow, and the caller of `claim` keeps threads apart.
        unsafe { SpanMut::from_span(self.0.span()) }
    }

    /// Converts `from`, as `copy` would, into the elements at `offset`, `offset + stride` and so on.
    #[inline(never)]
    pub(crate) fn store<V: Vector>(
        self,
        offset: isize,
        stride: isize,
        from: Span<'_, V::Scalar>,
        store: Store,
    ) {
        let (first, len) = (self.index(offset), from.len());
        match (self.dtype, stride) {
            (dtype, 1) if dtype == V::Scalar::DTYPE => {
                convert_and_store::<V, V::Scalar>(from, self.span_mut().slice(first, len), store)
            }
            (DType::F16, 1) if V::NATIVE => {
                convert_and_store::<V, f16>(from, self.span_mut().slice(first, len), store)
            }
            (DType::BF16, 1) if V::NATIVE => {
                convert_and_store::<V, bf16>(from, self.span_mut().slice(first, len), store)
            }
            (DType::Bool, 1) => store_flags::<V>(from, self.span_mut().slice(first, len)),
            _ => self.store_one_by_one(first, stride, from),
        }
    }

    #[inline(never)]
    fn store_one_by_one<S: Lane>(self, first: usize, stride: isize, from: Span<'_, S>) {
        with_element!(self.dtype, T => {
            let (to, is_bool) = (self.span_mut::<T>(), T::DTYPE == DType::U8 && self.dtype == DType::Bool);
            for at in 0..from.len() {
                let element = if is_bool { cast(u8::from(from.get(at) != S::of(0))) } else { cast(from.get(at)) };
                to.set(first.wrapping_add_signed(stride * at as isize), element);
            }
        });
    }
}

/// Sets every element of `to` to `value`.
#[inline(never)]
pub(crate) fn fill<V: Vector>(to: SpanMut<'_, V::Scalar>, value: V::Scalar) {
    V::vectorize(
        #[inline(always)]
        move || to.fill(value),
    );
}

/// Fills `to` from the start of `from`.
pub(crate) fn widen<V: Vector, T: Element>(from: Span<'_, T>, to: SpanMut<'_, V::Scalar>) {
    V::vectorize(
        #[inline(always)]
        move || {
            for at in At::covering::<V>(to.len()) {
                V::load(from, at).store(to, at);
            }
        },
    );
}

/// As [`widen`], from the elements at `first`, `first + stride` and so on.
fn widen_strided<V: Vector, T: Element>(
    from: Span<'_, T>,
    first: usize,
    stride: usize,
    to: SpanMut<'_, V::Scalar>,
) {
    V::vectorize(
        #[inline(always)]
        move || {
            for at in At::covering::<V>(to.len()) {
                V::gather(from, first + at.index * stride, stride, at.available).store(to, at);
            }
        },
    );
}

/// Whether each value is not 0, as a byte.
fn store_flags<V: Vector>(from: Span<'_, V::Scalar>, to: SpanMut<'_, u8>) {
    // With a whole register of bytes at a time, the compiler packs four vectors of comparisons into each store.
    const BYTES: usize = 32;
    let (flag, whole) = (|_, value: V::Scalar| u8::from(value != Lane::of(0)), to.len() / BYTES * BYTES);
    V::vectorize(
        #[inline(always)]
        move || {
            for at in (0..whole).step_by(BYTES) {
                let mut flags = [0; BYTES];
                SpanMut::new(&mut flags).update_from(from.slice(at, BYTES), flag);
                to.slice(at, BYTES).copy_from(Span::new(&flags));
            }
            to.slice(whole, to.len() - whole).update_from(from.slice(whole, to.len() - whole), flag);
        },
    );
}
