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

pub(crate) fn fuzz() -> Result<()> {
    let folder = root().join("target/fuzz");
    let tiny = tiny_problems()?;
    // With a target named, the flags leave build scripts alone.
    let build = "build --locked --package polyop-fuzz --features libfuzzer --target host-tuple --target-dir target/fuzz";
    run(command("cargo", build).env("RUSTFLAGS", COVERAGE).env("POLYOP_BUILD_WITHOUT_AVX512", "1"))?;
    let host = String::from_utf8(command("rustc", "--print host-tuple").output()?.stdout)?;

    let mut fuzzers = Vec::new();
    for target in ["notation", "values"] {
        let corpus = folder.join(target);
        fs::create_dir_all(&corpus)?;
        for (number, seed) in tiny.lines().map(str::as_bytes).chain([NPY, SAFETENSORS]).enumerate() {
            fs::write(corpus.join(number.to_string()), seed)?;
        }
        let program = folder.join(host.trim()).join("debug").join(target);
        let mut fuzzer = command(
            program,
            "-max_total_time=600 -timeout=5 -max_len=1000 -verbosity=0 -print_final_stats=1",
        );
        fuzzers.push(fuzzer.arg(corpus).current_dir(&folder).spawn()?);
    }
    let ends = fuzzers.iter_mut().map(|fuzzer| fuzzer.wait()).collect::<Result<Vec<_>, _>>()?;
    ensure!(ends.iter().all(|end| end.success()), "fix what it found, and add that to tests/fuzz/found.txt");
    Ok(())
}
