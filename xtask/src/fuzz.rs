//! libFuzzer on the targets of `tests/fuzz`. It needs a C++ compiler, and keeps its corpus and its finds in `target/fuzz`.

use std::fs;

use anyhow::{Result, ensure};

use crate::{command, root, run, soundness::tiny_problems};

const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares -Coverflow-checks=on -Copt-level=1";

const NPY: &[u8] =
    b"\x93NUMPY\x01\x00\x3a\x00{'descr': '<f2', 'fortran_order': False, 'shape': (2, 1)}\n0123";
const SAFETENSORS: &[u8] =
    b"\x36\0\0\0\0\0\0\0{\"x\":{\"dtype\":\"F16\",\"shape\":[2],\"data_offsets\":[0,4]}}0123";

/// Chains that the passes of a graph fuse.
const GRAPHS: [&str; 3] = [
    "conv input=f32:1x4x6x6 weight=f32:4x4x1x1:constant;\
     native_batch_norm input=f32:1x4x6x6 running_mean=f32:4:constant running_var=f32:4:constant training=false momentum=0 eps=1;\
     add self=f32:1x4x6x6 other=f32:1x4x6x6;relu self=f32:1x4x6x6;max_pool2d self=f32:1x4x6x6 kernel_size=2",
    "linear input=f32:3x8 weight=f32:8x8:constant;gelu self=f32:3x8;add self=f32:3x8 other=f32:3x8;\
     rms_norm input=f32:3x8 normalized_shape=8;cat tensors=f32:3x8+f32:3x8 dim=1",
    "sigmoid self=f32:1x4x1x1;mul self=f32:1x4x5x5 other=f32:1x4x1x1;conv input=f32:1x4x5x5 weight=f32:2x4x1x1:constant",
];

pub(crate) fn fuzz() -> Result<()> {
    let folder = root().join("target/fuzz");
    let tiny = tiny_problems()?;
    // With a target named, the flags leave build scripts alone.
    let build = "build --locked --package polyop-fuzz --features libfuzzer --target host-tuple --target-dir target/fuzz";
    run(command("cargo", build).env("RUSTFLAGS", COVERAGE).env("POLYOP_BUILD_WITHOUT_AVX512", "1"))?;
    let host = String::from_utf8(command("rustc", "--print host-tuple").output()?.stdout)?;

    let mut fuzzers = Vec::new();
    for target in ["notation", "values", "graph", "gguf"] {
        let corpus = folder.join(target);
        fs::create_dir_all(&corpus)?;
        let lines = tiny.lines().map(str::as_bytes);
        let seeds = match target {
            "graph" => Vec::from_iter(lines.chain(GRAPHS.map(str::as_bytes))),
            // It writes its own.
            "gguf" => Vec::new(),
            _ => Vec::from_iter(lines.chain([NPY, SAFETENSORS])),
        };
        for (number, seed) in seeds.into_iter().enumerate() {
            fs::write(corpus.join(number.to_string()), seed)?;
        }
        let program = folder.join(host.trim()).join("debug").join(target);
        let mut fuzzer = command(
            program,
            "-max_total_time=600 -timeout=5 -max_len=3000 -verbosity=0 -print_final_stats=1",
        );
        fuzzers.push(fuzzer.arg(corpus).current_dir(&folder).spawn()?);
    }
    let ends = fuzzers.iter_mut().map(|fuzzer| fuzzer.wait()).collect::<Result<Vec<_>, _>>()?;
    ensure!(ends.iter().all(|end| end.success()), "fix what it found, and add that to tests/fuzz/found.txt");
    Ok(())
}
