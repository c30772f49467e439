//! What the tests of several folders need: GPUs to run on, and a way to say that there is none.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod hot_kernels;

use std::{fmt::Display, io::Write, sync::LazyLock};

use polyop::{Device, DeviceType, registry};
use polyop_emulator::{Emulator, Model};

/// Whether this is `cargo xtask test`, which leaves most generated cases and kernel variants to `cargo xtask test --all`.
pub fn is_quick() -> bool {
    std::env::var_os("POLYOP_TESTS_QUICK").is_some()
}

/// The value, or `None` once it is said why a test is skipped. Under `POLYOP_TESTS_MUST_RUN`, which CI sets, it fails instead.
pub fn or_skip<T>(needed: Result<T, impl Display>) -> Option<T> {
    let skip = |why| {
        assert!(std::env::var_os("POLYOP_TESTS_MUST_RUN").is_none(), "{why}");
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // Past the harness, which keeps a passing test's output to itself.
        _ = writeln!(std::io::stderr(), "SKIPPED in {test}: {why}. `cargo xtask test` installs what it can.");
    };
    needed.map_err(skip).ok()
}

/// A device as an application would make it, with no optional feature, and its name in polyop.
#[cfg(feature = "wgpu")]
pub fn own_wgpu_device(limits: wgpu::Limits) -> Option<(wgpu::Device, wgpu::Queue, polyop::Device)> {
    // One for all tests, since starting wgpu takes longer than most of them do.
    static ADAPTER: std::sync::LazyLock<Result<wgpu::Adapter, wgpu::RequestAdapterError>> =
        std::sync::LazyLock::new(|| {
            let descriptor = wgpu::InstanceDescriptor {
                flags: wgpu::InstanceFlags::empty(),
                ..wgpu::InstanceDescriptor::new_without_display_handle()
            };
            pollster::block_on(wgpu::Instance::new(descriptor).request_adapter(&Default::default()))
        });
    let descriptor = wgpu::DeviceDescriptor { required_limits: limits, ..Default::default() };
    let (device, queue) = pollster::block_on(or_skip(ADAPTER.as_ref())?.request_device(&descriptor)).unwrap();
    let name = polyop::wgpu::attach(&device, &queue).unwrap();
    Some((device, queue, name))
}

/// The devices of this machine.
pub fn real_devices() -> Vec<Device> {
    if cfg!(feature = "wgpu") {
        or_skip(registry().devices(DeviceType::Wgpu));
    }
    polyop::devices().into_iter().map(|info| info.device).collect()
}

/// Those, and the CUDA emulator as an H100.
pub fn devices() -> &'static [Device] {
    static DEVICES: LazyLock<Vec<Device>> =
        LazyLock::new(|| real_devices().into_iter().chain(emulated(Model::new(132))).collect());
    &DEVICES
}

pub fn emulator(model: Model) -> Option<(Emulator, Device)> {
    let possible = if cfg!(target_os = "linux") { Ok(model) } else { Err("the CUDA emulator needs Linux") };
    or_skip(possible).filter(|_| cfg!(feature = "cuda")).map(Emulator::attach)
}

pub fn emulated(model: Model) -> Option<Device> {
    emulator(model).map(|(_, device)| device)
}
