//! The seam below which the back end allocates, copies and launches. NVIDIA's driver is behind it, or the emulator.

use polyop_gpu::{ForkGuard, Machine};
use polyop_handle::{Device, Error, Result};

use crate::source::Source;

/// One for all devices, since they share the driver.
pub(crate) static FORK_GUARD: ForkGuard = ForkGuard::new("CUDA");

/// An address on a device, or on the host: they share one space.
pub type Address = u64;

/// A `CUstream`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RawStream(pub usize);

impl RawStream {
    /// The legacy default stream, which is PyTorch's default too.
    pub const DEFAULT: Self = Self(0);
}

/// A `CUevent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Event(pub usize);

/// A `CUfunction`. It is never unloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function(pub usize);

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// How many blocks run.
    pub blocks: u32,
    /// The threads of each.
    pub threads: u32,
    /// The dynamic shared memory of each.
    pub shared_bytes: u32,
}

/// A kernel node of a CUDA graph.
#[derive(Clone, Debug)]
pub struct KernelNode {
    /// What runs.
    pub function: Function,
    /// On how many threads.
    pub grid: Grid,
    /// The bytes of its one parameter.
    pub arguments: Vec<u8>,
}

/// An instantiated CUDA graph, whose kernel nodes run one after another. Dropping it leaves its queued launches as they are.
#[expect(clippy::missing_safety_doc, reason = "it is that of `Driver`")]
pub trait GraphExec: Send {
    /// Replaces a node for the launches from now on.
    unsafe fn set_node(&mut self, index: usize, node: &KernelNode) -> Result<()>;

    /// Queues all nodes.
    unsafe fn launch(&self, stream: RawStream) -> Result<()>;
}

/// One device. Each method does what the driver's function of that purpose does.
///
/// The unsafe ones need live streams, events and functions of this device, and memory that is valid until their work
/// has run.
#[expect(clippy::missing_safety_doc, reason = "it is said once, above")]
pub trait Driver: Send + Sync + 'static {
    /// The device as plans see it.
    fn machine(&self) -> Machine;

    /// Compiles and loads a kernel.
    fn load(&self, source: &Source) -> Result<Function>;

    /// Does `work`, which calls a library of NVIDIA's, in the device's context.
    fn for_library(&self, _work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        Err(Error::unsupported("the device", "runs none of NVIDIA's libraries"))
    }

    /// Lets launches of `function` have up to [`Machine::max_shared_bytes`] of dynamic shared memory.
    unsafe fn allow_shared_memory(&self, function: Function) -> Result<()>;

    /// Queues a kernel, with the bytes of its one parameter.
    unsafe fn launch(
        &self,
        function: Function,
        grid: Grid,
        arguments: &[u8],
        stream: RawStream,
    ) -> Result<()>;

    /// A graph in which each of `nodes` depends on the one before it.
    unsafe fn instantiate(&'static self, nodes: &[KernelNode]) -> Result<Box<dyn GraphExec>>;

    /// Memory that is aligned to 256 bytes, and ready for the work that is queued on `stream` from now on.
    unsafe fn allocate(&self, bytes: usize, zeroed: bool, stream: RawStream) -> Result<Address>;

    /// Frees an allocation of `bytes` bytes, once the work that is now on `stream` has run.
    unsafe fn free(&self, address: Address, bytes: usize, stream: RawStream) -> Result<()>;

    /// Lets the other GPUs reach all of this one's allocations, where the hardware can.
    fn allow_peer_access(&self) {}

    /// Queues a copy from another GPU, whose memory this one need not be able to reach.
    unsafe fn copy_from_peer(
        &self,
        to: Address,
        from: (Device, Address),
        bytes: usize,
        stream: RawStream,
    ) -> Result<()>;

    /// Queues a copy within this device, or between it and the host.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: RawStream) -> Result<()>;

    /// A stream that does not wait for the default one.
    fn create_stream(&self) -> Result<RawStream>;

    /// Whether a live stream, of any device, is this one's.
    unsafe fn has_stream(&self, stream: RawStream) -> Result<bool>;

    /// Its work still runs.
    unsafe fn destroy_stream(&self, stream: RawStream);

    /// Whether work on `stream` now would go into a graph, or spoil one.
    unsafe fn is_capturing(&self, stream: RawStream) -> bool;

    /// Waits for a stream.
    unsafe fn synchronize(&self, stream: RawStream) -> Result<()>;

    /// Waits for every stream. That invalidates any capture that is under way, on any thread.
    fn synchronize_all(&self) -> Result<()>;

    /// An event that keeps no time.
    fn create_event(&self) -> Result<Event>;

    /// Waits that are queued stay as they are.
    unsafe fn destroy_event(&self, event: Event);

    /// Makes `event` stand for the work that is now on `stream`.
    unsafe fn record(&self, event: Event, stream: RawStream) -> Result<()>;

    /// Whether the work that `event` stands for has run. It never has on a device that has failed.
    unsafe fn is_complete(&self, event: Event) -> bool;

    /// Makes later work on `stream` wait for what `event` stands for now.
    unsafe fn wait(&self, stream: RawStream, event: Event) -> Result<()>;
}
