//! Reading and writing the elements of tensors from the host.

use std::{fmt, ptr::NonNull};

use super::{Tensor, View, Writable};
use crate::{
    device::Device,
    dtype::{DType, Element},
    ensure,
    error::{Error, Result},
    with_element,
};

impl<S> Tensor<S> {
    /// The address of the first element, if the host can reach it.
    fn on_host<T>(&self) -> Result<*mut T> {
        ensure!(
            self.device() == Device::Cpu,
            "tensor",
            "is on {}, where the host can't reach it",
            self.device()
        );
        Ok(self.raw.memory.address().cast())
    }

    fn expect_elements<T: Element>(&self) -> Result<()> {
        let fits = self.dtype() == T::DTYPE || (self.dtype(), T::DTYPE) == (DType::Bool, DType::U8);
        ensure!(fits, "tensor", "holds {}, not {}", self.dtype(), T::DTYPE);
        Ok(())
    }

    pub(super) fn expect_aligned<T: Element>(&self) -> Result<()> {
        ensure!(self.is_aligned(), "tensor", "is unaligned, so it is no slice");
        self.expect_elements::<T>()
    }

    /// The elements of a dense, aligned tensor, in the order in which they lie in memory. Bool is read as `u8`.
    ///
    /// # Errors
    /// `Invalid` unless the tensor is on the CPU, dense, aligned and of the dtype `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.expect_aligned::<T>()?;
        Ok(if self.is_empty() { &[] } else { bytemuck::cast_slice(self.as_bytes()?) })
    }

    fn dense_bytes(&self) -> Result<*mut [u8]> {
        ensure!(self.is_dense(), "tensor", "{} is not dense, so it is no slice", self.spec());
        let first = if self.is_empty() { NonNull::dangling().as_ptr() } else { self.on_host()? };
        Ok(std::ptr::slice_from_raw_parts_mut(first, self.size_in_bytes()))
    }

    /// The bytes of a dense tensor.
    ///
    /// # Errors
    /// `Invalid` unless the tensor is on the CPU and dense.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        // SAFETY: the slice holds only this tensor's elements, which nothing writes while it is borrowed.
        Ok(unsafe { &*self.dense_bytes()? })
    }

    /// Maps each element, which must be as large as a `T`.
    fn collect<T: Element, U>(&self, map: &impl Fn(T) -> U) -> Result<Vec<U>> {
        if let Some(buffer) = self.buffer().filter(|_| self.device() != Device::Cpu) {
            let extent = self.extent_in_bytes();
            let mut bytes = Tensor::zeros(DType::U8, &[extent.len()])?;
            if !self.is_empty() {
                // SAFETY: a tensor's extent lies in its buffer.
                unsafe { buffer.download(self.raw.memory.offset(extent.start), bytes.as_mut_bytes()?) }?;
            }
            return bytes.view().reinterpret(self.dtype(), *self.layout())?.collect(map);
        }
        let (first, mut values) = (self.on_host::<T>()?, Vec::new());
        values
            .try_reserve_exact(self.len())
            .map_err(|_| Error::out_of_memory(self.len() * size_of::<U>()))?;
        // SAFETY: each offset is an element's, and any bytes are a valid `Element`.
        values.extend(self.offsets().map(|offset| map(unsafe { first.offset(offset).read_unaligned() })));
        Ok(values)
    }

    /// A copy of the elements, from any device and layout, with the last dimension counting fastest.
    ///
    /// # Errors
    /// `Invalid` unless the tensor is of the dtype `T`, `OutOfMemory`, or `Device` if queued work failed.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.expect_elements::<T>()?;
        self.collect(&|value: T| value)
    }

    /// As [`Self::to_vec`], converted from any dtype.
    ///
    /// # Errors
    /// `OutOfMemory`, or `Device` if queued work failed.
    pub fn to_f64_vec(&self) -> Result<Vec<f64>> {
        match self.dtype() {
            DType::Bool => self.collect(&|byte: u8| f64::from(byte != 0)),
            dtype => with_element!(dtype, T => self.collect(&<T as Element>::to_f64)),
        }
    }
}

impl<S: Writable> Tensor<S> {
    /// As [`Self::as_slice`], for writing.
    ///
    /// # Errors
    /// As [`Self::as_slice`].
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.expect_aligned::<T>()?;
        Ok(if self.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.as_mut_bytes()?) })
    }

    /// As [`Self::as_bytes`], for writing.
    ///
    /// # Errors
    /// As [`Self::as_bytes`].
    pub fn as_mut_bytes(&mut self) -> Result<&mut [u8]> {
        // SAFETY: the slice holds only this tensor's elements, which nothing else reaches.
        Ok(unsafe { &mut *self.dense_bytes()? })
    }

    /// Overwrites the elements, in any layout, with the last dimension counting fastest. Bool is written as `u8`.
    ///
    /// # Errors
    /// `Invalid` unless the tensor is on the CPU, of the dtype `T`, and has as many elements as `values`.
    pub fn assign<T: Element>(&mut self, values: &[T]) -> Result<()> {
        self.assign_with(values, |value| value)
    }

    /// As [`Self::assign`], converted to any dtype by [`Element::from_f64`].
    ///
    /// # Errors
    /// `Invalid` unless the tensor is on the CPU and has as many elements as `values`.
    pub fn assign_f64(&mut self, values: &[f64]) -> Result<()> {
        match self.dtype() {
            DType::Bool => self.assign_with(values, |value| u8::from(value != 0.0)),
            dtype => with_element!(dtype, T => self.assign_with(values, <T as Element>::from_f64)),
        }
    }

    fn assign_with<U: Copy, T: Element>(&mut self, values: &[U], map: impl Fn(U) -> T) -> Result<()> {
        self.expect_elements::<T>()?;
        ensure!(values.len() == self.len(), "tensor", "has {} elements, not {}", self.len(), values.len());
        let first = self.on_host::<T>()?;
        for (offset, &value) in self.offsets().zip(values) {
            // SAFETY: each offset is an element's, which this tensor may write.
            unsafe { first.offset(offset).write_unaligned(map(value)) };
        }
        Ok(())
    }
}

/// How many elements `Debug` shows.
const SHOWN: usize = 6;

/// The element at `position` in logical order, as text.
fn element_text(mut tensor: View<'_>, mut position: usize) -> Result<String> {
    for dim in (0..tensor.rank()).rev() {
        let size = tensor.shape()[dim];
        (tensor, position) = (tensor.select(dim, position % size)?, position / size);
    }
    Ok(match tensor.dtype() {
        DType::Bool => (tensor.to_vec::<u8>()?[0] != 0).to_string(),
        dtype => with_element!(dtype, T => format!("{:?}", tensor.to_vec::<T>()?[0])),
    })
}

/// Shows the spec, the device and the first elements. For a tensor on a GPU, that waits for the work that writes it.
impl<S> fmt::Debug for Tensor<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} on {}", self.spec(), self.device())?;
        let texts: Result<Vec<_>> =
            (0..self.len().min(SHOWN)).map(|position| element_text(self.view(), position)).collect();
        match texts {
            Ok(texts) => {
                write!(f, ": [{}{}])", texts.join(", "), if self.len() > SHOWN { ", …" } else { "" })
            }
            Err(_) => f.write_str(")"),
        }
    }
}
