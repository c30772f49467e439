//! What a family of devices owes, apart from its kernels.

use std::{any::Any, sync::OnceLock};

use polyop_handle::{Device, DeviceType, Result, Stream, Tensor, TensorSpec, View, ViewMut};

use crate::Registry;

/// A family of devices. A `stream` of `None` is the device's default one.
pub trait Backend: Send + Sync + 'static {
    /// The family that it serves.
    fn device_type(&self) -> DeviceType;

    /// Adds its kernels, with [`Registry::register`]. `copy` must be among them. It must not start a device.
    fn register(&self, registry: &Registry) -> Result<()>;

    /// The devices on this machine, or why there are none.
    fn devices(&self) -> Result<Vec<DeviceInfo>>;

    /// A tensor of zeros on the spec's device.
    fn allocate(&self, spec: &TensorSpec) -> Result<Tensor>;

    /// As [`Self::allocate`], for a tensor that work on `stream` is about to overwrite. It may hold any values.
    fn allocate_for_writing(&self, spec: &TensorSpec, _stream: Option<&dyn Stream>) -> Result<Tensor> {
        self.allocate(spec)
    }

    /// Copies between dense tensors with the same number of bytes, which is not zero. One is on a device of this
    /// family, and the other on one too or on the CPU. Memory of the host is done with when this returns.
    fn copy_bytes(&self, from: View<'_>, to: ViewMut<'_>, stream: Option<&dyn Stream>) -> Result<()>;

    /// Waits for the work that is queued on a stream.
    fn synchronize(&self, device: Device, stream: Option<&dyn Stream>) -> Result<()>;

    /// Sees to it that later work on any stream finds the results of the work that is queued on this one.
    #[doc(hidden)]
    fn publish(&self, device: Device, stream: Option<&dyn Stream>) -> Result<()> {
        self.synchronize(device, stream)
    }

    /// Does `launches`, which runs all steps of a graph. The back end may hold them back until it ends, and queue them as one.
    #[doc(hidden)]
    fn submit_at_once(
        &self,
        _device: Device,
        _stream: Option<&dyn Stream>,
        _earlier: &Submissions,
        launches: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        launches()
    }
}

/// What a back end keeps from one call of a graph for the next, in a type of its own.
#[doc(hidden)]
pub type Submissions = OnceLock<Box<dyn Any + Send + Sync>>;

/// A device that is present.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Which one.
    pub device: Device,
    /// What it is, for people.
    pub description: String,
}

impl DeviceInfo {
    /// Describes `device`.
    #[doc(hidden)]
    pub fn new(device: Device, description: String) -> Self {
        Self { device, description }
    }
}
