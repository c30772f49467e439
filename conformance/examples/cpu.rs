//! Conformance of the CPU's highest level alone, with no GPU's crates to build. `cargo xtask test-arm` runs it under qemu.

use std::error::Error;

use polyop_conformance::{Case, configs};
use polyop_cpu::{Cpu, isa_levels};
use polyop_handle::Device;
use polyop_ops::Registry;

/// The cases of a core, and of a front.
const SEEDS: [u64; 2] = [60, 6];

fn main() -> Result<(), Box<dyn Error>> {
    let (registry, levels) = (Registry::new(vec![Box::new(Cpu)]), isa_levels()?);
    let (level, mut runs) = (&levels[levels.len() - 1..], 0);
    for schema in registry.schemas() {
        eprintln!("{}", schema.name());
        let configs = configs(&registry, schema, Device::Cpu, level);
        for seed in 0..SEEDS[usize::from(schema.core() != schema)] {
            let case = Case::generate(&registry, schema, Device::Cpu, seed)?;
            runs += case.verify(&registry, &configs).map_err(|failure| failure.to_string())?;
        }
    }
    println!("{runs} runs at {} match the reference", level[0]);
    Ok(())
}
