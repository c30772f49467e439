//! Every variant of every kernel, through NVIDIA's compiler.

use std::collections::BTreeMap;

use polyop_cuda::seam::{Source, machine};
use polyop_gpu::{Variant, variants};
use rayon::prelude::*;

use crate::{nvrtc, support};

/// The entries of a log of `ptxas -v` whose kernel keeps anything in local memory.
fn spills(log: &str) -> Vec<&str> {
    let entries = log.split("Function properties for ").skip(1);
    entries
        .filter(|it| !it.contains(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"))
        .collect()
}

#[test]
fn every_variant_compiles_without_warnings_or_spills() {
    let Some(nvrtc) = nvrtc() else { return };
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for source in variants(&machine(1)).iter().map(Source::of) {
        files.entry(source.file.clone()).or_default().push(source);
    }
    // sm_80 takes the same code as sm_90 does, and sm_75 differs only in `intrinsics.cuh`. Some of each file's batches do for them.
    let steps: &[_] = match support::is_quick() {
        true => &[(90, 3), (75, usize::MAX)],
        false => &[(90, 1), (75, 3), (80, usize::MAX)],
    };
    let architectures =
        |index: usize| steps.iter().filter(move |it| index.is_multiple_of(it.1)).map(|it| it.0);
    let batches = files.values().flat_map(|sources| sources.chunks(16).enumerate());
    let jobs: Vec<_> =
        batches.flat_map(|(index, batch)| architectures(index).map(move |it| (batch, it))).collect();
    let faults = jobs.into_par_iter().with_max_len(1).map(|(batch, architecture)| {
        let log = nvrtc.compile(batch, architecture).unwrap_or_else(|error| panic!("{error}")).log;
        assert!(!log.contains("warning"), "{log}");
        assert_eq!(log.matches("Compiling entry function ").count(), batch.len(), "{log}");
        spills(&log).iter().map(|entry| format!("sm_{architecture}: {entry}")).collect::<String>()
    });
    let faults: String = faults.collect();
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn packed_lanes_are_loaded_128_bits_at_a_time() {
    let Some(nvrtc) = nvrtc() else { return };
    let is_full = |it: &&Variant| it.form.packed && it.form.lanes * it.form.dtype.size_in_bytes() == 16;
    let all = variants(&machine(1));
    let mut full: Vec<_> = all.iter().filter(is_full).collect();
    full.sort_by_key(|it| (it.kernel, it.form.lanes));
    full.dedup_by_key(|it| (it.kernel, it.form.lanes));
    assert!(full.len() >= 12);
    for variant in full {
        let ptx = nvrtc.compile(&[Source::of(variant)], 90).unwrap().ptx;
        let is_wide = |line: &str| {
            line.contains("ld.global") && [".v4.f32", ".v4.u32", ".v4.b32"].iter().any(|it| line.contains(it))
        };
        assert!(ptx.lines().any(is_wide), "{variant}");
    }
}

#[test]
fn a_gpu_newer_than_nvrtc_gets_ptx_and_an_older_one_an_error() {
    let Some(nvrtc) = nvrtc() else { return };
    let source = [Source::of(&variants(&machine(1))[0])];
    assert!(nvrtc.compile(&source, 90).unwrap().image.starts_with(b"\x7fELF"));
    assert!(String::from_utf8_lossy(&nvrtc.compile(&source, 990).unwrap().image).contains(".entry"));
    assert!(nvrtc.compile(&source, 30).err().unwrap().to_string().contains("name an older NVRTC"));
}
