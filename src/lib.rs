#![doc = include_str!("../README.md")]

mod call;
#[cfg(all(unix, not(miri)))]
mod fork;
mod graph;
mod instance;
mod invoke;
mod transfer;

pub use call::Call;
pub use graph::{Graph, GraphArgs, GraphInstance};
pub use instance::Instance;
pub use invoke::{Executor, Invoke};
use once_cell::sync::Lazy;
pub use polyop_cpu::{Threads, isa_levels, num_threads, set_num_threads};
pub use polyop_graph::GraphPass;
pub use polyop_handle::{
    Config, Constant, DType, Device, DeviceType, Element, Error, ErrorKind, Handle, Isa, Layout, MAX_RANK,
    Result, Tensor, TensorSpec, View, ViewMut, bf16, f16,
};
pub use polyop_ops::{
    Activation, CacheInfo, DeviceInfo, Number, Op, Placeholder,
    elementwise::{BinaryAlgorithm, GeluApproximation},
    kinds::InPlace,
    loss::LossReduction,
    normalization::NormalizationKind,
    ops,
    pooling::PoolingAlgorithm,
    quantized::QuantFormat,
    reduction::ReduceAlgorithm,
    rnn::{RnnCell, RnnDirection},
};
pub use transfer::{Transfer, full, synchronize, zeros, zeros_on};

/// NVIDIA GPUs: streams, and memory that is shared with other CUDA code. `docs/gpus.md` has the rules.
#[cfg(all(feature = "cuda", not(target_arch = "wasm32")))]
pub mod cuda {
    #[doc(hidden)]
    pub use polyop_cuda::keep_owner_until_finished;
    pub use polyop_cuda::{
        Lent, LentMut, Stream, search_packages_in, share_with_any_stream, synchronize_device,
    };
}

/// A device, buffers and an encoder that are shared with a wgpu program, and the functions that a web page awaits. `docs/gpus.md` and
/// `docs/web.md` have the rules.
#[cfg(feature = "wgpu")]
pub mod wgpu {
    pub use polyop_wgpu::{Recorder, attach, buffer_of, flush, open, synchronize, tensor_over};

    pub use crate::transfer::download;
}

/// How a [`Tensor`] holds its memory, for code that is generic over that, or that brings memory of its own.
pub mod memory {
    pub use polyop_handle::{Borrowed, BorrowedMut, Buffer, Frozen, Memory, Owned, RawTensor, Writable};
}

/// Operators that are known only at run time, as the command line and the bindings call them.
pub mod dynamic {
    #[doc(hidden)]
    pub use polyop_ops::PlaceholderId;
    pub use polyop_ops::{
        Access, Argument, Attribute, Parameter, Passed, Plan, Problem, Registry, Schema, Type, Value,
    };
}

/// Operators and implementations of your own. `docs/extending.md` walks through both.
pub mod extend {
    pub use polyop_cpu::parallel_chunks;
    pub use polyop_handle::{Stream, ensure};
    pub use polyop_ops::{
        Choice, Context, Core, Front, Implementation, Operand, Operator, Pass, Planner, kinds, operator,
    };
}

/// The operators, implementations and cache of this process.
#[inline]
pub fn registry() -> &'static dynamic::Registry {
    static REGISTRY: Lazy<dynamic::Registry> = Lazy::new(|| {
        let registry = dynamic::Registry::new(vec![
            Box::new(polyop_cpu::Cpu),
            #[cfg(all(feature = "cuda", not(target_arch = "wasm32")))]
            Box::new(polyop_cuda::Cuda),
            #[cfg(feature = "wgpu")]
            Box::new(polyop_wgpu::Wgpu),
        ]);
        #[cfg(all(unix, not(miri)))]
        fork::hold_the_cache_across_forks();
        registry
    });
    &REGISTRY
}

/// The devices on this machine, for which it starts the GPUs' drivers.
/// [`Registry::devices`](dynamic::Registry::devices) tells why a type has none.
pub fn devices() -> Vec<DeviceInfo> {
    DeviceType::ALL
        .iter()
        .flat_map(|&device_type| registry().devices(device_type).unwrap_or_default())
        .collect()
}

/// The state of the cache of instances.
pub fn cache_info() -> CacheInfo {
    registry().cache_info()
}

/// Empties the cache of instances, and frees the workspace of this thread's default handle.
pub fn clear_cache() {
    registry().clear_cache(None);
    with_default_handle(Handle::release_workspace);
}

/// Lends the handle of calls that name none. Each thread has its own, so they never wait for each other's workspace.
#[doc(hidden)]
#[inline]
pub fn with_default_handle<R>(mut call: impl FnMut(&Handle) -> R) -> R {
    thread_local!(static HANDLE: Handle = Handle::new());
    HANDLE.try_with(&mut call).unwrap_or_else(|_| call(&Handle::new()))
}

#[doc = include_str!("../docs/using.md")]
pub mod guide {}

/// Runs the example of the manual's page on graphs.
#[cfg(doctest)]
#[doc = include_str!("../docs/graphs.md")]
struct GraphsPage;

/// Compiles the example of the manual's page on browsers.
#[cfg(all(doctest, feature = "wgpu"))]
#[doc = include_str!("../docs/web.md")]
struct WebPage;
