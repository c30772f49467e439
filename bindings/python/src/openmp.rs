//! Runs CPU calls on the threads of an OpenMP runtime that is in the process, such as PyTorch's.
//!
//! Those spin for a while after each of its own operators, and would take the cores from any others.

use std::{
    ffi::{c_int, c_uint},
    sync::{Mutex, PoisonError},
};

use polyop::{Handle, Threads};
use pyo3::prelude::*;

use crate::error::Outcome;

/// It is locked only by a thread that holds the interpreter, so never at a fork.
static BORROWED: Mutex<Option<Handle>> = Mutex::new(None);

/// `omp_get_thread_num`.
type ThreadNumber = extern "C" fn() -> c_int;

struct Region<'a>(&'a (dyn Fn(usize) + Sync), ThreadNumber);

/// `GOMP_parallel`, which LLVM's and Intel's runtimes have too.
type Parallel = extern "C" fn(extern "C" fn(&Region<'_>), &Region<'_>, c_uint, c_uint);

extern "C" fn enter(Region(work, number): &Region<'_>) {
    work(number() as usize);
}

pub(crate) fn handle() -> Option<Handle> {
    BORROWED.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Takes the number of threads, and the addresses of `GOMP_parallel` and `omp_get_thread_num`. `None` gives them back.
#[pyfunction]
pub(crate) fn borrow_openmp(runtime: Option<(usize, usize, usize)>) -> Outcome<()> {
    let mut borrowed = None;
    if let Some((threads, parallel, number)) = runtime {
        // SAFETY: the one caller looks both up by name, in a library that stays loaded.
        let (parallel, number) = unsafe {
            let [parallel, number] = [parallel, number].map(std::ptr::with_exposed_provenance::<()>);
            (
                std::mem::transmute::<*const (), Parallel>(parallel),
                std::mem::transmute::<*const (), ThreadNumber>(number),
            )
        };
        // With any other team than its usual one, the runtime would end threads and start them again.
        let threads = Threads::borrowed(threads, move |work| parallel(enter, &Region(work, number), 0, 0))?;
        borrowed.insert(Handle::new()).set_stream(threads);
    }
    *BORROWED.lock().unwrap_or_else(PoisonError::into_inner) = borrowed;
    Ok(())
}
