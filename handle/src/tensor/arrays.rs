//! `ndarray`'s arrays as tensors, and tensors as its arrays. Nothing is copied, whatever the strides.

use ndarray::{ArrayView, ArrayViewD, ArrayViewMut, Dimension, IxDyn, ShapeBuilder};

use super::{RawTensor, Tensor, View, ViewMut};
use crate::{
    device::Device,
    dtype::Element,
    ensure,
    error::{Error, Result},
    layout::Layout,
    memory::Memory,
    spec::TensorSpec,
};

fn raw_tensor<T: Element>(first: *mut T, shape: &[usize], strides: &[isize]) -> Result<RawTensor> {
    Ok(RawTensor::new(Memory::at(first.cast()), TensorSpec::new(T::DTYPE, Layout::new(shape, strides)?)))
}

/// It fails only for an array of more than 8 dimensions.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        let raw = raw_tensor(array.as_ptr().cast_mut(), array.shape(), array.strides())?;
        // SAFETY: the array has borrowed these elements for `'a`.
        Ok(unsafe { Self::from_raw(raw) })
    }
}

/// It fails only for an array of more than 8 dimensions.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let raw = raw_tensor(array.as_mut_ptr(), array.shape(), array.strides())?;
        // SAFETY: the array has borrowed these elements exclusively for `'a`, and no two of them share a place.
        Ok(unsafe { Self::from_raw(raw) })
    }
}

impl<S> Tensor<S> {
    /// Sees the elements as an array of `ndarray`, with the feature of that name.
    ///
    /// # Errors
    /// `Invalid` unless the tensor is on the CPU, aligned and of the dtype `T`.
    pub fn as_array<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        ensure!(
            self.device() == Device::Cpu,
            "tensor",
            "is on {}, where the host can't reach it",
            self.device()
        );
        self.expect_aligned::<T>()?;
        if self.is_empty() {
            return Ok(ArrayViewD::from_shape(self.shape(), &[]).expect("it has no elements"));
        }
        // ndarray takes no negative stride here, so such dimensions are reversed afterwards.
        let strides = Vec::from_iter(self.strides().iter().map(|stride| stride.unsigned_abs()));
        let lowest = self.raw.memory.offset(self.extent_in_bytes().start).address().cast::<T>();
        // SAFETY: these are the tensor's elements, which nothing writes while it is borrowed.
        let mut array =
            unsafe { ArrayViewD::from_shape_ptr(IxDyn(self.shape()).strides(IxDyn(&strides)), lowest) };
        for dim in (0..self.rank()).filter(|&dim| self.strides()[dim] < 0) {
            array.invert_axis(ndarray::Axis(dim));
        }
        Ok(array)
    }
}
