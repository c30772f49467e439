//! NVIDIA's driver, through cudarc's bindings. Those load it at first use, and panic if it or a symbol is missing, so
//! nothing is called before [`cards`] has found it and checked its version.

use std::{
    ffi::{CStr, c_char, c_void},
    fmt,
    mem::MaybeUninit,
    ptr::{null, null_mut, with_exposed_provenance_mut},
    sync::{Mutex, Once},
};

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};
use once_cell::sync::Lazy;
use polyop_gpu::Machine;
use polyop_handle::{Device, Error, ErrorKind, Result};

use crate::{
    device::{lock, machine},
    driver::{Address, Driver, Event, FORK_GUARD, Function, GraphExec, Grid, KernelNode, RawStream},
    nvrtc::Nvrtc,
    source::Source,
};

/// The oldest driver, as `cuDriverGetVersion` counts.
const OLDEST_DRIVER: i32 = 12_000;

/// The last major version of CUDA that compiles for GPUs before sm_75.
const LAST_FOR_OLD_GPUS: i32 = 12;

/// The freed memory that the pool keeps for the next tensors, at most. The rest goes back to other users of the device.
const KEPT_BYTES: u64 = 1 << 30;

/// The pool's release threshold follows the memory in use in steps of this, so that few allocations have to move it.
const THRESHOLD_STEP: u64 = 64 << 20;

/// At each synchronization a pool shrinks to its release threshold, which counts the memory in use too.
fn release_threshold(bytes_in_use: u64) -> u64 {
    bytes_in_use / THRESHOLD_STEP * THRESHOLD_STEP + KEPT_BYTES
}

fn check(doing: &str, result: CUresult) -> Result<()> {
    let (kind, advice) = match result {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            (ErrorKind::OutOfMemory, "drop tensors, call clear_cache, or use a smaller batch")
        }
        CUresult::CUDA_ERROR_NO_DEVICE => {
            (ErrorKind::Unsupported, "check nvidia-smi and CUDA_VISIBLE_DEVICES")
        }
        CUresult::CUDA_ERROR_STUB_LIBRARY => {
            (ErrorKind::Unsupported, "take the toolkit's `stubs` folder off the library path")
        }
        CUresult::CUDA_ERROR_NOT_INITIALIZED => {
            (ErrorKind::Device, "a forked child can't use its parent's CUDA, so spawn the process")
        }
        CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION | CUresult::CUDA_ERROR_INVALID_IMAGE => {
            (ErrorKind::Device, "update the driver, or name an older NVRTC in POLYOP_NVRTC")
        }
        _ => (
            ErrorKind::Device,
            "earlier work may be at fault, which CUDA_LAUNCH_BLOCKING=1 shows. After a fault in a kernel, restart the process",
        ),
    };
    let mut name = null();
    // SAFETY: the driver gives a static string, or leaves the pointer null.
    let name = unsafe {
        _ = sys::cuGetErrorName(result, &mut name);
        name.as_ref().map_or(c"an unknown error", |name| CStr::from_ptr(name))
    };
    Err(Error::new(
        kind,
        "CUDA",
        format_args!("failed to {doing}, with {}: {advice}", name.to_string_lossy()),
    ))
}

/// The value that a driver function writes through its first parameter.
///
/// # Safety
/// `call` must write it if it succeeds.
unsafe fn written<T>(doing: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    // SAFETY: the caller's promise.
    check(doing, call(value.as_mut_ptr())).map(|()| unsafe { value.assume_init() })
}

/// A GPU that is present, and need not be open.
pub(crate) struct Card {
    device: sys::CUdevice,
    name: String,
    /// 90 for compute capability 9.0.
    architecture: i32,
    multiprocessors: usize,
    /// The most shared memory that a block can opt in to.
    shared_bytes: usize,
    has_pools: bool,
    nvrtc: &'static Nvrtc,
}

/// The major version of CUDA that the driver is for.
pub(crate) fn driver_major() -> Result<i32> {
    cards()?;
    // SAFETY: the driver is loaded, and the query writes its result.
    Ok(unsafe { written("tell its version", |it| sys::cuDriverGetVersion(it)) }? / 1000)
}

/// `usual`, or an older NVRTC if `usual` does not support `architecture` and an older one is installed.
fn nvrtc_for(architecture: i32, usual: &'static Nvrtc) -> &'static Nvrtc {
    static OLDER: Lazy<Option<Nvrtc>> = Lazy::new(|| Nvrtc::find(LAST_FOR_OLD_GPUS).ok());
    if architecture >= usual.oldest_architecture() { usual } else { OLDER.as_ref().unwrap_or(usual) }
}

/// cudarc's own test for the driver is absent when another crate, such as candle, has it link to CUDA's libraries.
const DRIVER_NAMES: &[&str] = if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };

