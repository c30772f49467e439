//! The devices that are open, each with its pipelines and its unsubmitted work. They stay open until the process ends.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock},
    task::{self, Poll, Waker},
};

use once_cell::sync::OnceCell;
use polyop_gpu::{Machine, kernel::MAX_TENSORS};
use polyop_handle::{Device, Error, ErrorKind, Result};
use wgpu::ErrorFilter;

use crate::{
    adapters::{self, FORK_GUARD},
    batch::Batch,
    pipeline::{Pipeline, PipelineKey},
};

/// wgpu does not tell how large a GPU is. This many workgroups fill one of 64 compute units.
const BLOCKS: usize = 256;

/// The indices of an application's own devices start here, beyond any adapter's.
const FIRST_ATTACHED: u16 = 1000;

static OPEN: RwLock<Vec<&'static Context>> = RwLock::new(Vec::new());

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Mesa's software driver ends a thread's loops after this many iterations, with no error. Others reset a device that is long busy.
const MAX_ITERATIONS: usize = 65_000;

/// A device with these limits, as plans see it.
pub fn machine(limits: &wgpu::Limits) -> Machine {
    let max_tensor_bytes = usize::try_from(limits.max_storage_buffer_binding_size).unwrap_or(usize::MAX);
    Machine {
        resident_blocks: BLOCKS,
        max_lanes: 4,
        has_64_bits: false,
        first_wide_index: Machine::FIRST_WIDE_INDEX,
        max_tensor_bytes,
        max_iterations: MAX_ITERATIONS,
        // WGSL fixes the size of workgroup memory when a shader is compiled.
        max_shared_bytes: 0,
        has_tensor_cores: false,
        has_pipelined_gemm: true,
    }
}

/// What the offset of a tensor's binding is a multiple of. Vector accesses need 16 bytes, whatever the device allows.
pub(crate) fn binding_alignment(limits: &wgpu::Limits) -> usize {
    (limits.min_storage_buffer_offset_alignment as usize).max(16)
}

pub(crate) struct Context {
    pub id: Device,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: wgpu::Limits,
    /// Bound in place of an absent tensor. It has a range for each of a kernel's tensors, so that no two overlap.
    pub nothing: wgpu::Buffer,
    pub pipelines: Mutex<HashMap<PipelineKey, Arc<Pipeline>>>,
    /// The default stream.
    pub batch: Mutex<Batch>,
    /// Why work was lost. Nothing that the device holds can be trusted after that.
    fault: OnceCell<Error>,
}

/// The output of `future`, if it needs no wait.
fn if_ready<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// Does `work`, and gives the error that wgpu would otherwise panic with. It never waits: wgpu's native back ends validate on the
/// calling thread, so their error scopes are complete as soon as they are popped.
fn caught<R>(device: &wgpu::Device, doing: &str, work: impl FnOnce() -> R) -> Result<R> {
    let scopes = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory]
        .map(|filter| device.push_error_scope(filter));
    let result = work();
    // Running out of memory comes first, since it leaves invalid objects behind.
    let errors = scopes.into_iter().rev().map(|scope| if_ready(scope.pop()).flatten());
    let (kind, cause) = match errors.fold(None, Option::or) {
        None => return Ok(result),
        Some(wgpu::Error::OutOfMemory { .. }) => {
            (ErrorKind::OutOfMemory, "the device is out of memory".into())
        }
        Some(error) => (ErrorKind::Device, error.to_string()),
    };
    Err(Error::new(kind, "wgpu", format_args!("failed to {doing}: {cause}")))
}

impl Context {
    fn add(
        open: &mut Vec<&'static Self>,
        id: Device,
        device: wgpu::Device,
        queue: wgpu::Queue,
    ) -> Result<&'static Self> {
        let nothing = wgpu::BufferDescriptor {
            label: Some("polyop nothing"),
            size: (MAX_TENSORS * binding_alignment(&device.limits())) as u64,
            usage: wgpu::BufferUsages::STORAGE,
            mapped_at_creation: false,
        };
        let nothing = caught(&device, "start", || device.create_buffer(&nothing))?;
        let (limits, (pipelines, batch, fault)) = (device.limits(), Default::default());
        open.push(Box::leak(Box::new(Self { id, device, queue, limits, nothing, pipelines, batch, fault })));
        Ok(open[open.len() - 1])
    }

    /// Opens the adapter, if this is its first use. It fails for a device that is lost.
    pub(crate) fn get(id: Device) -> Result<&'static Self> {
        FORK_GUARD.check()?;
        let find = |open: &[&'static Self]| open.iter().copied().find(|context| context.id == id);
        if let Some(context) = find(&OPEN.read().unwrap_or_else(PoisonError::into_inner)) {
            return context.check().map(|()| context);
        }
        let Device::Wgpu(index) = id else {
            return Err(Error::invalid("device", format_args!("is {id}, but must be a wgpu device")));
        };
        let all = adapters::all()?;
        let absent = || {
            Error::unsupported(
                "device",
                format_args!("is {id}, but this machine has {} of that type", all.len()),
            )
        };
        let adapter = all.get(usize::from(index)).ok_or_else(absent)?;
        let mut open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
        find(&open).map_or_else(
            || adapters::open(adapter).and_then(|(device, queue)| Self::add(&mut open, id, device, queue)),
            Ok,
        )
    }

    pub(crate) fn attach(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<&'static Self> {
        FORK_GUARD.check()?;
        if let Some(limit) = adapters::lacking(&device.limits()) {
            return Err(Error::unsupported(
                "the device",
                format_args!("has a {limit} below WebGPU's default"),
            ));
        }
        let mut open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
        let (known, id) = (
            open.iter().copied().find(|it| it.device == *device),
            Device::Wgpu(FIRST_ATTACHED + open.len() as u16),
        );
        let context = known.map_or_else(|| Self::add(&mut open, id, device.clone(), queue.clone()), Ok)?;
        context.check().map(|()| context)
    }

    /// Fails if the device is lost, or has lost work.
    pub(crate) fn check(&self) -> Result<()> {
        // wgpu reports a loss to no error scope, but only to a callback, which on an attached device is the application's.
        if self.device.as_core().is_some_and(|device| !device.is_valid()) {
            return Err(self.lose());
        }
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Does `work` on a sound device, and gives the error that wgpu would otherwise panic with, or keep to itself.
    pub(crate) fn caught<R>(&self, doing: &str, work: impl FnOnce() -> R) -> Result<R> {
        self.check()?;
        let result = caught(&self.device, doing, work);
        self.check().and(result)
    }

    /// Notes that the device is lost.
    pub(crate) fn lose(&self) -> Error {
        let complaint = "is lost, with all its tensors: restart, or attach a new device";
        self.fail(Error::new(ErrorKind::Device, &self.id.to_string(), complaint))
    }

    /// Notes that work was lost, so that no later call gives results that lack it.
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.fault.get_or_init(|| error).clone()
    }
}
