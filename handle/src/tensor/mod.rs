//! Tensors: a place in memory, a [`TensorSpec`], and a type that says who may read or write there.
//!
//! Every tensor upholds one invariant, which its constructors check: its elements lie in initialized memory that it
//! may read, and if it is [`Writable`], no two of them share a place and nothing else reaches them.

mod access;
#[cfg(feature = "ndarray")]
mod arrays;
mod constant;
mod create;
mod overlap;
mod rearrange;

use std::{marker::PhantomData, ops::Deref, sync::Arc};

use crate::{
    memory::{Buffer, Memory},
    sealed::Sealed,
    spec::TensorSpec,
};

/// Strided elements on some device. It dereferences to its [`TensorSpec`].
///
/// A plain `Tensor` owns its memory. [`View`], [`ViewMut`] and [`Constant`] are the other ways to hold one.
/// Dimensions are in logical order (N, C, spatial…): channels-last is only a matter of strides.
///
/// # Example
///
/// ```
/// use polyop::Tensor;
///
/// let x = Tensor::from_vec(vec![1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3])?;
/// let transposed = x.view().permute(&[1, 0])?;
/// assert_eq!(transposed.strides(), [1, 3]);
/// assert_eq!(transposed.to_vec::<f32>()?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), polyop::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Tensor<S = Owned> {
    raw: RawTensor,
    holder: S,
}

/// A tensor that borrows its elements.
pub type View<'a> = Tensor<Borrowed<'a>>;

/// A tensor that borrows its elements exclusively, and can write them.
pub type ViewMut<'a> = Tensor<BorrowedMut<'a>>;

/// A tensor that can never change. Clones share the elements.
pub type Constant = Tensor<Frozen>;

/// How a plain [`Tensor`] holds its memory.
pub struct Owned(Arc<dyn Buffer>);

/// How a [`View`] holds its memory.
#[derive(Clone, Copy)]
pub struct Borrowed<'a>(PhantomData<&'a ()>);

/// How a [`ViewMut`] holds its memory.
pub struct BorrowedMut<'a>(PhantomData<&'a mut ()>);

/// How a [`Constant`] holds its memory.
#[derive(Clone)]
pub struct Frozen(#[expect(dead_code, reason = "held for its drop")] Arc<dyn Buffer>);

/// The ways of holding memory that allow writing it.
pub trait Writable: Sealed {}
impl Sealed for Owned {}
impl Writable for Owned {}
impl Sealed for BorrowedMut<'_> {}
impl Writable for BorrowedMut<'_> {}

/// The part of a [`Tensor`] that is the same however it is held. It gives no access by itself.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RawTensor {
    /// The place of the first element.
    pub memory: Memory,
    /// The dtype, layout and device.
    pub spec: TensorSpec,
}

impl<S> Tensor<S> {
    /// The dtype, layout and device.
    #[inline]
    pub fn spec(&self) -> &TensorSpec {
        &self.raw.spec
    }

    /// The place and the spec.
    #[inline]
    pub fn as_raw(&self) -> &RawTensor {
        &self.raw
    }

    /// Borrows the elements.
    #[inline]
    pub fn view(&self) -> View<'_> {
        Tensor { raw: self.raw, holder: Borrowed(PhantomData) }
    }
}

impl<S: Writable> Tensor<S> {
    /// Borrows the elements for writing.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        Tensor { raw: self.raw, holder: BorrowedMut(PhantomData) }
    }
}

impl<'a> ViewMut<'a> {
    /// Gives up writing, and keeps the borrow.
    #[doc(hidden)]
    #[inline]
    pub fn into_view(self) -> View<'a> {
        Tensor { raw: self.raw, holder: Borrowed(PhantomData) }
    }
}

impl<S> Deref for Tensor<S> {
    type Target = TensorSpec;

    #[inline]
    fn deref(&self) -> &TensorSpec {
        self.spec()
    }
}
