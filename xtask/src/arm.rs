//! The NEON kernels under qemu.

use anyhow::{Context, Result};

use crate::{command, cross, run, soundness::ON_THE_CPU_ALONE};

pub(crate) fn test() -> Result<()> {
    for tool in ["aarch64-linux-gnu-gcc", "qemu-aarch64"] {
        command(tool, "--version").output().with_context(|| {
            format!("{tool} is needed: Debian has it in gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user")
        })?;
    }
    ON_THE_CPU_ALONE.into_iter().try_for_each(|(subcommand, arguments)| {
        run(cross::cargo(subcommand, &[cross::ARM_LINUX], arguments)?.envs([
            ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc"),
            ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64 -L /usr/aarch64-linux-gnu"),
            ("POLYOP_TESTS_QUICK", "1"),
        ]))
    })
}
