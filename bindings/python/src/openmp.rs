//! Runs CPU calls on the threads of an OpenMP runtime that is already in the process, such as PyTorch's.
//!
//! OpenMP's threads spin for a while after each parallel region, so a thread pool of polyop's own would compete with them
//! for the cores.

use std::{
    ffi::{c_int, c_uint},
    mem::transmute,
    ptr::with_exposed_provenance,
    sync::{Mutex, PoisonError},
};

use polyop::{Handle, Threads};
use pyo3::prelude::*;

use crate::error::Outcome;

/// Only a thread that holds the GIL locks this, so a forked child never finds it locked.
static OPENMP_HANDLE: Mutex<Option<Handle>> = Mutex::new(None);

/// `omp_get_thread_num`.
type GetThreadNum = extern "C" fn() -> c_int;

/// `GOMP_parallel`, which LLVM's and Intel's runtimes have too.
type GompParallel =
    extern "C" fn(body: extern "C" fn(&Region<'_>), data: &Region<'_>, num_threads: c_uint, flags: c_uint);

/// What each thread of a parallel region receives.
struct Region<'a> {
    job: &'a (dyn Fn(usize) + Sync),
    get_thread_num: GetThreadNum,
}

extern "C" fn run_region(region: &Region<'_>) {
    (region.job)((region.get_thread_num)() as usize);
}

/// The handle whose threads are OpenMP's, while a runtime is borrowed.
pub(crate) fn handle() -> Option<Handle> {
    OPENMP_HANDLE.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// The threads of an OpenMP runtime, with a workspace for the calls that run on them.
#[pyclass(frozen, module = "polyop._native")]
pub(crate) struct OpenMp {
    pub handle: Handle,
}

#[pymethods]
impl OpenMp {
    /// Takes the runtime's number of threads, and the addresses of `GOMP_parallel` and `omp_get_thread_num`.
    #[new]
    fn new(num_threads: usize, parallel: usize, get_thread_num: usize) -> Outcome<Self> {
        // SAFETY: `polyop.torch`, which is the only caller, looks the function up by name in a library that stays loaded.
        let parallel = unsafe { transmute::<*const (), GompParallel>(with_exposed_provenance(parallel)) };
        // SAFETY: as for `parallel`.
        let get_thread_num =
            unsafe { transmute::<*const (), GetThreadNum>(with_exposed_provenance(get_thread_num)) };
        // A `num_threads` of 0 keeps the runtime's team size. With any other size it would end threads and start them again.
        let threads = Threads::borrowed(num_threads, move |job| {
            parallel(run_region, &Region { job, get_thread_num }, 0, 0)
        })?;
        let mut handle = Handle::new();
        handle.set_stream(threads);
        Ok(Self { handle })
    }
}

/// Runs all CPU calls on an OpenMP runtime. `None` returns to polyop's own threads.
#[pyfunction]
pub(crate) fn borrow_openmp(runtime: Option<&OpenMp>) {
    *OPENMP_HANDLE.lock().unwrap_or_else(PoisonError::into_inner) =
        runtime.map(|runtime| runtime.handle.clone());
}
