//! Eight threads mix Call, Make, graphs and `clear_cache` over changing shapes.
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
        assert_close($Op::NAME, &found, &wanted)?
    }};
}

fn assert_close(name: &str, found: &Tensor, wanted: &Tensor) -> Result<()> {
    for (found, wanted) in found.to(Device::Cpu)?.to_f64_vec()?.into_iter().zip(wanted.to_f64_vec()?) {
        assert!((found - wanted).abs() < 1e-3, "{name}: {found}, not {wanted}");
    }
    Ok(())
}

fn noise(rng: &mut Rng, shape: &[usize]) -> Result<Tensor> {
    Tensor::from_vec((0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect(), shape)
}

/// A graph that fuses a product, its epilogue and a norm, and folds its weight.
fn record(device: Device, layout: Layout, weight: &Constant) -> Result<GraphInstance> {
    let graph = Graph::new(device);
    let (x, weight) = (graph.input(DType::F32, layout), graph.add(Mul::args(weight, 0.5))?.out);
    let sum =
        graph.add(Add::args(graph.add(Tanh::args(graph.add(Linear::args(x, weight))?.out))?.out, x))?.out;
    graph.output(graph.add(RmsNorm::args(sum, WIDTH))?.out)?;
    graph.make()
}

/// The features of a graph's input.
const WIDTH: usize = 48;

/// What all threads use at once.
struct Shared {
    weight: Constant,
    graph: GraphInstance,
}

/// Runs the shared graph, or a new one on the shared weight, and compares it with its calls on the CPU.
fn graph_step(rng: &mut Rng, shared: &Shared) -> Result<()> {
    let (device, rows) = (shared.graph.device(), if rng.bool() { WIDTH } else { rng.usize(1..100) });
    let x = noise(rng, &[rows, WIDTH])?;
    let own = (rows != WIDTH).then(|| record(device, *x.layout(), &shared.weight)).transpose()?;
    let found = own.as_ref().unwrap_or(&shared.graph).run(GraphArgs::new(&[x.to(device)?.view()]))?.remove(0);
    let product = Linear::args(&x, &Mul::args(&shared.weight.to(Device::Cpu)?, 0.5).run()?.out).run()?.out;
    let sum = Add::args(&Tanh::args(&product).run()?.out, &x).run()?.out;
    assert_close("a graph", &found, &RmsNorm::args(&sum, WIDTH).run()?.out)
}

fn step(rng: &mut Rng, shared: &Shared) -> Result<()> {
    let device = shared.graph.device();
    let shape = [rng.usize(2..6), rng.usize(1..40), rng.usize(3..300)];
    // One that is flipped goes through the workspace.
    let x = if rng.bool() { noise(rng, &shape)? } else { noise(rng, &shape)?.flip(2)? };
    match rng.u8(..90) {
        0 => clear_cache(),
        1 => MaxPool1d::clear_cache(),
        2..14 => compare!(rng, device, MaxPool1d(x; 3)),
        14..26 => compare!(rng, device, NativeBatchNorm(x; true, 0.1, 1e-5)),
        26..38 => compare!(rng, device, Softmax(x)),
        38..54 => graph_step(rng, shared)?,
        54..60 => compare!(rng, device, Cumsum(x; 2)),
        60..66 => compare!(rng, device, Amax(x)),
        66..72 => compare!(rng, device, UpsampleLinear1d(x; 2 * shape[2], false)),
        72..78 => {
            let (key, value) = (noise(rng, &shape)?, noise(rng, &shape)?);
            compare!(rng, device, Attention(x, key, value))
        }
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
    let weight =
        noise(&mut Rng::with_seed(0), &[WIDTH; 2]).and_then(|it| it.to(device)).unwrap().into_constant();
    let shared = Shared { graph: record(device, *weight.layout(), &weight).unwrap(), weight };
    let end = Instant::now() + TIME;
    let work = |seed| {
        let mut rng = Rng::with_seed(seed);
        (0..).take_while(|_| Instant::now() < end).map(|_| step(&mut rng, &shared).unwrap()).count()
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
