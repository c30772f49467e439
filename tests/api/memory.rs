//! Allocations that can't be met.
#![cfg(all(target_os = "linux", not(miri)))]

use std::process::Command;

use polyop::{ops::*, *};

const NAME: &str = "memory::every_allocation_that_fails_is_an_error";

/// The address space of the process, and the side of a square matrix that takes more than half of it.
const LIMIT_IN_KIB: usize = 1 << 20;
const SIDE: usize = 12_288;

#[track_caller]
fn assert_is_refused<T>(result: Result<T>) {
    assert_eq!(result.err().map(|error| error.kind()), Some(ErrorKind::OutOfMemory));
}

#[test]
fn every_allocation_that_fails_is_an_error() -> Result<()> {
    // The limit holds for a whole process, so the test starts itself again.
    if std::env::var_os("IS_LIMITED").is_none() {
        let script = format!("ulimit -v {LIMIT_IN_KIB} && exec \"$0\" --exact {NAME}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).arg(std::env::current_exe().unwrap());
        // Each thread's stack and heap take their share of it.
        let output = shell.envs([("IS_LIMITED", "1"), ("POLYOP_NUM_THREADS", "2")]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        return Ok(());
    }
    let mut x = Tensor::zeros(DType::F32, &[1, SIDE, SIDE])?;
    // A tensor, its values, a result and a workspace.
    assert_is_refused(Tensor::zeros(DType::F32, x.shape()));
    assert_is_refused(x.to_vec::<f32>());
    assert_is_refused(Relu::run(Relu::args(&x)));
    assert_is_refused(MaxPool2d::run(MaxPool2d::args(&x.view().flip(2)?, 64)));

    // The reference's values in f64, of which the first would fit.
    let (part, reference) =
        (x.view().slice(1, 0..SIDE / 8, 1)?, Config::new().with_implementation(Config::REFERENCE));
    assert_is_refused(Relu::run_with(&Handle::new(), &reference, Relu::args(&part)));

    // A thread's scratch memory, which holds several numbers for each channel of a group.
    let mut channels =
        x.view_mut().reshape(&[SIDE * SIDE])?.slice(0, 0..1 << 24, 1)?.reshape(&[1, 1 << 24, 1])?;
    assert_is_refused(Normalization::call(Normalization::args(
        InPlace(&mut channels),
        NormalizationKind::Group,
    )));

    // The packed form of a constant, and threads.
    let weight = x.reshape(&[SIDE, SIDE])?.into_constant();
    assert_is_refused(Linear::run(Linear::args(&weight.view().slice(0, 0..768, 1)?, &weight)));
    assert_is_refused(set_num_threads(4096));

    let x = View::new(&[-1.0_f32, 2.0], &[2])?;
    assert_eq!(Relu::run(Relu::args(&x))?.out.to_vec::<f32>()?, [0.0, 2.0]);
    Ok(())
}