/// The GPUs of this machine, or why none can be used.
pub(crate) fn cards() -> Result<&'static [Card]> {
    // SAFETY: loading the driver runs only its own initializers, and each query writes its result.
    static CARDS: Lazy<Result<Vec<Card>>> = Lazy::new(|| unsafe {
        if !DRIVER_NAMES.iter().any(|&name| libloading::Library::new(name).is_ok()) {
            return Err(Error::unsupported(
                "NVIDIA's driver",
                "(libcuda) was not found: install it to use an NVIDIA GPU",
            ));
        }
        let version = written("tell its version", |it| sys::cuDriverGetVersion(it))?;
        if version < OLDEST_DRIVER {
            let complaint = format_args!(
                "is for CUDA {}.{}: update it to one for CUDA 12 or later",
                version / 1000,
                version % 1000 / 10
            );
            return Err(Error::unsupported("NVIDIA's driver", complaint));
        }
        check("start", sys::cuInit(0))?;
        let (count, nvrtc) = (
            written("count its devices", |it| sys::cuDeviceGetCount(it))?,
            &*Box::leak(Box::new(Nvrtc::find(version / 1000)?)),
        );
        let card = |index| {
            let device = written("find a device", |it| sys::cuDeviceGet(it, index))?;
            let attribute =
                |which| written("describe a device", |it| sys::cuDeviceGetAttribute(it, which, device));
            let mut name = [0 as c_char; 256];
            check("name a device", sys::cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
            let architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            Ok(Card {
                device,
                name: CStr::from_ptr(name.as_ptr()).to_string_lossy().into(),
                architecture,
                multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
                shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
                has_pools: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
                nvrtc: nvrtc_for(architecture, nvrtc),
            })
        };
        (0..count).map(card).collect()
    });
    FORK_GUARD.check()?;
    CARDS.as_deref().map_err(Clone::clone)
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, sm_{}, {} multiprocessors, {}",
            self.name, self.architecture, self.multiprocessors, self.nvrtc
        )
    }
}

impl Card {
    /// The context that PyTorch, the CUDA runtime and cudarc use too. It is never released.
    fn primary_context(&self) -> Result<sys::CUcontext> {
        // SAFETY: the device exists.
        unsafe { written("open a device", |it| sys::cuDevicePrimaryCtxRetain(it, self.device)) }
    }

    pub(crate) fn open(&'static self) -> Result<Nvidia> {
        let mut open = Nvidia {
            card: self,
            context: self.primary_context()?,
            pool: null_mut(),
            bytes_in_use: Mutex::new(0),
            peer_access: Once::new(),
        };
        if self.has_pools {
            // SAFETY: zeros are the default of every other property. A location is a type and an index in every version.
            open.pool = open.beside_captures(|| unsafe {
                let mut properties = MaybeUninit::<sys::CUmemPoolProps>::zeroed();
                let it = properties.as_mut_ptr();
                (&raw mut (*it).allocType).write(sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED);
                (&raw mut (*it).location)
                    .cast::<[i32; 2]>()
                    .write([sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32, self.device]);
                written("create a memory pool", |pool| sys::cuMemPoolCreate(pool, it))
            })?;
            open.set_release_threshold(release_threshold(0))?;
        }
        Ok(open)
    }
}

/// An open GPU.
pub(crate) struct Nvidia {
    card: &'static Card,
    context: sys::CUcontext,
    /// Null on a device that has no stream-ordered allocation.
    pool: sys::CUmemoryPool,
    /// What has been allocated from the pool, and not freed.
    bytes_in_use: Mutex<u64>,
    peer_access: Once,
}

// SAFETY: the driver's handles may be used on any thread, and at the same time.
unsafe impl Send for Nvidia {}
// SAFETY: as for `Send`.
unsafe impl Sync for Nvidia {}

fn handle<T>(value: usize) -> *mut T {
    with_exposed_provenance_mut(value)
}

