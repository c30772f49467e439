//! The table of operator × device × dtype in the docs, which `cargo xtask generate` has this test rewrite.
#![cfg(all(feature = "cuda", feature = "wgpu", target_os = "linux"))]

mod support;

use std::fs;

use polyop::{Config, DType, Device, DeviceType, dynamic::Problem, registry};
use polyop_conformance::Case;
use polyop_emulator::{Emulator, Model};
use rayon::prelude::*;

const PAGE: &str = "docs/operators.md";
const MARKS: [&str; 2] = ["<!-- generated -->\n", "<!-- end -->\n"];

/// Enough drawn problems to meet every dtype that an operator takes.
const SEEDS: u64 = 400;

/// The dtypes of the first tensor for which the registry makes one of `problems` on `device`.
fn dtypes(problems: &[Problem], device: Device) -> String {
    let is_taken = |dtype: &&DType| {
        let mut ours = problems.iter().filter(|it| it.arguments()[0].operands()[0].dtype() == **dtype);
        ours.any(|it| registry().make(&it.clone().with_device(device), &Config::new()).is_ok())
    };
    DType::ALL.iter().filter(is_taken).map(|it| it.name()).collect::<Vec<_>>().join(" ")
}

/// A problem that writes nothing needs no kernel, and so proves nothing.
fn needs_a_kernel(problem: &Problem) -> bool {
    let is_empty = problem.arguments().iter().flat_map(|it| it.operands()).any(|it| it.is_empty());
    !is_empty && (0..problem.arguments().len()).any(|position| problem.writes(position))
}

#[test]
fn the_table_of_operators_is_up_to_date() {
    let Some(adapters) = support::or_skip(registry().devices(DeviceType::Wgpu)) else { return };
    let devices = [Device::Cpu, Emulator::attach(Model::new(1)).1, adapters[0].device];
    let rows = registry().schemas().into_par_iter().map(|schema| {
        let drawn = (0..SEEDS).map(|seed| Case::generate(registry(), schema, Device::Cpu, seed).unwrap());
        let problems = Vec::from_iter(drawn.map(|case| case.problem().clone()).filter(needs_a_kernel));
        let has_none = schema.core() == schema || registry().schema(schema.core().name()).is_err();
        let core = if has_none { String::new() } else { format!("`{}`", schema.core().name()) };
        format!(
            "| `{}` | {core} | {} |\n",
            schema.name(),
            devices.map(|it| dtypes(&problems, it)).join(" | ")
        )
    });
    let table = format!(
        "| operator | core | CPU | CUDA | wgpu |\n|---|---|---|---|---|\n{}",
        rows.collect::<String>()
    );

    let page = fs::read_to_string(PAGE).unwrap();
    let (before, after) = (page.split_once(MARKS[0]).unwrap().0, page.split_once(MARKS[1]).unwrap().1);
    let current = [before, MARKS[0], &table, MARKS[1], after].concat();
    if std::env::var_os("POLYOP_WRITE_DOCS").is_some() {
        fs::write(PAGE, &current).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == current, "{PAGE} is stale: run `cargo xtask generate`");
}
