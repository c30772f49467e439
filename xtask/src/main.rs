//! The project's chores. `cargo xtask` lists them.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, bail, ensure};

const USAGE: &str = "usage: cargo xtask COMMAND
  test     every test
  lint     rustfmt, clippy and rustdoc, with warnings as errors
  bench    the cost of a call, and the layers in benches/workloads.txt";

/// A command whose words have no spaces in them, to run at the root of the repository.
fn command(words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("{} can't be started", command.get_program().display()))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

fn test() -> Result<()> {
    run(&mut command("cargo test --workspace --locked"))
}

fn lint() -> Result<()> {
    run(&mut command("cargo fmt --all --check"))?;
    run(&mut command("cargo clippy --workspace --all-targets --locked -- -D warnings"))?;
    run(command("cargo doc --workspace --no-deps --locked").env("RUSTDOCFLAGS", "-D warnings"))
}

fn bench() -> Result<()> {
    run(&mut command("cargo bench --bench overhead"))?;
    run(&mut command("cargo run --release --package polyop-cli -- bench --file benches/workloads.txt"))
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test"] => test(),
        ["lint"] => lint(),
        ["bench"] => bench(),
        _ => bail!("{USAGE}"),
    }
}
