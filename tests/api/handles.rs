//! The caller's workspace and threads.

use std::sync::Arc;

use polyop::{Call, Config, DType, ErrorKind, Handle, Result, Tensor, Threads, ops::MaxPool1d};
use rayon::prelude::*;

use crate::{counting, or_under_miri};

/// Reversed, so that it is staged through the workspace. Its maxima are `first`, `first − 2`…
fn reversed(len: usize) -> Tensor {
    counting(&[1, len]).flip(1).unwrap()
}

fn is_pooled(out: &Tensor) -> bool {
    out.as_slice::<f32>().unwrap().iter().rev().enumerate().all(|(i, &value)| value == (2 * i + 1) as f32)
}

#[test]
fn a_workspace_of_the_stated_size_is_enough_and_a_smaller_one_is_refused() -> Result<()> {
    let x = reversed(1000);
    let mut instance = MaxPool1d::make(MaxPool1d::args(&x, 2))?;
    let bytes = instance.workspace_size_in_bytes();

    // At an odd address, too.
    instance.set_workspace(Tensor::zeros(DType::U8, &[bytes + 1])?.slice(0, 1..bytes + 1, 1)?)?;
    assert!(is_pooled(&instance.run(MaxPool1d::args(&x, 2))?.out));

    instance.set_workspace(Tensor::zeros(DType::U8, &[bytes - 1])?)?;
    let error = instance.run(MaxPool1d::args(&x, 2)).unwrap_err();
    assert_eq!((error.kind(), error.argument()), (ErrorKind::OutOfMemory, "workspace"));
    assert_eq!(instance.set_workspace(counting(&[bytes])).unwrap_err().argument(), "workspace");
    Ok(())
}

#[test]
fn an_instance_uses_the_workspace_of_the_handle_that_it_is_given() -> Result<()> {
    let (x, mut handle) = (reversed(or_under_miri(1000, 40)), Handle::new());
    let mut instance = MaxPool1d::make(MaxPool1d::args(&x, 2))?;
    handle.set_workspace(Tensor::zeros(DType::U8, &[1])?)?;
    instance.set_handle(handle);
    assert_eq!(instance.run(MaxPool1d::args(&x, 2)).unwrap_err().argument(), "workspace");
    instance.set_handle(Handle::new());
    assert!(is_pooled(&instance.run(MaxPool1d::args(&x, 2))?.out));
    Ok(())
}

#[test]
fn tasks_of_the_callers_pool_share_a_handle_without_mixing_their_scratch() -> Result<()> {
    let pool = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap());
    for supplied in [false, true] {
        let mut handle = Handle::new();
        handle.set_stream(Threads::new(Arc::clone(&pool)));
        if supplied {
            handle.set_workspace(Tensor::zeros(DType::U8, &[or_under_miri(1 << 20, 1 << 14)])?)?;
        }
        let pooled = |task: usize| {
            MaxPool1d::run_with(
                &handle,
                &Config::new(),
                MaxPool1d::args(&reversed(or_under_miri(100_000, 40) + 2 * task), 2),
            )
        };
        assert!(pool.install(|| {
            (0..or_under_miri(200, 6)).into_par_iter().all(|task| is_pooled(&pooled(task).unwrap().out))
        }));
    }
    Ok(())
}

#[test]
fn threads_share_an_instance() -> Result<()> {
    let x = reversed(or_under_miri(200_000, 40));
    let instance = MaxPool1d::make(MaxPool1d::args(&x, 2))?;
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                (0..or_under_miri(20, 2))
                    .for_each(|_| assert!(is_pooled(&instance.run(MaxPool1d::args(&x, 2)).unwrap().out)))
            });
        }
    });
    Ok(())
}

#[test]
fn zero_threads_are_refused() {
    assert_eq!(polyop::set_num_threads(0).unwrap_err().argument(), "threads");
}
