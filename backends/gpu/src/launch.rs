//! A planned launch, typed by its kernel so that parameters and arguments are passed by name.

use std::marker::PhantomData;

use polyop_handle::{Device, Result, Stream, TensorSpec, View};

use crate::{
    backend::{Call, Gpu, LaunchConfig, Work},
    kernel::{Kernel, MAX_SCALAR_WORDS, Parameter, THREADS, Variant, Word},
    machine::Machine,
};

/// A launch of the kernel `K` that is ready to run on the back end `G`.
pub struct Launch<G: Gpu, K>(G::Launch, PhantomData<fn(K)>);

/// About what a launch keeps on the heap: its encoded parameters.
pub(crate) const LAUNCH_HEAP_BYTES: usize = 512;

/// The device that holds the named tensors, of which there is at least one, if it can take them all.
pub(crate) fn machine_for<G: Gpu>(tensors: &[(&str, &TensorSpec)]) -> Result<Machine> {
    let (_, first) = tensors[0];
    G::machine(first.device())?.check_tensors(tensors)
}

impl<G: Gpu, K: Kernel> Launch<G, K> {
    /// A launch of `blocks` blocks of [`THREADS`] threads.
    pub fn new(device: Device, kernel: K, blocks: usize, params: &K::Params) -> Result<Self> {
        Self::with_config(device, kernel, LaunchConfig::new(blocks, THREADS), params)
    }

    /// A launch with its own block size or with dynamic shared memory.
    pub fn with_config(device: Device, kernel: K, config: LaunchConfig, params: &K::Params) -> Result<Self> {
        Self::only_reading(device, kernel, config, params, 0)
    }

    /// The same for a kernel whose parameters decide which tensors it writes. See [`Work::only_read`].
    pub(crate) fn only_reading(
        device: Device,
        kernel: K,
        config: LaunchConfig,
        params: &K::Params,
        only_read: u32,
    ) -> Result<Self> {
        let LaunchConfig { blocks, threads, shared_bytes, operations_per_block, has_activation } = config;
        let mut words = Vec::new();
        params.encode(&mut |word| words.push(word));
        let work = Work {
            variant: Variant { threads, ..kernel.variant() },
            blocks,
            shared_bytes,
            operations_per_block,
            has_activation,
            params: words,
            only_read,
        };
        Ok(Self(G::prepare(device, work)?, PhantomData))
    }

    /// Fails if a launch on this device could not bind `tensor`.
    pub(crate) fn check_binding(&self, tensor: Option<View<'_>>) -> Result<()> {
        tensor.filter(|tensor| !tensor.is_empty()).map_or(Ok(()), |tensor| G::check_binding(&self.0, &tensor))
    }

    /// Queues the kernel. It allocates nothing.
    pub fn run(&self, stream: Option<&dyn Stream>, arguments: &K::Arguments<'_>) -> Result<()> {
        let (mut scalars, mut words) = ([Word::StructBoundary; MAX_SCALAR_WORDS], 0);
        K::encode_scalars(arguments, &mut |word| {
            scalars[words] = word;
            words += 1;
        });
        K::with_tensors(arguments, |tensors| {
            G::run(&self.0, Call { tensors, scalars: &scalars[..words], stream })
        })
    }
}
