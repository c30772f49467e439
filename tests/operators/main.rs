//! What the operators compute, on every device, implementation and ISA level that this machine has.

mod attention;
mod batch_norm;
mod conformance;
mod copy;
mod cpu_kernels;
mod elementwise;
mod extremes;
mod gradients;
mod indexing;
mod lrn;
mod normalization;
mod pooling;
mod products;
mod quantized;
mod reduction;
mod rnn;
mod serving;
mod softmax;
#[path = "../support/mod.rs"]
mod support;
mod training;

use polyop::{Config, Device, Handle, TensorSpec, dynamic::Problem, isa_levels, registry};
use polyop_conformance::{Case, Tensors, configs, is_promised};
use support::devices;

/// A problem on each device that has to take it, with each config that runs a kernel there.
fn everywhere(line: &str) -> Vec<(Problem, Config)> {
    let on = |&device| registry().parse(line, device).and_then(|problem| problem.completed()).unwrap();
    let with_configs = |problem: Problem| {
        let configs = configs(registry(), problem.schema(), problem.device(), isa_levels().unwrap());
        // Only index 0 has to take every problem.
        let runs =
            |config: &Config| config.implementation() == Some(0) || registry().make(&problem, config).is_ok();
        Vec::from_iter(configs.into_iter().filter(runs).map(|config| (problem.clone(), config)))
    };
    devices().iter().map(on).filter(is_promised).flat_map(with_configs).collect()
}

/// The tensors after a call, everywhere. `value(name, index)` gives the inputs' elements.
fn results<F: Fn(&str, usize) -> f64>(line: &str, value: F) -> impl Iterator<Item = Tensors> + use<F> {
    everywhere(line).into_iter().map(move |(problem, config)| {
        let values =
            |name: &str, spec: &TensorSpec| Ok((0..spec.len()).map(|index| value(name, index)).collect());
        let mut tensors = Tensors::new(&problem, values).unwrap();
        tensors.call(registry(), &Handle::new(), &config).unwrap();
        tensors
    })
}

/// Compares a problem with the reference everywhere, on the generated values of a few seeds.
fn conforms(line: &str, seeds: u64) {
    conform(everywhere(line), seeds);
}

fn conform(runs: impl IntoIterator<Item = (Problem, Config)>, seeds: u64) {
    // The configs of one device share a reference.
    let runs: Vec<_> = runs.into_iter().collect();
    for runs in runs.chunk_by(|a, b| a.0.device() == b.0.device()) {
        let configs: Vec<_> = runs.iter().map(|run| run.1).collect();
        for case in (0..seeds).map(|seed| Case::new(&runs[0].0, seed).unwrap()) {
            case.verify(registry(), &configs).unwrap_or_else(|failure| panic!("{failure}"));
        }
    }
}

/// The message with which a problem is refused.
fn refusal(line: &str) -> String {
    let made =
        registry().parse(line, Device::Cpu).and_then(|problem| registry().make(&problem, &Config::new()));
    made.expect_err(line).to_string()
}

/// A problem is refused, at Make or at its call, with a message that holds `complaint`.
#[track_caller]
fn assert_refused(line: &str, complaint: &str) {
    let tensors = |problem: Problem| Tensors::new(&problem.completed()?, |_, spec| Ok(vec![1.0; spec.len()]));
    let called = registry()
        .parse(line, Device::Cpu)
        .and_then(tensors)
        .and_then(|mut it| it.call(registry(), &Handle::new(), &Config::new()));
    let message = called.expect_err(line).to_string();
    assert!(message.contains(complaint), "{line}: {message}");
}

/// Uniform, with mean 0 and variance 1.
fn noise(index: usize) -> f64 {
    let mixed = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31);
    (fastrand::Rng::with_seed(mixed).f64() - 0.5) * 12_f64.sqrt()
}

#[track_caller]
fn assert_close(found: &[f64], wanted: &[f64], tolerance: f64) {
    assert_eq!(found.len(), wanted.len());
    for (index, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        assert!(
            (found - wanted).abs() <= tolerance * wanted.abs(),
            "element {index} is {found}, not {wanted}"
        );
    }
}
