//! Builds for other systems. They use conda-forge's Rust, which comes with their libraries whether or not there is rustup. It is the
//! oldest version that polyop supports, so they check that too.

use std::{env, process::Command};

use anyhow::Result;

use crate::{command, conda};

pub(crate) const ARM_LINUX: &str = "aarch64-unknown-linux-gnu";
pub(crate) const WASM: &str = "wasm32-unknown-unknown";
pub(crate) const TARGETS: [&str; 4] = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", ARM_LINUX, WASM];

/// `cargo SUBCOMMAND` for `targets`, which builds in `target/cross`.
pub(crate) fn cargo(subcommand: &str, targets: &[&str], arguments: &str) -> Result<Command> {
    let version = env!("CARGO_PKG_RUST_VERSION");
    let libraries = TARGETS.map(|target| format!("rust-std-{target}={version}")).join(" ");
    let programs = conda::prefix("cross/rust", &format!("rust={version} {libraries}"))?.join("bin");
    let arguments = format!(
        "{subcommand} --locked --target {} --target-dir target/cross {arguments}",
        targets.join(" --target ")
    );
    let mut cargo = command(programs.join("cargo"), &arguments);
    let others = env::var_os("PATH").unwrap_or_default();
    cargo.env("PATH", env::join_paths([programs].into_iter().chain(env::split_paths(&others)))?);
    Ok(cargo)
}
