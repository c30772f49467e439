//! What the hot CUDA kernels' accesses cost, as the emulator counts it.

use polyop::{Config, registry};
use polyop_conformance::Case;
use polyop_emulator::{Model, Traffic};

use crate::support::{self, hot_kernels::HOT_KERNELS};

/// The least share of the fetched bytes that must be used.
const MIN_USED: f64 = 0.9;

/// The length of a main loop's dimension. Twice that is still too short for split-K.
const LONG: usize = 64;

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn hot_kernels_use_their_sectors_and_their_main_loops_have_no_bank_conflicts() {
    let mut faults = Vec::new();
    for hot in HOT_KERNELS {
        let Some(launched) = hot.launch(2 * LONG, true) else { return };
        let Traffic { used_bytes, fetched_bytes, bank_conflicts } = launched.traffic;
        // The conflicts of a main loop grow with its length. A kernel that has no such dimension must have none at all.
        let outside = if hot.line.contains("{LONG}") {
            hot.launch(LONG, true).unwrap().traffic.bank_conflicts
        } else {
            0
        };
        let (used, in_loop) = (used_bytes as f64 / fetched_bytes as f64, bank_conflicts - outside);
        let report = format!("{}: {:.1}% of the bytes used, {in_loop} conflicts", hot.label, 100.0 * used);
        println!("{report}");
        faults.extend((used_bytes == 0 || used < MIN_USED || in_loop > 0).then_some(report));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// The traffic of a problem's first launch, with a kernel's file edited.
fn traffic(edit: Option<[&'static str; 3]>, line: &str) -> Option<Traffic> {
    let (emulator, device) = support::emulator(Model { counts_traffic: true, edit, ..Model::new(1) })?;
    let case = Case::new(&registry().parse(line, device).unwrap(), 0).unwrap().tame();
    case.verify(registry(), &[Config::new()]).unwrap_or_else(|failure| panic!("{failure}"));
    Some(emulator.take_launched()[0].traffic)
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn a_strided_read_wastes_its_sectors() {
    // Each read takes a sector, and the writes are dense.
    let Some(found) = traffic(None, "copy input=f32:4096:8 out=f32:4096") else { return };
    assert_eq!(
        found,
        Traffic { used_bytes: 4096 * (4 + 4), fetched_bytes: 4096 * (32 + 4), bank_conflicts: 0 }
    );
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn a_tile_without_its_swizzle_has_bank_conflicts() {
    let conflicts = |edit| Some(traffic(edit, "linear input=bf16:64x64 weight=bf16:64x64")?.bank_conflicts);
    let Some(swizzled) = conflicts(None) else { return };
    // Each of 4 warps has 16 `ldmatrix`, and the 8 rows of each of their 4 matrices then lie in the same banks.
    assert_eq!(
        conflicts(Some(["include/shared_tiles.cuh", " ^ swizzle", ""])),
        Some(swizzled + 4 * 16 * 4 * 7)
    );
}
