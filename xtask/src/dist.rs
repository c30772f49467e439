//! `cargo xtask dist`: all that a machine without cargo needs to check and time polyop on its GPU.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};

use crate::{command, copy_files, python::Environment, root, run};

/// For the program and the wheel together.
const MOST_BYTES: u64 = 40_000_000;

/// Gives the file's size.
fn copy_into(folder: &Path, file: &Path) -> Result<u64> {
    fs::create_dir_all(folder)?;
    fs::copy(file, folder.join(file.file_name().context("a file has a name")?))
        .with_context(|| file.display().to_string())
}

pub(crate) fn dist() -> Result<()> {
    let (root, dist) = (root(), root().join("dist"));
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    run(&mut command("cargo", "build --release --locked --package polyop-cli"))?;
    let program = root.join("target/release/polyop").with_extension(std::env::consts::EXE_EXTENSION);
    let bytes =
        copy_into(&dist, &program)? + copy_into(&dist, &Environment::with(&[])?.build_wheel("--release")?)?;
    ensure!(
        bytes < MOST_BYTES,
        "the program and the wheel take {bytes} bytes, but must stay under {MOST_BYTES}"
    );

    for file in ["xtask/on_gpu.sh", "benches/workloads.txt", "benches/gpu.txt"] {
        copy_into(&dist, &root.join(file))?;
    }
    for folder in ["bindings/python/tests", "benches/peers"] {
        copy_files(&root.join(folder), &dist.join(folder))?;
    }
    println!(
        "dist/ has the program and the wheel ({:.1} MB). On the GPU's machine: dist/on_gpu.sh results",
        bytes as f64 / 1e6
    );
    Ok(())
}
