//! The wgpu back end: WGSL kernels for Vulkan, Metal, DX12 and a browser's WebGPU, launched as `polyop-gpu` plans them.

mod adapters;
mod arguments;
mod batch;
mod bindings;
mod context;
mod interop;
mod launch;
mod memory;
mod pipeline;
mod scopes;
mod shader;
mod staging;
mod transfer;
mod waiting;

use context::Context;
pub use interop::{Recorder, attach, buffer_of, flush, tensor_over};
use polyop_handle::{Device, DeviceType, Result, Stream, Tensor, TensorSpec, View, ViewMut};
use polyop_ops::{Backend, DeviceInfo, Registry};

#[doc(hidden)]
pub use transfer::download;

/// What tests need in order to translate every shader.
#[doc(hidden)]
pub mod seam {
    pub use crate::{
        bindings::Bindings,
        context::machine,
        shader::{source, source_with},
    };
}

/// Opens the best adapter, which is `wgpu:0`. A page must await this before any other use of the device.
///
/// Outside a browser it blocks, and is optional: the first use opens a device too.
///
/// # Errors
/// `Unsupported` if there is no adapter, as in a browser without WebGPU, and `Device` if it can't be opened.
pub async fn open() -> Result<Device> {
    Ok(Context::open(Device::Wgpu(0)).await?.id)
}

/// Waits for the calls so far on `device`, and reports a fault in them. It is `polyop::synchronize` for a page. Outside a browser it blocks.
///
/// # Errors
/// `Device` or `OutOfMemory` if queued work failed, and `Invalid` if `device` is not wgpu's.
pub async fn synchronize(device: Device) -> Result<()> {
    batch::finish(Context::open(device).await?).await
}

/// The adapters that wgpu reaches.
pub struct Wgpu;

impl Backend for Wgpu {
    fn device_type(&self) -> DeviceType {
        DeviceType::Wgpu
    }

    fn register(&self, registry: &Registry) -> Result<()> {
        polyop_gpu::register::<Self>(registry)
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let adapters = adapters::all()?.iter().zip(0..);
        Ok(adapters
            .map(|(adapter, index)| DeviceInfo::new(Device::Wgpu(index), adapters::describe(adapter)))
            .collect())
    }

    fn allocate(&self, spec: &TensorSpec) -> Result<Tensor> {
        memory::allocate(Context::get(spec.device())?, spec)
    }

    fn copy_bytes(&self, from: View<'_>, to: ViewMut<'_>, stream: Option<&dyn Stream>) -> Result<()> {
        transfer::copy(from, to, stream)
    }

    fn synchronize(&self, device: Device, stream: Option<&dyn Stream>) -> Result<()> {
        transfer::refuse_recorder(stream)?;
        waiting::block_on("synchronize", synchronize(device))
    }

    /// A device has one queue, so submitting is enough.
    fn publish(&self, device: Device, stream: Option<&dyn Stream>) -> Result<()> {
        transfer::refuse_recorder(stream)?;
        flush(device)
    }
}
