//! The machine code of the hot kernels, against limits that a fast kernel keeps. `cargo xtask sass` prints the table.

mod listing;

use std::{fs, path::Path, process::Command};

use listing::{Instruction, Listing};
use polyop_cuda::seam::{Grid, Source};
use rayon::prelude::*;

use crate::{
    nvrtc,
    support::hot_kernels::{Bound, HOT_KERNELS, HotKernel},
    toolkit, variants,
};

/// The most instructions for each MMA in a product's main loop, and for each byte of a memory-bound kernel. An H100 can issue about
/// that many at its full rate of MMAs or bytes.
const MAX_PER_MMA: f64 = 4.0;
const MAX_PER_BYTE: f64 = 10.0;

/// The same for attention, whose loop also has the softmax, and for each FMA.
const MAX_PER_ATTENTION_MMA: f64 = 8.0;
const MAX_PER_FMA: f64 = 1.3;

/// The fewest warps on a multiprocessor: two for each scheduler where they multiply, and more where they wait for memory.
const MIN_MULTIPLYING_WARPS: usize = 8;
const MIN_WAITING_WARPS: usize = 12;

/// Each architecture, with the shared memory of a multiprocessor of an A100 and of an H100.
const ARCHITECTURES: [(i32, usize); 2] = [(80, 164 << 10), (90, 228 << 10)];

fn output_of(tool: &str, option: &str, cubin: &Path) -> String {
    let output = Command::new(toolkit().join("bin").join(tool)).arg(option).arg(cubin).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// What `cuobjdump` says that a kernel needs.
struct Resources {
    registers: usize,
    static_shared_bytes: usize,
    /// Its stack frame, which is where spills go.
    local_bytes: usize,
}

impl Resources {
    fn of(cubin: &Path) -> Self {
        let text = output_of("cuobjdump", "--dump-resource-usage", cubin);
        let field = |name| {
            text.split_whitespace().filter_map(|word| word.strip_prefix(name)?.parse().ok()).max().unwrap()
        };
        Self { registers: field("REG:"), static_shared_bytes: field("SHARED:"), local_bytes: field("STACK:") }
    }

    /// The warps that a multiprocessor holds. It has 64 Ki registers, which it gives to a thread in eights, and room for 64 warps.
    fn resident_warps(&self, grid: Grid, shared_bytes: usize) -> usize {
        const RESERVED_BYTES: usize = 1 << 10;
        let threads = grid.threads as usize;
        let by_registers = (64 << 10) / (self.registers.next_multiple_of(8) * threads);
        let by_memory =
            shared_bytes / (self.static_shared_bytes + grid.shared_bytes as usize + RESERVED_BYTES);
        (by_registers.min(by_memory) * threads / 32).min(64)
    }
}

/// The instructions for each of `work` in the loop that has the most of those.
fn main_loop_ratio(listing: &Listing, work: fn(&Instruction) -> bool) -> f64 {
    let paths = listing.innermost_loops(work).into_iter().map(|body| listing.working_path(body, work, |_| 1));
    paths
        .max_by_key(|path| path.work)
        .map_or(f64::INFINITY, |path| path.instructions as f64 / path.work as f64)
}

/// The kernel's instructions for each unit of its work, that unit, the limit, and the instructions that it must have.
fn cost(listing: &Listing, bound: Bound) -> (f64, &'static str, f64, &'static [&'static str]) {
    const PIPELINE: &[&str] = &["HMMA", "LDSM", "LDGSTS"];
    match bound {
        Bound::Mma => (main_loop_ratio(listing, |it| it.is("HMMA")), "MMA", MAX_PER_MMA, PIPELINE),
        Bound::Attention => {
            (main_loop_ratio(listing, |it| it.is("HMMA")), "MMA", MAX_PER_ATTENTION_MMA, PIPELINE)
        }
        Bound::Fma => (main_loop_ratio(listing, |it| it.is("FFMA")), "FMA", MAX_PER_FMA, &["FFMA"]),
        Bound::Memory { bytes, trips } => {
            let loops = listing.innermost_loops(Instruction::is_wide_load);
            let weight = |index| if loops.iter().any(|body| body.contains(&index)) { trips } else { 1 };
            let path =
                listing.working_path(0..listing.instructions.len(), Instruction::moves_or_computes, weight);
            let per_byte = if listing.instructions.iter().any(Instruction::is_wide_load) {
                path.instructions as f64 / bytes as f64
            } else {
                f64::INFINITY
            };
            (per_byte, "byte", MAX_PER_BYTE, &["LDG"])
        }
    }
}

/// The table's rows for one kernel, each with whether it keeps the limits.
fn rows(hot: &HotKernel, sources: &[Source]) -> [(String, bool); 2] {
    let launched = hot.launch(128, false).unwrap();
    let source = sources.iter().find(|source| source.instance == launched.name).unwrap();
    ARCHITECTURES.map(|(architecture, shared_bytes)| {
        let cubin = tempfile::NamedTempFile::new().unwrap();
        fs::write(&cubin, nvrtc().compile(std::slice::from_ref(source), architecture).unwrap().image).unwrap();
        let (resources, listing) = (Resources::of(cubin.path()), Listing::parse(&output_of("nvdisasm", "--print-code", cubin.path())));
        let (Resources { registers, local_bytes, .. }, warps) = (&resources, resources.resident_warps(launched.grid, shared_bytes));
        let (ratio, unit, limit, needed) = cost(&listing, hot.bound);
        let min_warps = if let Bound::Memory { .. } = hot.bound { MIN_WAITING_WARPS } else { MIN_MULTIPLYING_WARPS };
        let has_all = needed.iter().all(|mnemonic| listing.instructions.iter().any(|it| it.is(mnemonic)));
        let is_good = *local_bytes == 0 && warps >= min_warps && ratio <= limit && has_all;
        let verdict = if is_good { "ok" } else if has_all { "BEYOND A LIMIT" } else { "LACKS AN INSTRUCTION" };
        let label = hot.label;
        (format!("{label:36} sm_{architecture} {registers:9} {local_bytes:7} {warps:5} {ratio:8.2} per {unit:4}  {verdict}"), is_good)
    })
}

#[test]
#[ignore = "needs NVRTC, nvdisasm and cuobjdump"]
fn the_hot_kernels_machine_code_keeps_its_limits() {
    let sources = Vec::from_iter(variants().iter().map(Source::of));
    let rows: Vec<_> =
        HOT_KERNELS.par_iter().with_max_len(1).flat_map_iter(|hot| rows(hot, &sources)).collect();
    println!("{:42} registers spilled warps      instructions", "kernel");
    rows.iter().for_each(|(row, _)| println!("{row}"));
    assert!(rows.iter().all(|&(_, is_good)| is_good), "some kernels are beyond their limits");
}
