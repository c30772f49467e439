//! Copies between devices. Back ends move only dense bytes; `copy` does the rest on either side.

use polyop_handle::{
    Config, Device, DeviceType, Handle, Result, Stream, Tensor, TensorSpec, View, ViewMut, ensure,
};

use crate::{Op, Registry, ops::Copy};

/// The handle's stream if it is on `device`.
fn stream_on(handle: &Handle, device: Device) -> Option<&dyn Stream> {
    handle.stream().filter(|stream| stream.device() == device)
}

impl Registry {
    /// A tensor with any values, which a call on `handle` is about to overwrite.
    #[doc(hidden)]
    pub fn allocate_for_writing(&self, handle: &Handle, spec: &TensorSpec) -> Result<Tensor> {
        self.backend(spec.device().device_type())?
            .allocate_for_writing(spec, stream_on(handle, spec.device()))
    }

    /// Copies `from` into `to`, which has its shape and dtype, on any device and in any layout. The handle's stream
    /// serves the side that it belongs to.
    #[doc(hidden)]
    pub fn transfer(&self, handle: &Handle, from: View<'_>, mut to: ViewMut<'_>) -> Result<()> {
        let alike = (from.dtype(), from.shape()) == (to.dtype(), to.shape());
        ensure!(alike, "the destination", "is {}, but the source is {}", to.spec(), from.spec());
        if from.is_empty() {
            return Ok(());
        }
        if from.device() == to.device() && !(from.is_dense() && from.layout() == to.layout()) {
            return self.rearrange(handle, from, to);
        }
        let dense = from.with_layout(if to.is_dense() { *to.layout() } else { from.to_dense() });
        let via = |device| self.allocate_for_writing(handle, &dense.with_device(device));
        let (source, target) = (from.device().device_type(), to.device().device_type());
        let mut stop = if from.layout() != dense.layout() {
            via(from.device())?
        } else if to.layout() != dense.layout() {
            via(to.device())?
        } else if source != target && source != DeviceType::Cpu && target != DeviceType::Cpu {
            via(Device::Cpu)?
        } else {
            let device = if target == DeviceType::Cpu { from.device() } else { to.device() };
            if source == target && from.device() != to.device() {
                self.synchronize(handle, from.device())?;
            }
            return self.backend(device.device_type())?.copy_bytes(from, to, stream_on(handle, device));
        };
        self.transfer(handle, from, stop.view_mut())?;
        self.transfer(handle, stop.view(), to.view_mut())
    }

    fn rearrange(&self, handle: &Handle, from: View<'_>, mut to: ViewMut<'_>) -> Result<()> {
        let default = Handle::new();
        let handle = if stream_on(handle, from.device()).is_some() { handle } else { &default };
        self.call(Copy::schema(), handle, &Config::new(), Copy::values(&mut Copy::args(&from).out(&mut to)))
    }

    /// As [`Self::synchronize`], for results that only the device will read. That may need no wait.
    #[doc(hidden)]
    pub fn publish(&self, handle: &Handle, device: Device) -> Result<()> {
        self.backend(device.device_type())?.publish(device, stream_on(handle, device))
    }

    /// Waits for the work on the handle's stream if that is on `device`, and otherwise on the device's default one.
    pub fn synchronize(&self, handle: &Handle, device: Device) -> Result<()> {
        self.backend(device.device_type())?.synchronize(device, stream_on(handle, device))
    }
}
