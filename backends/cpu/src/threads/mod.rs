//! All parallelism is a parallel loop, [`Team::for_each`], on the default thread pool or on the caller's [`Threads`].

mod fork;
mod pool;

use std::{
    any::Any,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use arc_swap::ArcSwapOption;
use once_cell::sync::Lazy;
use polyop_handle::{Device, Error, ErrorKind, Result, Stream, ensure};
use pool::{Pool, Workers};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The thread count that split reductions are planned for. How a sum is split changes its rounding, so plans use
/// this constant in place of the real count, and results are the same on any machine.
pub(crate) const PLANNED_THREADS: usize = 64;

/// More threads than this are surely a mistake.
const MAX_THREADS: usize = 4096;

/// The CPU's stream: threads of the caller's, for [`Handle::set_stream`](polyop_handle::Handle::set_stream).
///
/// The calling thread works too, so a call keeps as many threads busy as the pool has, whether it is made
/// inside the pool or outside.
#[derive(Clone)]
pub struct Threads(Arc<Pool>);

impl Threads {
    /// Runs calls on `pool`.
    pub fn new(pool: impl Into<Arc<ThreadPool>>) -> Self {
        let pool = pool.into();
        Self(Arc::new(Pool::new(pool.current_num_threads(), Workers::Rayon(pool))))
    }

    /// Runs calls on `threads` threads of another runtime, such as OpenMP, so that two pools don't fight over the
    /// cores.
    ///
    /// `broadcast` calls its argument on as many of them as it likes, each with an index of its own, and returns
    /// when they all have. The calling thread should be one of them, with index 0.
    pub fn borrowed(
        threads: usize,
        broadcast: impl Fn(&(dyn Fn(usize) + Sync)) + Send + Sync + 'static,
    ) -> Result<Self> {
        check_count(threads)?;
        Ok(Self(Arc::new(Pool::new(threads, Workers::External(Box::new(broadcast))))))
    }

    /// Partitions work as for `threads` threads but runs it on the caller, and reports the task times of each
    /// parallel loop.
    #[doc(hidden)]
    pub fn imagined(threads: usize, report: impl Fn(Vec<Duration>) + Send + Sync + 'static) -> Result<Self> {
        check_count(threads)?;
        Ok(Self(Arc::new(Pool::new(threads, Workers::Simulated(Box::new(report))))))
    }
}

impl Stream for Threads {
    fn device(&self) -> Device {
        Device::Cpu
    }
}

/// The default pool, which the first call with several tasks starts. It is swapped without a lock, since a `fork`
/// could leave a lock held for ever in the child.
static DEFAULT: ArcSwapOption<Pool> = ArcSwapOption::const_empty();

fn check_count(threads: usize) -> Result<()> {
    ensure!(
        (1..=MAX_THREADS).contains(&threads),
        "threads",
        "is {threads}, but must be from 1 to {MAX_THREADS}"
    );
    Ok(())
}

/// Replaces the default pool by a new one.
fn start(threads: usize) -> Result<Arc<Pool>> {
    let builder =
        ThreadPoolBuilder::new().num_threads(threads - 1).thread_name(|index| format!("polyop-{index}"));
    let rayon = (threads > 1).then(|| builder.build().map(Arc::new)).transpose();
    let rayon = rayon.map_err(|error| {
        Error::new(ErrorKind::OutOfMemory, "threads", format!("can't be started: {error}"))
    })?;
    let pool = Arc::new(Pool::new(threads, rayon.map_or(Workers::None, Workers::Rayon)));
    if let Some(old) = DEFAULT.swap(Some(Arc::clone(&pool))).filter(|old| old.was_forked()) {
        // The old pool's threads do not exist in this child, and may have held locks that its drop would wait for.
        std::mem::forget(old);
    }
    Ok(pool)
}

/// Sets how many threads a call uses by default, the calling one included. Results do not depend on it.
pub fn set_num_threads(threads: usize) -> Result<()> {
    check_count(threads)?;
    if DEFAULT.load().as_ref().is_none_or(|pool| pool.threads() != threads) {
        start(threads)?;
    }
    Ok(())
}

/// How many threads a call uses by default: as last set, or else `POLYOP_NUM_THREADS`, or else one for each core.
pub fn num_threads() -> Result<usize> {
    static INITIAL: Lazy<Result<usize>> = Lazy::new(|| match std::env::var("POLYOP_NUM_THREADS") {
        Ok(text) if !text.is_empty() => {
            text.parse().ok().filter(|n| (1..=MAX_THREADS).contains(n)).ok_or_else(|| {
                Error::invalid(
                    "POLYOP_NUM_THREADS",
                    format!("is `{text}`, but must be from 1 to {MAX_THREADS}"),
                )
            })
        }
        _ => Ok(std::thread::available_parallelism().map_or(1, usize::from)),
    });
    DEFAULT.load().as_ref().map_or_else(|| INITIAL.clone(), |pool| Ok(pool.threads()))
}

/// Calls `task(index, chunk)` for each chunk of `chunk_len` items, on the threads of `stream` or on the default ones. An outside
/// kernel passes the stream of its `Context`, and so shares the threads of polyop's own.
///
/// # Errors
/// `Invalid` if `chunk_len` is 0 or the stream is not [`Threads`].
pub fn parallel_chunks<T: Send>(
    stream: Option<&dyn Stream>,
    items: &mut [T],
    chunk_len: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) -> Result<()> {
    ensure!(chunk_len > 0, "chunk_len", "is 0, but must be positive");
    Team::of(stream, items.len().div_ceil(chunk_len))?.for_each_chunk(items, chunk_len, &task);
    Ok(())
}

/// The threads that run one call's parallel loops, like an OpenMP team.
pub(crate) struct Team(Option<Arc<Pool>>);

impl Team {
    /// The calling thread alone.
    pub(crate) const ALONE: Self = Self(None);

    /// The threads of `stream`, or the default ones, if there is more than one task for them.
    pub(crate) fn of(stream: Option<&dyn Stream>, tasks: usize) -> Result<Self> {
        let Some(stream) = stream else {
            return match (tasks > 1).then(|| DEFAULT.load_full()) {
                None => Ok(Self::ALONE),
                Some(Some(pool)) if pool.threads() == 1 || !pool.was_forked() => Ok(Self(Some(pool))),
                Some(_) => start(num_threads()?).map(Some).map(Self),
            };
        };
        let threads = (stream as &dyn Any).downcast_ref::<Threads>();
        let Threads(pool) =
            threads.ok_or_else(|| Error::invalid("the handle", "has a stream that is not `Threads`"))?;
        Ok(Self((tasks > 1 && !pool.was_forked()).then(|| Arc::clone(pool))))
    }

    pub(crate) fn size(&self) -> usize {
        self.0.as_ref().map_or(1, |pool| pool.threads())
    }

    /// Runs `task` once for each index below `count`, and returns when all have ended.
    ///
    /// Each worker starts on the same contiguous share of the indices at every call, so it tends to find its data
    /// in its own L2.
    pub(crate) fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        match &self.0 {
            Some(pool) if count > 1 && pool.threads() > 1 => pool.run(count, task),
            _ => (0..count).for_each(task),
        }
    }

    /// Runs `task(index, chunk)` for each chunk of `chunk_len` items. Chunks are handed out in order, to whichever worker is free.
    pub(crate) fn for_each_chunk<T: Send>(
        &self,
        items: &mut [T],
        chunk_len: usize,
        task: &(dyn Fn(usize, &mut [T]) + Sync),
    ) {
        let count = items.len().div_ceil(chunk_len);
        let chunks = Mutex::new(items.chunks_mut(chunk_len).enumerate());
        self.for_each(count, &|_| {
            let next = chunks.lock().unwrap_or_else(PoisonError::into_inner).next();
            next.into_iter().for_each(|(index, chunk)| task(index, chunk));
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use rayon::prelude::*;

    use super::*;

    fn team(threads: usize) -> (Arc<ThreadPool>, Team) {
        let pool = Arc::new(ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
        (Arc::clone(&pool), Team::of(Some(&Threads::new(pool)), 2).unwrap())
    }

    fn assert_each_runs_once(team: &Team, count: usize) {
        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        team.for_each(count, &|index| _ = runs[index].fetch_add(1, Relaxed));
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
    }

    #[test]
    fn every_task_runs_once() {
        for threads in [1, 2, 3, 8] {
            let (_pool, team) = team(threads);
            (0..2000).for_each(|round| assert_each_runs_once(&team, round % 70));
        }
    }

    #[test]
    fn every_task_runs_once_however_many_threads_another_runtime_offers() {
        for offered in [0, 1, 3, 7] {
            let threads = Threads::borrowed(3, move |work| {
                std::thread::scope(|scope| {
                    (0..offered).for_each(|index| _ = scope.spawn(move || work(index)))
                });
            });
            let team = Team::of(Some(&threads.unwrap()), 2).unwrap();
            (0..20).for_each(|count| assert_each_runs_once(&team, count));
        }
    }

    #[test]
    fn calls_from_inside_a_busy_pool_end() {
        let (pool, team) = team(8);
        pool.install(|| (0..4000).into_par_iter().for_each(|round| assert_each_runs_once(&team, round % 50)));
    }

    #[test]
    fn other_workers_take_part() {
        let (_pool, team) = team(4);
        let barrier = std::sync::Barrier::new(4);
        let leaders = AtomicUsize::new(0);
        team.for_each(4, &|_| _ = leaders.fetch_add(barrier.wait().is_leader().into(), Relaxed));
        assert_eq!(leaders.into_inner(), 1);
    }

    #[test]
    fn eight_callers_at_once_each_get_a_worker() {
        let (_pool, team) = team(16);
        // Every task waits for all the others, so a caller that ran its two tasks alone would never end.
        let barrier = std::sync::Barrier::new(16);
        let leaders = AtomicUsize::new(0);
        let task = |_| _ = leaders.fetch_add(barrier.wait().is_leader().into(), Relaxed);
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| team.for_each(2, &task))));
        assert_eq!(leaders.into_inner(), 1);
    }

    #[test]
    fn a_panic_in_any_task_reaches_the_caller() {
        let (_pool, team) = team(3);
        for doomed in 0..6 {
            let run = || team.for_each(6, &|index| assert_ne!(index, doomed));
            assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).is_err());
        }
        assert_each_runs_once(&team, 20);
    }
}
