//! The adapters of this machine. wgpu starts when they are first asked for, and not before.

use once_cell::sync::OnceCell;
use polyop_gpu::ForkGuard;
use polyop_handle::{Error, ErrorKind, Result};
use wgpu::{Adapter, Backend, DeviceType, Features, Limits};

use crate::waiting::{IN_BROWSER, block_on};

pub(crate) static FORK_GUARD: ForkGuard = ForkGuard::new("wgpu");

static ADAPTERS: OnceCell<Vec<Adapter>> = OnceCell::new();

/// As [`discover`], but it blocks the first time.
pub(crate) fn all() -> Result<&'static [Adapter]> {
    FORK_GUARD.check()?;
    at_least_one(ADAPTERS.get_or_try_init(|| block_on("open", async { Ok(enumerate().await) }))?)
}

/// The adapters, or why there are none.
pub(crate) async fn discover() -> Result<&'static [Adapter]> {
    if IN_BROWSER && ADAPTERS.get().is_none() {
        _ = ADAPTERS.set(enumerate().await);
    }
    all()
}

fn at_least_one(adapters: &[Adapter]) -> Result<&[Adapter]> {
    let complaint = match IN_BROWSER {
        true => "found no adapter: this browser does not offer WebGPU",
        false => "found no adapter: install a Vulkan driver, or Mesa's lavapipe for one in software",
    };
    Some(adapters)
        .filter(|adapters| !adapters.is_empty())
        .ok_or_else(|| Error::unsupported("wgpu", complaint))
}

/// Real GPUs first, and software last.
async fn enumerate() -> Vec<Adapter> {
    // wgpu would panic for want of any back end.
    if IN_BROWSER && !wgpu::util::is_browser_webgpu_supported().await {
        return Vec::new();
    }
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // A debug build would load the validation layers, and have every shader compiled unoptimized.
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut adapters = instance.enumerate_adapters(wgpu::Backends::PRIMARY).await;
    adapters.retain(|adapter| lacking(&adapter.limits()).is_none());
    let order = [
        DeviceType::DiscreteGpu,
        DeviceType::IntegratedGpu,
        DeviceType::VirtualGpu,
        DeviceType::Other,
        DeviceType::Cpu,
    ];
    // Only DX12's old compiler lacks f16 and subgroups, so a GPU's Vulkan side comes first.
    adapters.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        (order.iter().position(|&it| it == info.device_type), info.backend == Backend::Dx12)
    });
    adapters
}

/// The first limit that is below what the kernels need, which is within WebGPU's defaults.
pub(crate) fn lacking(limits: &Limits) -> Option<&'static str> {
    macro_rules! first_below_default {
        ($($limit:ident),*) => {
            [$((limits.$limit < Limits::defaults().$limit, stringify!($limit))),*].into_iter().find(|it| it.0).map(|it| it.1)
        };
    }
    first_below_default!(
        max_storage_buffers_per_shader_stage,
        max_compute_invocations_per_workgroup,
        max_compute_workgroup_size_x,
        max_compute_workgroup_storage_size,
        max_compute_workgroups_per_dimension
    )
}

/// Those of `features` that shaders use. In a browser they use none: its uniformity analysis can't follow the reductions that use
/// subgroups, and the adapter that the tests have there lacks f16.
pub(crate) fn used(features: Features) -> Features {
    if IN_BROWSER { Features::empty() } else { features & (Features::SHADER_F16 | Features::SUBGROUP) }
}

/// The features and limits that polyop asks of an adapter.
fn wanted(adapter: &Adapter) -> (Features, Limits) {
    match std::env::var_os("POLYOP_WGPU_BASELINE").is_some_and(|value| !value.is_empty() && value != "0") {
        true => (Features::empty(), Limits::defaults().or_worse_values_from(&adapter.limits())),
        false => (used(adapter.features()), adapter.limits()),
    }
}

pub(crate) fn describe(adapter: &Adapter) -> String {
    let (info, (features, limits)) = (adapter.get_info(), wanted(adapter));
    let traits = [
        (info.device_type == DeviceType::Cpu, ", software"),
        (features.contains(Features::SHADER_F16), ", f16"),
        (features.contains(Features::SUBGROUP), ", subgroups"),
    ];
    let traits: String = traits.into_iter().filter_map(|(has, name)| has.then_some(name)).collect();
    let mebibytes = limits.max_storage_buffer_binding_size >> 20;
    // A browser may keep the name to itself.
    let name = if info.name.is_empty() { "an unnamed adapter" } else { &info.name };
    format!("{name} on {:?}{traits}, tensors up to {mebibytes} MiB", info.backend)
}

pub(crate) async fn open(adapter: &Adapter) -> Result<(wgpu::Device, wgpu::Queue)> {
    let (required_features, required_limits) = wanted(adapter);
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("polyop"),
        required_features,
        required_limits,
        ..Default::default()
    };
    adapter.request_device(&descriptor).await.map_err(|error| {
        Error::new(
            ErrorKind::Device,
            "wgpu",
            format_args!("failed to open {}: {error}", adapter.get_info().name),
        )
    })
}
