//! Eight threads mix Call, Make and `clear_cache` over changing shapes.
#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use fastrand::Rng;
use polyop::{ops::*, *};

use crate::REFERENCE;

const THREADS: u64 = 8;
const TIME: Duration = Duration::from_secs(60);

/// One call on `$device`, through the cache or a new instance, and its comparison with the reference.
macro_rules! compare {
    ($rng:ident, $device:ident, $Op:ident($($tensor:ident),+ $(; $($other:expr),+)?)) => {{
        let wanted = $Op::run_with(&Handle::new(), &REFERENCE, $Op::args($(&$tensor),+ $($(, $other)+)?))?.out;
        $(let $tensor = $tensor.to($device)?.into_constant();)+
        let mut args = $Op::args($(&$tensor),+ $($(, $other)+)?);
        let found = if $rng.bool() { $Op::run(args)? } else { $Op::make(&mut args)?.run(args)? }.out;
        let pairs = found.to(Device::Cpu)?.to_f64_vec()?.into_iter().zip(wanted.to_f64_vec()?);
        pairs.for_each(|(found, wanted)| assert!((found - wanted).abs() < 1e-3, "{}: {found}, not {wanted}", $Op::NAME));
    }};
}

fn noise(rng: &mut Rng, shape: &[usize]) -> Result<Tensor> {
    Tensor::from_vec((0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect(), shape)
}

fn step(rng: &mut Rng, device: Device) -> Result<()> {
    let shape = [rng.usize(2..6), rng.usize(1..40), rng.usize(3..300)];
    // One that is flipped goes through the workspace.
    let x = if rng.bool() { noise(rng, &shape)? } else { noise(rng, &shape)?.flip(2)? };
    match rng.u8(..50) {
        0 => clear_cache(),
        1 => MaxPool1d::clear_cache(),
        2..14 => compare!(rng, device, MaxPool1d(x; 3)),
        14..26 => compare!(rng, device, NativeBatchNorm(x; true, 0.1, 1e-5)),
        26..38 => compare!(rng, device, Softmax(x)),
        _ => {
            let filters = rng.usize(1..30);
            let weight = noise(rng, &[filters, shape[2]])?;
            compare!(rng, device, Linear(x, weight))
        }
    }
    Ok(())
}

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn stress(device: Device) {
    let end = Instant::now() + TIME;
    let work = |seed| {
        let mut rng = Rng::with_seed(seed);
        (0..).take_while(|_| Instant::now() < end).map(|_| step(&mut rng, device).unwrap()).count()
    };
    // The most in the next third of the time.
    let peak = || (0..100).inspect(|_| std::thread::sleep(TIME / 300)).map(|_| resident_kib()).max().unwrap();
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|seed| scope.spawn(move || work(seed))));
        let peaks @ [_, middle, last] = [peak(), peak(), peak()];
        let steps: usize = threads.into_iter().map(|thread| thread.join().unwrap()).sum();
        println!("{device}: {steps} steps, and in each third at most {peaks:?} KiB resident");
        assert!(last < middle + middle / 10, "memory grows");
    });
}

#[test]
#[ignore = "it takes a minute: cargo xtask test-stress"]
fn on_the_cpu() {
    stress(Device::Cpu);
}

#[test]
#[cfg(feature = "wgpu")]
#[ignore = "it takes a minute: cargo xtask test-stress"]
fn on_wgpu() {
    stress(Device::Wgpu(0));
}
