//! The wgpu back end: its limits, its runtime, and its shaders in other languages. What the kernels compute is tested in
//! `tests/operators`.
#![cfg(feature = "wgpu")]

#[path = "../../examples/shared_wgpu.rs"]
mod example;
mod limits;
mod pieces;
mod runtime;
#[path = "../support/mod.rs"]
mod support;
mod translation;

use polyop::{Device, DeviceType, Result, Tensor, Transfer, registry};

/// Does `test` on every adapter, and on a device with no optional feature and WebGPU's default limits.
fn on_each(test: impl Fn(Device) -> Result<()>) {
    static BASELINE: std::sync::OnceLock<Option<Device>> = std::sync::OnceLock::new();
    let adapters = support::or_skip(registry().devices(DeviceType::Wgpu)).into_iter().flatten();
    let baseline = *BASELINE.get_or_init(|| support::own_wgpu_device(Default::default()).map(|it| it.2));
    for device in adapters.map(|info| info.device).chain(baseline) {
        test(device).unwrap_or_else(|error| panic!("on {device}: {error}"));
    }
}

fn values<S>(tensor: &Tensor<S>) -> Result<Vec<f64>> {
    tensor.to(Device::Cpu)?.to_f64_vec()
}

fn counting(shape: &[usize]) -> Result<Tensor> {
    Tensor::from_vec((0..shape.iter().product()).map(|index: usize| index as f32).collect(), shape)
}

#[test]
fn the_example_shares_its_device_buffers_and_encoder() {
    if support::or_skip(registry().devices(DeviceType::Wgpu)).is_some() {
        example::main().unwrap();
    }
}
