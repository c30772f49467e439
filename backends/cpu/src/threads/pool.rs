//! A fork-join thread pool on top of rayon, with OpenMP's low latency.
//!
//! Entering a rayon pool from outside costs over 10 µs, which is all that a small layer takes. So the caller is
//! worker 0: it publishes its job in a *job slot* and starts on it at once. The other workers are tasks spawned
//! into the rayon pool. Each joins the job when it arrives, and afterwards polls the slots for a while, so that the
//! next call finds it awake.
//!
//! Scheduling is static with work stealing: each worker has a contiguous share of the tasks, and goes on to the
//! others' shares when its own is done. The caller waits only for tasks that have been started, so a busy rayon
//! pool can slow a call down but never block it.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*},
    },
    time::{Duration, Instant},
};

use polyop_handle::with_default_float_mode;
use rayon::ThreadPool;

use super::fork;

/// How long an idle worker polls for another job before it returns to rayon, like OpenMP's `KMP_BLOCKTIME`. It is
/// well above the gap between two layers of a model, even in Python.
const BLOCK_TIME: Duration = Duration::from_micros(200);

/// A waiting thread spins this often, which takes some microseconds, and then starts to yield its core.
const SPINS_BEFORE_YIELD: u32 = 256;

/// How many calls can use the pool at the same time: one for each thread, within these bounds. Any further call runs on its
/// calling thread alone, since the callers then keep the cores busy by themselves.
const MIN_JOB_SLOTS: usize = 4;
const MAX_JOB_SLOTS: usize = 64;

/// In [`JobSlot::state`]: a caller owns the slot.
const TAKEN: usize = 1;
/// In [`JobSlot::state`]: workers may join the slot's job.
const OPEN: usize = 2;
/// The bits above those count the workers that are inside the job.
const ONE_WORKER: usize = 4;

/// A value on a pair of cache lines of its own, which prevents false sharing.
#[repr(align(128))]
#[derive(Default)]
struct Padded<T>(T);

/// One parallel loop. It lives on the caller's stack.
struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    /// How many workers take part, and so how many shares of the tasks there are.
    workers: usize,
    /// The first panic of a task, which the caller resumes.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Where a caller publishes a job for the workers.
#[repr(align(128))]
struct JobSlot {
    state: AtomicUsize,
    job: AtomicPtr<Job<'static>>,
    /// For each share, how many of its tasks have been claimed.
    claimed: Box<[Padded<AtomicUsize>]>,
}

impl JobSlot {
    /// Runs tasks until none is left to start: those of `worker`'s own share, and then the others'.
    fn work(&self, job: &Job<'_>, worker: usize) {
        let start = |share: usize| job.count * share / job.workers;
        let run_tasks = || {
            for share in (worker..job.workers).chain(0..worker) {
                let (first, end) = (start(share), start(share + 1));
                let next = || first + self.claimed[share].0.fetch_add(1, Relaxed);
                std::iter::repeat_with(next).take_while(|&index| index < end).for_each(job.task);
            }
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| with_default_float_mode(run_tasks)));
        if let (Err(panic), Ok(mut first)) = (outcome, job.panic.lock()) {
            first.get_or_insert(panic);
        }
    }
}

/// Another runtime's parallel region: it calls its argument on some threads, each with an index of its own, and
/// returns when they all have.
pub(super) type Broadcast = dyn Fn(&(dyn Fn(usize) + Sync)) + Send + Sync;

/// Receives the duration of each task of a job.
pub(super) type Report = dyn Fn(Vec<Duration>) + Send + Sync;

/// Where the workers other than the caller come from.
pub(super) enum Workers {
    None,
    Rayon(Arc<ThreadPool>),
    /// Another runtime, such as OpenMP, which wakes its threads and keeps them awake by itself.
    External(Box<Broadcast>),
    /// There are none. The caller runs and times every task, so that a benchmark can estimate the scaling on more
    /// cores.
    Simulated(Box<Report>),
}

/// The workers, and the slots in which they find jobs.
pub(super) struct Pool {
    workers: Workers,
    slots: Box<[JobSlot]>,
    /// The most slots that have been taken at once. Callers take the first free one, so workers need not poll the others.
    slots_used: AtomicUsize,
    /// For each worker index, whether that worker is running or has been spawned.
    is_awake: Box<[Padded<AtomicBool>]>,
    /// The [`fork::generation`] of the process that created the pool.
    generation: u32,
}

fn pause(spins: &mut u32) {
    *spins = spins.saturating_add(1);
    if *spins < SPINS_BEFORE_YIELD { std::hint::spin_loop() } else { std::thread::yield_now() }
}

impl Pool {
    pub(super) fn new(threads: usize, workers: Workers) -> Self {
        fn per_worker<T: Default>(threads: usize) -> Box<[T]> {
            (0..threads).map(|_| T::default()).collect()
        }
        let slot = |_| JobSlot { state: 0.into(), job: AtomicPtr::default(), claimed: per_worker(threads) };
        Self {
            workers,
            slots: (0..threads.clamp(MIN_JOB_SLOTS, MAX_JOB_SLOTS)).map(slot).collect(),
            slots_used: 1.into(),
            is_awake: per_worker(threads),
            generation: fork::generation(),
        }
    }

