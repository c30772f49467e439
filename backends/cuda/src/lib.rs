//! The CUDA back end: `.cu` kernels that NVRTC compiles for the device at hand, launched as `polyop-gpu` plans them.

mod arguments;
mod cublaslt;
mod deferred;
mod device;
mod driver;
mod families;
mod interop;
mod launch;
mod memory;
mod nvidia;
mod nvrtc;
mod replay;
mod search;
mod source;
mod stream;

use device::Gpu;
pub use interop::{Lent, LentMut, keep_owner_until_finished, share_with_any_stream};
use polyop_handle::{Device, DeviceType, Result, Tensor, TensorSpec, View, ViewMut};
use polyop_ops::{Backend, DeviceInfo, Implementation, Registry, Submissions, ops::Gemm};
pub use search::search_packages_in;
pub use stream::Stream;

/// What tests need in order to stand in for a GPU, and to compile kernels without one.
#[doc(hidden)]
pub mod seam {
    pub use crate::{
        device::{attach, machine},
        driver::{Address, Driver, Event, Function, GraphExec, Grid, KernelNode, RawStream},
        families::variants,
        nvrtc::Nvrtc,
        source::{Source, files},
    };
}

/// NVIDIA's GPUs.
pub struct Cuda;

impl Backend for Cuda {
    fn device_type(&self) -> DeviceType {
        DeviceType::Cuda
    }

    fn register(&self, registry: &Registry) -> Result<()> {
        polyop_gpu::register::<Self>(registry)?;
        families::register(registry)?;
        // It has yet to pass conformance on a real GPU.
        registry.register::<Gemm, cublaslt::CublasLt>(
            DeviceType::Cuda,
            Implementation::new(1, "cublaslt").on_request_only(),
        )
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let cards = nvidia::cards()?.iter().zip(0..);
        Ok(cards.map(|(card, index)| DeviceInfo::new(Device::Cuda(index), card.to_string())).collect())
    }

    fn allocate(&self, spec: &TensorSpec) -> Result<Tensor> {
        memory::allocate(Stream::of(spec.device(), None)?, spec, true)
    }

    fn allocate_for_writing(
        &self,
        spec: &TensorSpec,
        stream: Option<&dyn polyop_handle::Stream>,
    ) -> Result<Tensor> {
        memory::allocate(Stream::of(spec.device(), stream)?, spec, false)
    }

    fn copy_bytes(
        &self,
        from: View<'_>,
        to: ViewMut<'_>,
        stream: Option<&dyn polyop_handle::Stream>,
    ) -> Result<()> {
        let device = if to.device() == Device::Cpu { from.device() } else { to.device() };
        memory::copy(Stream::of(device, stream)?, from, to)
    }

    fn synchronize(&self, device: Device, stream: Option<&dyn polyop_handle::Stream>) -> Result<()> {
        Stream::of(device, stream)?.synchronize()
    }

    fn submit_at_once(
        &self,
        device: Device,
        stream: Option<&dyn polyop_handle::Stream>,
        earlier: &Submissions,
        launches: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        replay::submit_at_once(Stream::of(device, stream)?, earlier, launches)
    }
}

/// Waits for all work on a device, on every stream and of every library. It also frees the dropped tensors that were
/// [shared with any stream](share_with_any_stream).
pub fn synchronize_device(device: Device) -> Result<()> {
    let gpu = Gpu::get(device)?;
    memory::release(gpu, None);
    gpu.deferred.synchronize_device(&*gpu.driver)
}
