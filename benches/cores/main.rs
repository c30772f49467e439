//! How well some whole networks, and the layers of `workloads.txt` and `others.txt`, would share out among 64 threads, on a machine with
//! any number.
//!
//! Each is cut for 64, and its tasks are timed one by one. Memory's bandwidth and the cost of joining are left out.

mod networks;

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use polyop::{Config, Device, GraphArgs, Handle, Result, Tensor, Threads, registry};
use polyop_conformance::Case;

const THREADS: usize = 64;

/// When the last task would end, if each went to the first thread that is free.
fn span(tasks: &[Duration]) -> Duration {
    let mut ends = [Duration::ZERO; THREADS];
    tasks.iter().for_each(|&task| *ends.iter_mut().min().expect("there are threads") += task);
    ends.into_iter().max().unwrap_or_default()
}

/// Times `call`, which runs on the handle that it is given, and prints its line of the table.
fn report(label: &str, mut call: impl FnMut(&Handle) -> Result<()>) -> Result<()> {
    let (sender, loops) = mpsc::channel();
    let mut handle = Handle::new();
    handle.set_stream(Threads::imagined(THREADS, move |tasks| _ = sender.send(tasks))?);
    // The least of each time over some calls, which leaves out interruptions.
    let (mut serial, mut best) = (Duration::MAX, Vec::<Vec<Duration>>::new());
    for round in 0..6 {
        let start = Instant::now();
        call(&handle)?;
        let (total, loops) = (start.elapsed(), Vec::from_iter(loops.try_iter()));
        serial = serial.min(total.saturating_sub(loops.iter().flatten().sum()));
        // The first call packs the constants.
        if round < 2 {
            best = loops;
        } else {
            let pairs = best.iter_mut().flatten().zip(loops.iter().flatten());
            pairs.for_each(|(best, &task)| *best = task.min(*best));
        }
    }
    let alone = serial + best.iter().flatten().sum();
    let shared = serial + best.iter().map(|tasks| span(tasks)).sum();
    let (most, speed_up) = (best.iter().map(Vec::len).max().unwrap_or(1), alone.div_duration_f64(shared));
    println!("{:11} {:6} {most:11} {speed_up:9.1}  {label}", alone.as_micros(), best.len());
    Ok(())
}

fn main() -> Result<()> {
    println!("{:>11} {:>6} {:>11} {:>9}  problem", "alone (us)", "loops", "most tasks", "speed-up");
    for (name, record, shape) in networks::ALL {
        for batch in [1, 8] {
            let (network, input) = networks::make(record, &[&[batch], shape].concat())?;
            let zeros = network.outputs().map(|spec| Tensor::zeros(spec.dtype(), spec.shape()));
            let mut outputs = zeros.collect::<Result<Vec<_>>>()?;
            let mut outputs = Vec::from_iter(outputs.iter_mut().map(Tensor::view_mut));
            report(&format!("{name}, with a batch of {batch}"), |handle| {
                network.call_with(handle, GraphArgs::new(&[input.view()]).outputs(&mut outputs))
            })?;
        }
    }
    let lines = [include_str!("../workloads.txt"), include_str!("../others.txt")];
    for line in lines.into_iter().flat_map(str::lines).filter(|line| !line.starts_with('#')) {
        let case = Case::new(&registry().parse(line, Device::Cpu)?, 0)?.tame();
        let plan = registry().make(case.problem(), &Config::new())?;
        case.tensors(registry())?.with_values(registry(), |values| {
            report(line, |handle| registry().call_plan(&plan, handle, values))
        })?;
    }
    Ok(())
}
