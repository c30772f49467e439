//! The page of `examples/web`.

use anyhow::Result;

use crate::{cargo, copy_files, cross, python::Environment, root, run};

/// Builds the page in `target/web`, which any static server can serve.
pub(crate) fn build() -> Result<()> {
    run(&mut cross::cargo("build", &[cross::WASM], "--profile web --package polyop-web")?)?;
    let module = format!("target/cross/{}/web/polyop_web.wasm", cross::WASM);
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
    run(&mut environment.python("-m pytest -q -s --tb=short --durations=4 examples/web/tests"))
}
