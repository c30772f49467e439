//! All that is checked without running polyop.

use std::io;

use anyhow::Result;

use crate::{cargo, command, conda, cross, python::Environment, root, run, test::EVERYTHING};

const RUFF_FORMAT: &str = "-m ruff format --exclude ops.pyi --exclude *.md";

pub(crate) fn lint() -> Result<()> {
    cargo("fmt --all --check")?;
    clang_format("--dry-run --Werror")?;
    licences()?;
    run(&mut command(conda::program("actionlint", "1.7")?, ""))?;
    cargo(&format!("clippy {EVERYTHING} --all-targets -- -D warnings"))?;
    // CUDA alone is checked as candle has it, linked to its libraries. The build for wasm32 below is the one with wgpu alone.
    for selection in
        ["", "--package polyop --package polyop-cuda --features polyop/cuda,cudarc/dynamic-linking"]
    {
        cargo(&format!("clippy --locked --no-default-features {selection} -- -D warnings"))?;
    }
    run(&mut cross::cargo(
        "clippy",
        &cross::TARGETS,
        "--package polyop --package polyop-web -- -D warnings",
    )?)?;
    rustdoc()?;
    let environment = Environment::with(&["mypy", "ruff"])?;
    ["-m ruff check", &format!("{RUFF_FORMAT} --check"), "-m mypy", "xtask/api.py rust candle python c"]
        .into_iter()
        .try_for_each(|tool| run(&mut environment.python(tool)))
}

pub(crate) fn rustdoc() -> Result<()> {
    run(command("cargo", &format!("doc {EVERYTHING} --no-deps --keep-going"))
        .env("RUSTDOCFLAGS", "-D warnings"))
}

/// Checks the dependencies' licences against `deny.toml`.
fn licences() -> Result<()> {
    // The check runs offline, and it reads the crates of every platform, not only those that have been built.
    cargo("fetch --locked")?;
    run(&mut command(conda::program("cargo-deny", "0.19")?, "--workspace --frozen check licenses"))
}

/// Runs clang-format on the CUDA kernels and on the emulator's C++.
fn clang_format(options: &str) -> Result<()> {
    let kernels = root().join("backends/cuda/src/kernels").read_dir()?.map(|family| Ok(family?.path()));
    let mut formatter = command(conda::program("clang-format", "22")?, options);
    for folder in kernels.chain([Ok::<_, io::Error>(root().join("backends/cuda/emulator/src"))]) {
        for file in folder?.read_dir()? {
            formatter.args(
                Some(file?.path()).filter(|path| path.extension().is_some_and(|extension| extension != "rs")),
            );
        }
    }
    run(&mut formatter)
}

/// Rewrites the Rust, C++ and Python sources as the lint wants them.
pub(crate) fn format() -> Result<()> {
    cargo("fmt --all")?;
    clang_format("-i")?;
    run(&mut Environment::with(&["ruff"])?.python(RUFF_FORMAT))
}
