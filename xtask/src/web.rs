//! The page of `examples/web`.

use anyhow::Result;

use crate::{cargo, copy_files, cross, python::Environment, root, run};

/// Builds the page in `target/web`, which any static server can serve.
pub(crate) fn build() -> Result<()> {
    // wasm-bindgen reads a section that stripping would remove.
    let mut build = cross::cargo("build", cross::WASM, "--release --package polyop-web")?;
    run(build.env("CARGO_PROFILE_RELEASE_STRIP", "debuginfo"))?;
    let module = format!("target/cross/{}/release/polyop_web.wasm", cross::WASM);
    cargo(&format!(
        "run --locked --package xtask --features wasm-bindgen-cli-support --bin bind -- {module} target/web"
    ))?;
    copy_files(&root().join("examples/web/page"), &root().join("target/web"))
}

pub(crate) fn test() -> Result<()> {
    build()?;
    let environment = Environment::with(&["huggingface-hub", "playwright", "pytest"])?;
    // Only a photo is wanted from it.
    run(&mut environment.install("--no-deps scikit-image"))?;
    run(&mut environment.python("-m pytest -q -s --tb=short examples/web/tests"))
}
