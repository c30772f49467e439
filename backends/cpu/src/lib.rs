//! The CPU back end. Each kernel is written once over `simd::Vector`, and each family has a plan, which is safe
//! and pure, apart from the kernels that run it.

mod activation;
mod any_tensor;
mod attention;
mod blocking;
mod caches;
mod copy;
mod elementwise;
mod gemm;
mod indexing;
mod lrn;
mod machine;
mod matrix;
mod normalization;
mod partition;
mod pooling;
mod products;
mod quantized;
mod reduction;
mod registration;
mod resampling;
mod rnn;
mod scratch;
mod simd;
mod softmax;
mod span;
mod threads;

pub use machine::isa_levels;
use polyop_handle::{Config, Device, DeviceType, Result, Stream, Tensor, TensorSpec, View, ViewMut};
use polyop_ops::{Backend, DeviceInfo, Registry};
pub use threads::{Threads, num_threads, parallel_chunks, set_num_threads};

/// The host.
pub struct Cpu;

impl Backend for Cpu {
    fn device_type(&self) -> DeviceType {
        DeviceType::Cpu
    }

    fn register(&self, registry: &Registry) -> Result<()> {
        attention::register(registry)?;
        copy::register(registry)?;
        elementwise::register(registry)?;
        indexing::register(registry)?;
        lrn::register(registry)?;
        normalization::register(registry)?;
        pooling::register(registry)?;
        products::register(registry)?;
        quantized::register(registry)?;
        reduction::register(registry)?;
        resampling::register(registry)?;
        rnn::register(registry)?;
        softmax::register(registry)
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let (isa, threads) = (machine::isa(&Config::new())?, num_threads()?);
        let description = format!("{}, ISA level {isa}, threads: {threads}", machine::name());
        Ok(vec![DeviceInfo::new(Device::Cpu, description)])
    }

    fn allocate(&self, spec: &TensorSpec) -> Result<Tensor> {
        Tensor::zeros_with_layout(spec.dtype(), *spec.layout())
    }

    fn copy_bytes(&self, from: View<'_>, mut to: ViewMut<'_>, _: Option<&dyn Stream>) -> Result<()> {
        to.as_mut_bytes()?.copy_from_slice(from.as_bytes()?);
        Ok(())
    }

    fn synchronize(&self, _: Device, _: Option<&dyn Stream>) -> Result<()> {
        Ok(())
    }
}
