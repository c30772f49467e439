//! The plans that only CUDA has. Each is a higher implementation of its operator, and leaves what it declines to the shared plan.

mod softmax;

use polyop_gpu::{Machine, Variant};
use polyop_handle::{DeviceType, Result};
use polyop_ops::{Implementation, Registry, ops::Softmax};

pub(crate) fn register(registry: &Registry) -> Result<()> {
    registry.register::<Softmax, softmax::BlockSoftmax>(
        DeviceType::Cuda,
        Implementation::new(softmax::INDEX, "block").that_only_launches(),
    )
}

/// Every variant that a plan can ask of `machine`, for tests to compile.
pub fn variants(machine: &Machine) -> Vec<Variant> {
    [polyop_gpu::variants(machine), softmax::variants(machine)].concat()
}