impl Nvidia {
    /// Does `work` in this device's context, and leaves the thread with the context that it had.
    fn in_context<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        // SAFETY: the context is never released, and each push has its pop.
        unsafe {
            if written("find the context", |it| sys::cuCtxGetCurrent(it))? == self.context {
                return work();
            }
            check("enter the context", sys::cuCtxPushCurrent_v2(self.context))?;
            let result = work();
            _ = sys::cuCtxPopCurrent_v2(&mut null_mut());
            result
        }
    }

    /// As [`Self::in_context`], for work that the driver would otherwise refuse while any stream is being captured.
    fn beside_captures<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the second exchange restores this thread's mode.
        self.in_context(|| unsafe {
            check("relax the capture mode", sys::cuThreadExchangeStreamCaptureMode(&mut mode))?;
            let result = work();
            _ = sys::cuThreadExchangeStreamCaptureMode(&mut mode);
            result
        })
    }
}

/// Calls the driver in the device's context. The handles and memory are live, by the contract of [`Driver`].
macro_rules! driver {
    ($self:ident.$scope:ident, $doing:expr, $function:ident(_ $(, $argument:expr)*)) => {
        // SAFETY: as above, and the function writes its first parameter.
        $self.$scope(|| unsafe { written($doing, |it| sys::$function(it $(, $argument)*)) })
    };
    ($self:ident.$scope:ident, $doing:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: as above.
        $self.$scope(|| check($doing, unsafe { sys::$function($($argument),*) }))
    };
}

// It comes after the macro, which it uses.
mod graph;

impl Nvidia {
    fn set_release_threshold(&self, mut bytes: u64) -> Result<()> {
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        driver!(
            self.beside_captures,
            "set up a memory pool",
            cuMemPoolSetAttribute(self.pool, threshold, (&raw mut bytes).cast())
        )
    }

    /// Notes an allocation from the pool, or with a negative `change` a release.
    fn count_pool_use(&self, change: i64) {
        let mut in_use = lock(&self.bytes_in_use);
        let old_threshold = release_threshold(*in_use);
        *in_use = in_use.saturating_add_signed(change);
        if release_threshold(*in_use) != old_threshold {
            // A failure changes only how much is kept for reuse.
            _ = self.set_release_threshold(release_threshold(*in_use));
        }
    }

    /// A pool's memory ignores `cuCtxEnablePeerAccess`, which is all that PyTorch calls before it copies between GPUs.
    fn open_pool_to(&self, peer: sys::CUdevice) -> Result<()> {
        let owner = self.card.device;
        if driver!(self.beside_captures, "find a device's peers", cuDeviceCanAccessPeer(_, peer, owner))? == 0
        {
            return Ok(());
        }
        // A `CUmemAccessDesc`, whose fields have other names in each version of the bindings.
        let descriptor = [
            sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32,
            peer,
            sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE as i32,
        ];
        driver!(
            self.beside_captures,
            "share a memory pool",
            cuMemPoolSetAccess(self.pool, descriptor.as_ptr().cast(), 1)
        )
    }
}

impl Driver for Nvidia {
    fn machine(&self) -> Machine {
        machine(self.card.architecture, self.card.multiprocessors, self.card.shared_bytes)
    }

    fn load(&self, source: &Source) -> Result<Function> {
        let compiled = self.card.nvrtc.compile(std::slice::from_ref(source), self.card.architecture)?;
        let module = driver!(
            self.beside_captures,
            "load a kernel",
            cuModuleLoadData(_, compiled.image.as_ptr().cast())
        )?;
        let function = driver!(
            self.beside_captures,
            "find a kernel",
            cuModuleGetFunction(_, module, compiled.names[0].as_ptr())
        )?;
        Ok(Function(function.expose_provenance()))
    }

    fn for_library(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.beside_captures(work)
    }

    unsafe fn allow_shared_memory(&self, function: Function) -> Result<()> {
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let bytes = self.machine().max_shared_bytes as i32;
        driver!(
            self.beside_captures,
            "give a kernel shared memory",
            cuFuncSetAttribute(handle(function.0), attribute, bytes)
        )
    }

