//! New tensors on any device, and copies to another device, dtype or layout.

use polyop_handle::{DType, Device, Handle, Layout, Result, Tensor, TensorSpec, Writable};

use polyop_ops::{Number, Pass, kinds::InPlace, ops};

use crate::{invoke::Invoke, registry, with_default_handle};

/// A tensor of zeros on any device, in any layout that does not overlap itself.
///
/// # Errors
/// `Unsupported` if there is no such device, `Invalid` if the layout overlaps itself, or `OutOfMemory`.
pub fn zeros(device: Device, dtype: DType, layout: Layout) -> Result<Tensor> {
    registry().allocate(&TensorSpec::new(dtype, layout).with_device(device))
}

/// A contiguous tensor of zeros on any device.
///
/// # Errors
/// `Unsupported` if there is no such device, `Invalid` if the shape has more than 8 dimensions, or `OutOfMemory`.
pub fn zeros_on(device: Device, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    zeros(device, dtype, Layout::contiguous(shape)?)
}

/// A contiguous tensor on any device, with `value` converted to `dtype` in every element.
///
/// # Errors
/// As [`zeros_on`].
pub fn full(
    device: Device,
    dtype: DType,
    shape: &[usize],
    value: impl for<'a> Pass<'a, Number>,
) -> Result<Tensor> {
    let mut tensor = unwritten(device, dtype, Layout::contiguous(shape)?)?;
    ops::Fill::args(InPlace(&mut tensor), value).call().map(|()| tensor)
}

/// A tensor that is about to be overwritten.
fn unwritten(device: Device, dtype: DType, layout: Layout) -> Result<Tensor> {
    with_default_handle(|handle| {
        registry().allocate_for_writing(handle, &TensorSpec::new(dtype, layout).with_device(device))
    })
}

/// Waits for the work on a device's default stream, and reports a fault in it. A copy to the CPU waits by itself.
///
/// # Errors
/// `Device` if the queued work failed, and `Unsupported` if there is no such device.
pub fn synchronize(device: Device) -> Result<()> {
    with_default_handle(|handle| registry().synchronize(handle, device))
}

/// A dense copy on the CPU, as [`Transfer::to`] gives it, for a page that must not block. Outside a browser it blocks.
///
/// # Errors
/// As [`Transfer::to`].
#[cfg(feature = "wgpu")]
pub async fn download<S>(tensor: &Tensor<S>) -> Result<Tensor> {
    if !matches!(tensor.device(), Device::Wgpu(_)) || tensor.is_empty() {
        return tensor.to(Device::Cpu);
    }
    let rearranged = (!tensor.is_dense()).then(|| tensor.to(tensor.device())).transpose()?;
    let dense = rearranged.as_ref().map_or(tensor.view(), Tensor::view);
    let mut copy = Tensor::zeros_with_layout(dense.dtype(), *dense.layout())?;
    polyop_wgpu::download(dense, copy.as_mut_bytes()?).await?;
    Ok(copy)
}

/// Copies of a tensor on another device, or in another dtype or layout.
pub trait Transfer: sealed::Sealed {
    /// A dense copy on `device` that keeps the order of the strides.
    ///
    /// # Errors
    /// `Unsupported` if there is no such device, `OutOfMemory`, or `Device` if queued work failed.
    fn to(&self, device: Device) -> Result<Tensor>;

    /// A dense copy in `dtype`, converted as [`ops::Copy`] does it, that keeps the device and the order of the strides.
    ///
    /// # Errors
    /// `Unsupported` if the device lacks the dtype, or `OutOfMemory`.
    fn cast(&self, dtype: DType) -> Result<Tensor>;

    /// A contiguous copy on the same device, which can be reshaped freely.
    ///
    /// # Errors
    /// `OutOfMemory`.
    fn contiguous(&self) -> Result<Tensor>;

    /// Overwrites a tensor of the same shape and dtype, on any device and in any layout.
    ///
    /// # Errors
    /// `Invalid` if the shapes or dtypes differ, or `Device` if queued work failed.
    fn copy_to(&self, destination: &mut Tensor<impl Writable>) -> Result<()> {
        with_default_handle(|handle| self.copy_to_with(handle, destination))
    }

    /// [`Self::copy_to`], on the handle's stream for the side that it belongs to.
    ///
    /// # Errors
    /// As [`Self::copy_to`].
    fn copy_to_with(&self, handle: &Handle, destination: &mut Tensor<impl Writable>) -> Result<()>;
}

mod sealed {
    pub trait Sealed {}
}

impl<S> sealed::Sealed for Tensor<S> {}

impl<S> Transfer for Tensor<S> {
    fn to(&self, device: Device) -> Result<Tensor> {
        let mut copy = unwritten(device, self.dtype(), self.to_dense())?;
        self.copy_to(&mut copy).map(|()| copy)
    }

    fn cast(&self, dtype: DType) -> Result<Tensor> {
        Ok(ops::Copy::args(self).dtype(dtype).run()?.out)
    }

    fn contiguous(&self) -> Result<Tensor> {
        let mut copy = unwritten(self.device(), self.dtype(), self.to_contiguous())?;
        ops::Copy::args(self).out(&mut copy).call().map(|()| copy)
    }

    fn copy_to_with(&self, handle: &Handle, destination: &mut Tensor<impl Writable>) -> Result<()> {
        registry().transfer(handle, self.view(), destination.view_mut())
    }
}
