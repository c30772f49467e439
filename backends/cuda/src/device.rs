//! The devices that are open, each with its compiled kernels. They stay open until the process ends.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError, RwLock},
};

use once_cell::sync::OnceCell;
use polyop_gpu::{Machine, Variant};
use polyop_handle::{Device, Error, Result};

use crate::{
    Stream,
    deferred::Deferred,
    driver::{Driver, FORK_GUARD, Function, RawStream},
    memory::Claims,
    nvidia,
    source::Source,
};

/// Blocks of 256 threads for each multiprocessor. It holds up to eight, but four keep enough loads in flight, and a split
/// reduction then has half as many partial results.
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

/// The indices of attached devices start here, beyond any real one.
const FIRST_ATTACHED: u16 = 1000;

static OPEN: RwLock<Vec<&'static Gpu>> = RwLock::new(Vec::new());

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Gpu {
    pub device: Device,
    pub driver: Box<dyn Driver>,
    default_stream: OnceCell<Stream>,
    pub cublaslt: OnceCell<crate::cublaslt::Handle>,
    functions: Mutex<HashMap<Variant, Function>>,
    /// Memory that was dropped while one of its streams was being captured.
    pub unreleased: Mutex<Vec<Claims>>,
    pub deferred: Deferred,
}

/// The most static shared memory of a kernel that also has dynamic shared memory.
const STATIC_SHARED_BYTES: usize = 16 << 10;

/// The first architecture with `cp.async`, and with tensor cores for bf16 and TF32.
const AMPERE: i32 = 80;

/// A CUDA device as plans see it. `architecture` is 90 for compute capability 9.0, and `shared_bytes` is the most shared memory that
/// a block can opt in to.
pub fn machine(architecture: i32, multiprocessors: usize, shared_bytes: usize) -> Machine {
    Machine {
        resident_blocks: multiprocessors * BLOCKS_PER_MULTIPROCESSOR,
        max_lanes: 8,
        has_64_bits: true,
        first_wide_index: Machine::FIRST_WIDE_INDEX,
        max_tensor_bytes: usize::MAX,
        max_iterations: usize::MAX,
        max_shared_bytes: shared_bytes.saturating_sub(STATIC_SHARED_BYTES),
        has_tensor_cores: architecture >= AMPERE,
        has_pipelined_gemm: architecture >= AMPERE,
    }
}

/// Gives `driver` a device, which is not listed.
pub fn attach(driver: Box<dyn Driver>) -> Device {
    let mut open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
    let device = Device::Cuda(FIRST_ATTACHED + open.len() as u16);
    open.push(Gpu::new(device, driver));
    device
}

impl Gpu {
    fn new(device: Device, driver: Box<dyn Driver>) -> &'static Self {
        let (functions, unreleased) = Default::default();
        Box::leak(Box::new(Self {
            device,
            driver,
            default_stream: OnceCell::new(),
            cublaslt: OnceCell::new(),
            functions,
            unreleased,
            deferred: Deferred::default(),
        }))
    }

    /// Opens the device, if this is its first use.
    pub(crate) fn get(device: Device) -> Result<&'static Self> {
        FORK_GUARD.check()?;
        let find = |open: &[&'static Self]| open.iter().copied().find(|gpu| gpu.device == device);
        if let Some(gpu) = find(&OPEN.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(gpu);
        }
        let Device::Cuda(index) = device else {
            return Err(Error::invalid("device", format_args!("is {device}, but must be a CUDA device")));
        };
        let cards = nvidia::cards()?;
        let absent = || {
            Error::unsupported(
                "device",
                format_args!("is {device}, but this machine has {} of that type", cards.len()),
            )
        };
        let card = cards.get(usize::from(index)).ok_or_else(absent)?;
        let mut open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = find(&open) {
            return Ok(gpu);
        }
        let gpu = Self::new(device, Box::new(card.open()?));
        open.push(gpu);
        Ok(gpu)
    }

    pub(crate) fn default_stream(&'static self) -> Result<&'static Stream> {
        self.default_stream.get_or_try_init(|| Stream::wrap(self, RawStream::DEFAULT, None))
    }

    /// No lock is held while it compiles, so two threads may both compile a new variant.
    pub(crate) fn function(&self, variant: &Variant) -> Result<Function> {
        if let Some(&function) = lock(&self.functions).get(variant) {
            return Ok(function);
        }
        let function = self.driver.load(&Source::of(variant))?;
        Ok(*lock(&self.functions).entry(variant.clone()).or_insert(function))
    }
}
