//! The devices that are open, each with its pipelines and its unsubmitted work. They stay open until the process ends.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock},
    task::Poll,
};

use once_cell::sync::OnceCell;
use polyop_gpu::{Machine, kernel::MAX_TENSORS};
use polyop_handle::{Device, Error, ErrorKind, Result};

use crate::{
    adapters::{self, FORK_GUARD},
    batch::Batch,
    pipeline::{Pipeline, PipelineKey},
    scopes::{Outcome, scoped},
    waiting::block_on,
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
    let max_tensor_bytes = limits.max_storage_buffer_binding_size.min(isize::MAX as u64) as usize;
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
    /// The error scopes that a browser has not answered yet, oldest first.
    unanswered: Mutex<VecDeque<Outcome>>,
    /// Why work was lost. Nothing that the device holds can be trusted after that.
    fault: OnceCell<Error>,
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
        let (nothing, outcome) = scoped(&device, "start", || device.create_buffer(&nothing));
        let (limits, (pipelines, batch, unanswered, fault)) = (device.limits(), Default::default());
        let context = Self { id, device, queue, limits, nothing, pipelines, batch, unanswered, fault };
        context.report(outcome)?;
        open.push(Box::leak(Box::new(context)));
        Ok(open[open.len() - 1])
    }

    /// The device `id`, if it is open. It fails for one that is lost.
    fn find(id: Device) -> Result<Option<&'static Self>> {
        FORK_GUARD.check()?;
        let found =
            OPEN.read().unwrap_or_else(PoisonError::into_inner).iter().copied().find(|it| it.id == id);
        found.map(|context| context.check().map(|()| context)).transpose()
    }

    /// As [`Self::open`], but it blocks.
    pub(crate) fn get(id: Device) -> Result<&'static Self> {
        static OPENING: Mutex<()> = Mutex::new(());
        if let Some(context) = Self::find(id)? {
            return Ok(context);
        }
        let _one_at_a_time = lock(&OPENING);
        block_on("open", Self::open(id))
    }

    /// Opens the adapter, if this is its first use. It fails for a device that is lost.
    pub(crate) async fn open(id: Device) -> Result<&'static Self> {
        if let Some(context) = Self::find(id)? {
            return Ok(context);
        }
        let Device::Wgpu(index) = id else {
            return Err(Error::invalid("device", format_args!("is {id}, but must be a wgpu device")));
        };
        let all = adapters::discover().await?;
        let absent = || {
            Error::unsupported(
                "device",
                format_args!("is {id}, but this machine has {} of that type", all.len()),
            )
        };
        let (device, queue) = adapters::open(all.get(usize::from(index)).ok_or_else(absent)?).await?;
        let mut open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
        // Another task may have opened it meanwhile.
        if let Some(context) = open.iter().find(|context| context.id == id) {
            return Ok(context);
        }
        let context = Self::add(&mut open, id, device, queue)?;
        context.device.set_device_lost_callback(|_, _| _ = context.lose());
        Ok(context)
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
        #[cfg(not(target_arch = "wasm32"))]
        if self.device.as_core().is_some_and(|device| !device.is_valid()) {
            return Err(self.lose());
        }
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Does `work` on a sound device, and gives the error that wgpu would otherwise panic with, or keep to itself.
    pub(crate) fn caught<R>(&self, doing: &'static str, work: impl FnOnce() -> R) -> Result<R> {
        self.check()?;
        let (result, outcome) = scoped(&self.device, doing, work);
        let reported = self.report(outcome);
        self.check().and(reported).map(|()| result)
    }

    /// Gives the error of some work if that is known by now. An error that comes later belongs to a call that has returned, so it
    /// counts as lost work.
    fn report(&self, mut outcome: Outcome) -> Result<()> {
        if let Poll::Ready(answer) = outcome.poll() {
            return answer;
        }
        let mut unanswered = lock(&self.unanswered);
        unanswered.push_back(outcome);
        while let Some(Poll::Ready(answer)) = unanswered.front_mut().map(Outcome::poll) {
            unanswered.pop_front();
            answer.map_err(|error| self.fail(error))?;
        }
        Ok(())
    }

    /// As [`Self::check`], once all work so far is known to have been accepted.
    pub(crate) async fn check_all_work(&self) -> Result<()> {
        let unanswered = std::mem::take(&mut *lock(&self.unanswered));
        for Outcome(answer) in unanswered {
            answer.await.map_err(|error| self.fail(error))?;
        }
        self.check()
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
