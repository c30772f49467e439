//! The table of operator × device × dtype in the docs, which `cargo xtask docs` has this test rewrite.
#![cfg(all(feature = "cuda", feature = "wgpu", target_os = "linux"))]

mod support;

use std::{fmt::Write, fs};

use polyop::{Config, DType, Device, DeviceType, dynamic::Schema, registry};
use polyop_conformance::Case;
use polyop_emulator::{Emulator, Model};

const PAGE: &str = "docs/operators.md";
const MARKS: [&str; 2] = ["<!-- generated -->\n", "<!-- end -->\n"];

/// Enough drawn problems to meet every dtype that an operator takes.
const SEEDS: u64 = 400;

/// The dtypes of the first tensor for which the registry makes some problem on `device`.
fn dtypes(schema: &'static Schema, device: Device) -> String {
    let mut taken = Vec::new();
    for seed in 0..SEEDS {
        let problem = Case::generate(registry(), schema, Device::Cpu, seed)
            .unwrap()
            .problem()
            .clone()
            .with_device(device);
        let dtype = problem.arguments()[0].operands()[0].dtype();
        // A problem that writes nothing needs no kernel, and so proves nothing.
        let is_empty = problem.arguments().iter().flat_map(|it| it.operands()).any(|it| it.is_empty());
        let writes = (0..problem.arguments().len()).any(|position| problem.writes(position));
        if !is_empty && writes && !taken.contains(&dtype) && registry().make(&problem, &Config::new()).is_ok()
        {
            taken.push(dtype);
        }
    }
    DType::ALL.iter().filter(|it| taken.contains(it)).map(|it| it.name()).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_table_of_operators_is_up_to_date() {
    let Some(adapters) = support::or_skip(registry().devices(DeviceType::Wgpu)) else { return };
    let devices = [Device::Cpu, Emulator::attach(Model::new(1)).1, adapters[0].device];
    let mut table = String::from("| operator | core | CPU | CUDA | wgpu |\n|---|---|---|---|---|\n");
    for schema in registry().schemas() {
        let has_none = schema.core() == schema || registry().schema(schema.core().name()).is_err();
        let core = if has_none { String::new() } else { format!("`{}`", schema.core().name()) };
        _ = writeln!(
            table,
            "| `{}` | {core} | {} |",
            schema.name(),
            devices.map(|it| dtypes(schema, it)).join(" | ")
        );
    }

    let page = fs::read_to_string(PAGE).unwrap();
    let (before, after) = (page.split_once(MARKS[0]).unwrap().0, page.split_once(MARKS[1]).unwrap().1);
    let current = [before, MARKS[0], &table, MARKS[1], after].concat();
    if std::env::var_os("POLYOP_WRITE_DOCS").is_some() {
        fs::write(PAGE, &current).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == current, "{PAGE} is stale: run `cargo xtask docs`");
}
