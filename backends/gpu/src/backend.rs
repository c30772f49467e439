//! The interface between the plans and a back end.

use polyop_handle::{Device, DeviceType, Result, Stream, View};
use polyop_ops::Activation;

use crate::{
    kernel::{Variant, Word},
    machine::Machine,
};

/// A back end that compiles and launches the declared kernels.
pub trait Gpu: 'static {
    /// The type of its devices.
    const DEVICE_TYPE: DeviceType;

    /// The language of its kernels, which names its implementations.
    const LANGUAGE: &'static str;

    /// A compiled kernel with its grid and its encoded parameters.
    type Launch: Send + Sync + 'static;

    /// What plans need to know of a device.
    fn machine(device: Device) -> Result<Machine>;

    /// Compiles the variant, unless that has been done before, and encodes the parameters.
    fn prepare(device: Device, work: Work) -> Result<Self::Launch>;

    /// Fails if [`Self::run`] could not bind `tensor`. An operator with several launches asks this before the first one writes.
    fn check_binding(_launch: &Self::Launch, _tensor: &View<'_>) -> Result<()> {
        Ok(())
    }

    /// Queues a launch.
    fn run(launch: &Self::Launch, call: Call<'_>) -> Result<()>;
}

/// The grid of a launch, which is one-dimensional.
#[derive(Clone, Copy, Debug)]
pub struct LaunchConfig {
    /// How many thread blocks run.
    pub blocks: usize,
    /// The threads of each block: a multiple of 32. It is a constant in the kernel, so each size is a variant of its own.
    pub threads: usize,
    /// The dynamic shared memory of each block, up to [`Machine::max_shared_bytes`].
    pub shared_bytes: usize,
    /// About how many multiply-adds, or steps like them, a block does. wgpu cuts a long launch into several dispatches by it.
    pub operations_per_block: usize,
    /// False if the kernel's `activation` is the identity at every call. wgpu then compiles it without the other functions.
    pub has_activation: bool,
}

impl LaunchConfig {
    /// What a thread of a memory-bound kernel is taken to cost.
    const OPERATIONS_PER_THREAD: usize = 64;

    /// For a memory-bound kernel without dynamic shared memory.
    pub fn new(blocks: usize, threads: usize) -> Self {
        let operations_per_block = threads * Self::OPERATIONS_PER_THREAD;
        Self { blocks, threads, shared_bytes: 0, operations_per_block, has_activation: true }
    }

    /// The same for a kernel that gets the function of `activation` at every call.
    #[must_use]
    pub(crate) fn with_activation(self, activation: Activation) -> Self {
        Self { has_activation: !activation.is_identity(), ..self }
    }

    /// The same for a kernel whose threads each do so many `operations` more.
    #[must_use]
    pub(crate) fn with_operations_per_thread(self, operations: usize) -> Self {
        Self {
            operations_per_block: operations
                .saturating_mul(self.threads)
                .saturating_add(self.operations_per_block),
            ..self
        }
    }
}

/// A launch as Make plans it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Work {
    /// The kernel, with its block size.
    pub variant: Variant,
    /// How many thread blocks run.
    pub blocks: usize,
    /// The dynamic shared memory of each block.
    pub shared_bytes: usize,
    /// See [`LaunchConfig::operations_per_block`].
    pub operations_per_block: usize,
    /// See [`LaunchConfig::has_activation`].
    pub has_activation: bool,
    /// The fields of the kernel's parameter struct.
    pub params: Vec<Word>,
    /// A bit for each tensor that the kernel declares as written, but that this launch only reads.
    pub only_read: u32,
}

/// What a launch gets at each call. The tensors are as large as the parameters say, and written ones are borrowed exclusively.
#[non_exhaustive]
pub struct Call<'a> {
    /// One for each tensor that the kernel declares. An empty tensor is passed as absent.
    pub tensors: &'a [Option<View<'a>>],
    /// The fields of the kernel's scalars.
    pub scalars: &'a [Word],
    /// The caller's stream, or `None` for the device's default.
    pub stream: Option<&'a dyn Stream>,
}