    unsafe fn launch(
        &self,
        function: Function,
        grid: Grid,
        arguments: &[u8],
        stream: RawStream,
    ) -> Result<()> {
        let Grid { blocks, threads, shared_bytes } = grid;
        let mut parameter: *mut c_void = arguments.as_ptr().cast_mut().cast();
        let (function, stream) = (handle(function.0), handle(stream.0));
        driver!(
            self.in_context,
            "launch a kernel",
            cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                &mut parameter,
                null_mut()
            )
        )
    }

    unsafe fn instantiate(&'static self, nodes: &[KernelNode]) -> Result<Box<dyn GraphExec>> {
        Ok(Box::new(graph::Graph::new(self, nodes)?))
    }

    unsafe fn allocate(&self, bytes: usize, zeroed: bool, stream: RawStream) -> Result<Address> {
        let (doing, raw) = (&format!("allocate {bytes} bytes"), handle(stream.0));
        let address = match self.pool.is_null() {
            true => driver!(self.beside_captures, doing, cuMemAlloc_v2(_, bytes)),
            false => driver!(self.beside_captures, doing, cuMemAllocFromPoolAsync(_, bytes, self.pool, raw))
                .inspect(|_| self.count_pool_use(bytes as i64)),
        }?;
        if zeroed
            && let Err(error) =
                driver!(self.in_context, "clear memory", cuMemsetD8Async(address, 0, bytes, raw))
        {
            // SAFETY: it was just allocated on this stream.
            _ = unsafe { self.free(address, bytes, stream) };
            return Err(error);
        }
        Ok(address)
    }

    unsafe fn free(&self, address: Address, bytes: usize, stream: RawStream) -> Result<()> {
        if !self.pool.is_null() {
            self.count_pool_use(-(bytes as i64));
            return driver!(self.beside_captures, "free memory", cuMemFreeAsync(address, handle(stream.0)));
        }
        driver!(self.beside_captures, "finish its work", cuStreamSynchronize(handle(stream.0)))?;
        driver!(self.beside_captures, "free memory", cuMemFree_v2(address))
    }

    fn allow_peer_access(&self) {
        if self.pool.is_null() {
            return;
        }
        self.peer_access.call_once(|| {
            for peer in cards().unwrap_or_default().iter().filter(|card| card.device != self.card.device) {
                // A device may have as many peers as it can take already. The tensor is still of use on its own GPU.
                _ = self.open_pool_to(peer.device);
            }
        });
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: RawStream) -> Result<()> {
        driver!(self.beside_captures, "copy memory", cuMemcpyAsync(to, from, bytes, handle(stream.0)))
    }

    unsafe fn copy_from_peer(
        &self,
        to: Address,
        (peer, from): (Device, Address),
        bytes: usize,
        stream: RawStream,
    ) -> Result<()> {
        let unknown = || {
            Error::unsupported("the source", format_args!("is on {peer}, which is none of NVIDIA's devices"))
        };
        let theirs = cards()?.get(usize::from(peer.index())).ok_or_else(unknown)?.primary_context()?;
        driver!(
            self.beside_captures,
            "copy between devices",
            cuMemcpyPeerAsync(to, self.context, from, theirs, bytes, handle(stream.0))
        )
    }

    unsafe fn has_stream(&self, stream: RawStream) -> Result<bool> {
        let mut context = null_mut();
        driver!(self.in_context, "find a stream's context", cuStreamGetCtx(handle(stream.0), &mut context))?;
        Ok(context == self.context)
    }

    fn create_stream(&self) -> Result<RawStream> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        Ok(RawStream(
            driver!(self.in_context, "create a stream", cuStreamCreate(_, flags))?.expose_provenance(),
        ))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) {
        _ = driver!(self.in_context, "destroy a stream", cuStreamDestroy_v2(handle(stream.0)));
    }

    unsafe fn is_capturing(&self, stream: RawStream) -> bool {
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is live.
        let result =
            self.in_context(|| Ok(unsafe { sys::cuStreamIsCapturing(handle(stream.0), &mut status) }));
        // That error is the default stream's answer while a stream that it waits for is being captured.
        matches!(result, Ok(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT))
            || status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<()> {
        driver!(self.beside_captures, "finish its work", cuStreamSynchronize(handle(stream.0)))
    }

    fn synchronize_all(&self) -> Result<()> {
        driver!(self.in_context, "finish its work", cuCtxSynchronize())
    }

    fn create_event(&self) -> Result<Event> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        Ok(Event(driver!(self.in_context, "create an event", cuEventCreate(_, flags))?.expose_provenance()))
    }

    unsafe fn destroy_event(&self, event: Event) {
        _ = driver!(self.in_context, "destroy an event", cuEventDestroy_v2(handle(event.0)));
    }

    unsafe fn record(&self, event: Event, stream: RawStream) -> Result<()> {
        driver!(self.in_context, "record an event", cuEventRecord(handle(event.0), handle(stream.0)))
    }

    unsafe fn is_complete(&self, event: Event) -> bool {
        // SAFETY: the event is live.
        let result = self.beside_captures(|| Ok(unsafe { sys::cuEventQuery(handle(event.0)) }));
        matches!(result, Ok(CUresult::CUDA_SUCCESS))
    }

    unsafe fn wait(&self, stream: RawStream, event: Event) -> Result<()> {
        driver!(self.in_context, "wait for an event", cuStreamWaitEvent(handle(stream.0), handle(event.0), 0))
    }
}
