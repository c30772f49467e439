//! The benchmarks, and their peers.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{cargo, conda, python::Environment, run};

pub(crate) fn alone() -> Result<()> {
    cargo("bench --bench overhead --bench cores")?;
    ["workloads", "between", "others"].into_iter().try_for_each(|file| {
        cargo(&format!("run --release --package polyop-cli -- bench --file benches/{file}.txt"))
    })
}

/// The library that `DNNL_LIBRARY` names, or else conda-forge's OpenMP build.
fn onednn() -> Result<PathBuf> {
    if let Some(library) = std::env::var_os("DNNL_LIBRARY") {
        return Ok(library.into());
    }
    let prefix = conda::prefix("onednn", "onednn=3.*=omp*")
        .context("oneDNN 3 is needed, or its path in DNNL_LIBRARY")?;
    Ok(prefix.join("lib").join(format!("libdnnl{}", std::env::consts::DLL_SUFFIX)))
}

pub(crate) fn peers(options: &[&str]) -> Result<()> {
    let environment = Environment::with(&["numpy", "onnx", "onnxruntime", "timm", "torch"])?;
    environment.install_polyop("--release")?;
    run(environment.python("-m benches.peers").args(options).env("DNNL_LIBRARY", onednn()?))
}

pub(crate) fn compiled(options: &[&str]) -> Result<()> {
    let environment =
        Environment::with(&["onnx", "onnxruntime", "onnxscript", "timm", "torch", "transformers"])?;
    // Its only dependency besides NumPy sends usage statistics.
    run(&mut environment.install("--no-deps openvino"))?;
    environment.install_polyop("--release")?;
    run(environment.python("-m benches.peers.compiled").args(options))
}

pub(crate) fn models() -> Result<()> {
    let environment = Environment::with(&["onnx", "onnxruntime", "timm", "torch", "transformers"])?;
    environment.install_polyop("--release")?;
    cargo("build --release --locked --package polyop-models")?;
    run(&mut environment.python("-m benches.peers.models"))
}

pub(crate) fn integers() -> Result<()> {
    let environment = Environment::with(&["numpy", "onnx", "onnxruntime", "timm", "torch"])?;
    environment.install_polyop("--release")?;
    run(&mut environment.python("-m benches.peers.integers"))
}

pub(crate) fn cliffs(options: &[&str]) -> Result<()> {
    let environment = Environment::with(&["numpy", "torch"])?;
    environment.install_polyop("--release")?;
    run(environment.python("-m benches.peers.cliffs").args(options))
}
