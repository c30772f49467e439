//! Conformance and the API's tests under tools that watch every access to memory.

use anyhow::{Context, Result, ensure};

use crate::{command, run};

const EXAMPLE: &str = "run --locked --package polyop-conformance --example cpu";

/// What runs under valgrind and under qemu, as cargo's subcommand and its arguments: conformance, the tests of graphs, and those of
/// GGUF files. None has a GPU's back end.
pub(crate) const ON_THE_CPU_ALONE: [(&str, &str); 2] = [
    ("run", "--package polyop-conformance --example cpu"),
    ("test", "--no-default-features --package polyop --package polyop-models --test graphs --test gguf"),
];

/// valgrind has no AVX-512, and so runs the kernels of AVX2 or NEON.
pub(crate) fn valgrind() -> Result<()> {
    command("valgrind", "--version").output().context("valgrind is needed")?;
    let runner = "target.'cfg(unix)'.runner='valgrind --quiet --error-exitcode=1 --fair-sched=yes --partial-loads-ok=no'";
    ON_THE_CPU_ALONE.into_iter().try_for_each(|(subcommand, arguments)| {
        let mut cargo = command("cargo", &format!("{subcommand} --locked {arguments}"));
        run(cargo
            .args(["--config", runner])
            .env("POLYOP_BUILD_WITHOUT_AVX512", "1")
            .env("POLYOP_TESTS_QUICK", "1"))
    })
}

pub(crate) fn miri() -> Result<()> {
    run(&mut command("cargo", "+nightly miri setup"))
        .context("Miri is needed: rustup +nightly component add miri rust-src")?;
    let miri = |arguments: &str, flags: &str| {
        let mut cargo = command("cargo", &format!("+nightly miri {arguments}"));
        // Otherwise it adds errors of its own to `exp` and the like.
        cargo.env("MIRIFLAGS", format!("-Zmiri-deterministic-floats {flags}"));
        cargo
    };
    // These start rayon's threads, which outlive the program and whose queues break Stacked Borrows.
    let with_rayon = "-Zmiri-tree-borrows -Zmiri-permissive-provenance -Zmiri-ignore-leaks";
    run(&mut miri("test --locked --no-default-features --test api", with_rayon))?;
    // Drawing the problems there would take longer than running them does.
    run(miri(EXAMPLE, "").arg("--").args(tiny_problems()?.lines()))
}

/// One on each line, for every operator.
pub(crate) fn tiny_problems() -> Result<String> {
    let output =
        command("cargo", &format!("{EXAMPLE} -- --tiny")).env("POLYOP_BUILD_WITHOUT_AVX512", "1").output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