    pub(super) fn threads(&self) -> usize {
        self.is_awake.len()
    }

    /// Whether this is a copy in a forked child, which has none of the threads.
    pub(super) fn was_forked(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Runs `task` for each index below `count`, and returns when all have ended.
    pub(super) fn run(self: &Arc<Self>, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if let Workers::Simulated(report) = &self.workers {
            let timed = |index| {
                let start = Instant::now();
                task(index);
                start.elapsed()
            };
            return report((0..count).map(timed).collect());
        }
        let take = |slot: &JobSlot| slot.state.compare_exchange(0, TAKEN, Acquire, Relaxed).is_ok();
        let Some(index) = self.slots.iter().position(take) else {
            return (0..count).for_each(task);
        };
        if index >= self.slots_used.load(SeqCst) {
            self.slots_used.fetch_max(index + 1, SeqCst);
        }
        let slot = &self.slots[index];
        let job = Job { task, count, workers: count.min(self.threads()), panic: Mutex::new(None) };
        slot.claimed[..job.workers].iter().for_each(|share| share.0.store(0, Relaxed));
        if let Workers::External(broadcast) = &self.workers {
            broadcast(&|worker| slot.work(&job, worker % job.workers));
            // The other runtime may have called it on no thread at all.
            slot.work(&job, 0);
        } else {
            self.run_in_slot(slot, &job);
        }
        slot.state.store(0, Release);

        if let Ok(Some(panic)) = job.panic.into_inner() {
            resume_unwind(panic);
        }
    }

    /// Publishes `job`, works on it, and waits until every worker that joined has left.
    fn run_in_slot(self: &Arc<Self>, slot: &JobSlot, job: &Job<'_>) {
        slot.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        slot.state.store(TAKEN | OPEN, SeqCst);

        // Nothing here unwinds, so the job outlives every worker's use of it.
        self.wake_two(0, job.workers);
        slot.work(job, 0);
        slot.state.fetch_and(!OPEN, Relaxed);
        let mut spins = 0;
        while slot.state.load(Acquire) != TAKEN {
            pause(&mut spins);
        }
    }

    /// Workers wake each other in a binary tree, so that n of them are running after log₂ n steps. This spawns the two children of
    /// `worker` among the first `workers`, unless they are awake. With several callers, a worker that is awake may be busy with
    /// another job, so it spawns the next two that sleep.
    fn wake_two(self: &Arc<Self>, worker: usize, workers: usize) {
        let Workers::Rayon(rayon) = &self.workers else { return };
        let callers = self.slots_for(0).filter(|slot| slot.state.load(SeqCst) & TAKEN != 0).count();
        let candidates =
            if callers > 1 { 1..self.threads() } else { 2 * worker + 1..workers.min(2 * worker + 3) };
        let was_asleep = |&worker: &usize| {
            let is_awake = &self.is_awake[worker].0;
            !is_awake.load(SeqCst) && !is_awake.swap(true, SeqCst)
        };
        for worker in candidates.filter(was_asleep).take(2) {
            let pool = Arc::clone(self);
            rayon.spawn(move || pool.worker_loop(worker));
        }
    }

    fn worker_loop(self: &Arc<Self>, worker: usize) {
        let (mut idle_since, mut spins) = (Instant::now(), 0);
        loop {
            if self.join_open_job(worker) {
                (idle_since, spins) = (Instant::now(), 0);
            } else if spins < SPINS_BEFORE_YIELD || idle_since.elapsed() < BLOCK_TIME {
                pause(&mut spins);
            } else {
                // A caller that opened its job just before this store saw the worker awake and spawned none, so
                // poll once more.
                self.is_awake[worker].0.store(false, SeqCst);
                let missed = self.slots_for(worker).any(|slot| slot.state.load(SeqCst) & OPEN != 0);
                if !missed || self.is_awake[worker].0.swap(true, SeqCst) {
                    return;
                }
            }
        }
    }

    /// The slots that may have a job. Each worker starts at another, so that concurrent callers get about equal help.
    fn slots_for(&self, worker: usize) -> impl Iterator<Item = &JobSlot> {
        let used = &self.slots[..self.slots_used.load(SeqCst)];
        let (before, from) = used.split_at(worker % used.len());
        from.iter().chain(before)
    }

    /// Works on an open job, and returns whether there was one.
    fn join_open_job(self: &Arc<Self>, worker: usize) -> bool {
        let enter = |state| (state & OPEN != 0).then_some(state + ONE_WORKER);
        let Some(slot) =
            self.slots_for(worker).find(|slot| slot.state.fetch_update(Acquire, Relaxed, enter).is_ok())
        else {
            return false;
        };
        // SAFETY: the job was stored before the slot opened, and its caller stays until every worker has left.
        let job = unsafe { &*slot.job.load(Relaxed) };
        self.wake_two(worker, job.workers);
        slot.work(job, worker % job.workers);
        // Every task has been claimed, so the slot is closed to further workers.
        _ = slot.state.fetch_update(Release, Relaxed, |state| Some((state - ONE_WORKER) & !OPEN));
        true
    }
}
