//! How well the layers of `workloads.txt` and `others.txt` would share out among 64 threads, on a machine with any number.
//!
//! Each is cut for 64, and its tasks are timed one by one. Memory's bandwidth and the cost of joining are left out.

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use polyop::{Config, Device, Handle, Result, Threads, registry};
use polyop_conformance::Case;

const THREADS: usize = 64;

/// When the last task would end, if each went to the first thread that is free.
fn span(tasks: &[Duration]) -> Duration {
    let mut ends = [Duration::ZERO; THREADS];
    tasks.iter().for_each(|&task| *ends.iter_mut().min().expect("there are threads") += task);
    ends.into_iter().max().unwrap_or_default()
}

fn main() -> Result<()> {
    let (sender, steps) = mpsc::channel();
    let mut handle = Handle::new();
    handle.set_stream(Threads::imagined(THREADS, move |tasks| _ = sender.send(tasks))?);
    println!("{:>11} {:>6} {:>11} {:>9}  problem", "alone (us)", "steps", "most tasks", "speed-up");
    let lines = [include_str!("workloads.txt"), include_str!("others.txt")].into_iter().flat_map(str::lines);
    for line in lines.filter(|line| !line.starts_with('#')) {
        let case = Case::new(&registry().parse(line, Device::Cpu)?, 0)?.tame();
        let plan = registry().make(case.problem(), &Config::new())?;
        // The least of each time over some calls, which leaves out interruptions.
        let (mut serial, mut best) = (Duration::MAX, Vec::<Vec<Duration>>::new());
        case.tensors(registry())?.with_values(registry(), |values| {
            for call in 0..6 {
                let start = Instant::now();
                registry().call_plan(&plan, &handle, values)?;
                let (total, steps) = (start.elapsed(), Vec::from_iter(steps.try_iter()));
                serial = serial.min(total.saturating_sub(steps.iter().flatten().sum()));
                // The first call packs the constants.
                if call < 2 {
                    best = steps;
                } else {
                    let pairs = best.iter_mut().flatten().zip(steps.iter().flatten());
                    pairs.for_each(|(best, &task)| *best = task.min(*best));
                }
            }
            Ok(())
        })?;
        let alone = serial + best.iter().flatten().sum();
        let shared = serial + best.iter().map(|tasks| span(tasks)).sum();
        let (most, speed_up) = (best.iter().map(Vec::len).max().unwrap_or(1), alone.div_duration_f64(shared));
        println!("{:11} {:6} {most:11} {speed_up:9.1}  {line}", alone.as_micros(), best.len());
    }
    Ok(())
}
