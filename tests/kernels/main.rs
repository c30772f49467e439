//! The GPU kernels that tile or load vectors, at sizes that reach each of their tiles and pipeline stages. Generated cases are mostly
//! too small or too odd for them.

mod attention;
mod memory_bound;
mod products;
#[path = "../support/mod.rs"]
mod support;
mod traffic;

use polyop::{Config, Device, registry};
use polyop_conformance::Case;
use polyop_emulator::{Emulator, Model};

/// `lines` with `DTYPE` replaced by each of `dtypes`.
fn in_each(dtypes: &[&str], lines: &[&str]) -> Vec<String> {
    dtypes.iter().flat_map(|dtype| lines.iter().map(move |line| line.replace("DTYPE", dtype))).collect()
}

/// Compares a problem with the reference on aligned tensors, and then on hostile values at any alignment.
fn verify(line: &str, device: Device) {
    let problem = registry().parse(line, device).unwrap_or_else(|error| panic!("{line}: {error}"));
    let case = |seed| Case::new(&problem, seed).unwrap();
    for case in [case(0).tame(), case(1)] {
        let config = Config::new().with_implementation(0);
        assert_eq!(case.verify(registry(), &[config]).unwrap_or_else(|failure| panic!("{failure}")), 1);
    }
}

/// Verifies each of `lines` on an emulated GPU with so many multiprocessors, where it must launch a kernel whose instance has all of
/// `wanted` in it.
fn verify_emulated(multiprocessors: usize, wanted: &[&str], lines: &[String]) {
    let Some((emulator, device)) = support::emulator(Model::new(multiprocessors)) else { return };
    for line in lines {
        verify(line, device);
        assert_launched(&emulator, wanted, line);
    }
}

#[track_caller]
fn assert_launched(emulator: &Emulator, wanted: &[&str], line: &str) {
    let names = Vec::from_iter(emulator.take_launched().into_iter().map(|launched| launched.name));
    assert!(
        names.iter().any(|name| wanted.iter().all(|part| name.contains(part))),
        "{line} launched {names:#?}"
    );
}

/// Verifies each of `lines` on this machine's GPUs and adapters.
fn verify_on_devices(lines: &[String]) {
    let devices = support::real_devices().into_iter().filter(|&device| device != Device::Cpu);
    devices.for_each(|device| lines.iter().for_each(|line| verify(line, device)));
}

/// Both, on a GPU so small that no reduction is split to fill it.
fn verify_everywhere(wanted: &[&str], lines: &[String]) {
    verify_emulated(1, wanted, lines);
    verify_on_devices(lines);
}
