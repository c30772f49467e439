//! Every variant of every kernel, through NVIDIA's compiler.

use std::collections::{BTreeMap, HashSet};

use polyop::DType;
use polyop_cuda::seam::Source;
use polyop_gpu::Variant;
use rayon::prelude::*;

use crate::{nvrtc, older_variants, variants};

/// The entries of a log of `ptxas -v` whose kernel keeps anything in local memory.
fn spills(log: &str) -> Vec<&str> {
    let has_local_memory = |entry: &&str| {
        // libdevice's sine and cosine, which only `interpret` calls, reduce huge angles in an array of 32 bytes, or 40 for f64.
        let frames: &[u32] = if entry.starts_with("_Z9interpret") { &[0, 32, 40] } else { &[0] };
        !frames.iter().any(|bytes| {
            entry.contains(&format!(" {bytes} bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"))
        })
    };
    log.split("Function properties for ").skip(1).filter(has_local_memory).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn every_variant_compiles_without_warnings_or_spills() {
    let nvrtc = nvrtc();
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for source in variants().iter().map(Source::of) {
        files.entry(source.signature.name).or_default().push(source);
    }
    // sm_80 takes the same code as sm_90 does, and sm_75 differs only in `intrinsics.cuh`. Some of each file's batches do for them.
    let steps = [(90, 1), (75, 3), (80, usize::MAX)];
    let older = HashSet::<_>::from_iter(older_variants().into_iter().map(|variant| variant.signature));
    let architectures = |index: usize, batch: &[Source]| {
        let is_older = older.contains(batch[0].signature);
        steps.iter().filter(move |it| index.is_multiple_of(it.1) && (it.0 >= 80 || is_older)).map(|it| it.0)
    };
    let batches = files.values().flat_map(|sources| sources.chunks(16).enumerate());
    let jobs: Vec<_> =
        batches.flat_map(|(index, batch)| architectures(index, batch).map(move |it| (batch, it))).collect();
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
#[ignore = "needs NVRTC"]
fn vectors_are_loaded_128_bits_at_a_time() {
    let nvrtc = nvrtc();
    let is_full = |it: &&Variant| {
        it.vectorization.vector_access
            && it.vectorization.lanes * it.vectorization.dtype.size_in_bytes() == 16
    };
    let all = variants();
    let mut full: Vec<_> = all.iter().filter(is_full).collect();
    full.sort_by_key(|it| (it.signature.name, it.vectorization.lanes));
    full.dedup_by_key(|it| (it.signature.name, it.vectorization.lanes));
    assert!(full.len() >= 12);
    full.into_par_iter().for_each(|variant| {
        let ptx = nvrtc.compile(&[Source::of(variant)], 90).unwrap().ptx;
        let is_wide = |line: &str| {
            line.contains("cp.async.cg")
                || line.contains("ld.global")
                    && [".v4.f32", ".v4.u32", ".v4.b32"].iter().any(|it| line.contains(it))
        };
        assert!(ptx.lines().any(is_wide), "{variant}");
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_gpu_newer_than_nvrtc_gets_ptx_and_an_older_one_an_error() {
    let nvrtc = nvrtc();
    let source = [Source::of(&variants()[0])];
    assert!(nvrtc.compile(&source, 90).unwrap().image.starts_with(b"\x7fELF"));
    assert!(String::from_utf8_lossy(&nvrtc.compile(&source, 990).unwrap().image).contains(".entry"));
    assert!(nvrtc.compile(&source, 30).err().unwrap().to_string().contains("name an older NVRTC"));
}

/// That is sm_50 if `POLYOP_NVRTC` names CUDA 12's.
#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_compiles_in_f16_for_the_oldest_gpu_that_nvrtc_serves() {
    let nvrtc = nvrtc();
    let mut all = older_variants();
    all.sort_by_key(|variant| (variant.signature.name, variant.vectorization.dtype != DType::F16));
    all.dedup_by_key(|variant| variant.signature.name);
    all.par_iter().for_each(|variant| {
        let compiled = nvrtc.compile(&[Source::of(variant)], nvrtc.oldest_architecture());
        assert!(
            compiled.unwrap_or_else(|error| panic!("{error}")).image.starts_with(b"\x7fELF"),
            "{variant}"
        );
    });
}
