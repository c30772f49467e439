//! The NEON kernels under qemu.

use anyhow::{Context, Result};

use crate::{command, cross, run};

pub(crate) fn test() -> Result<()> {
    for tool in ["aarch64-linux-gnu-gcc", "qemu-aarch64"] {
        command(tool, "--version").output().with_context(|| {
            format!("{tool} is needed: Debian has it in gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user")
        })?;
    }
    run(cross::cargo("run", cross::ARM_LINUX, "--package polyop-conformance --example cpu")?.envs([
        ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc"),
        ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64 -L /usr/aarch64-linux-gnu"),
    ]))
}
