//! The project's chores. `cargo xtask` lists them.

mod dist;
mod python;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use python::Environment;

const USAGE: &str = "usage: cargo xtask COMMAND
  test           every test, in Rust and in Python
  lint           rustfmt, clippy, rustdoc, ruff and mypy, with warnings as errors
  bench          the cost of a call, and the layers in benches/workloads.txt
  bench --peers  those layers beside oneDNN, PyTorch and ONNX Runtime; rewrites docs/performance.md
  dist           the program, the wheel and a script, for a GPU's machine that has no cargo
  stubs          rewrites the Python stubs of the operators";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace").into()
}

/// `program` with arguments that have no spaces in them, to run at the root of the repository.
fn command(program: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments.split_whitespace()).current_dir(root());
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("{} can't be started", command.get_program().display()))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

fn cargo(arguments: &str) -> Result<()> {
    run(&mut command("cargo", arguments))
}

fn test() -> Result<()> {
    let mut environment = Environment::with(&["numpy", "pytest", "torch"])?;
    if cfg!(target_os = "linux") {
        environment = Environment::with(&["nvidia-cuda-nvrtc"])?;
    }
    // The tests find NVRTC in the environment.
    run(command("cargo", "test --workspace --exclude polyop-python --locked")
        .env("VIRTUAL_ENV", root().join("target/venv")))?;
    environment.install_polyop("--profile dev")?;
    run(&mut environment.python("-m pytest -q"))
}

fn lint() -> Result<()> {
    cargo("fmt --all --check")?;
    cargo("clippy --workspace --all-targets --locked -- -D warnings")?;
    run(command("cargo", "doc --workspace --no-deps --keep-going --locked")
        .env("RUSTDOCFLAGS", "-D warnings"))?;
    let environment = Environment::with(&["mypy", "ruff"])?;
    ["-m ruff check", "-m ruff format --check --exclude ops.pyi --exclude *.md", "-m mypy"]
        .into_iter()
        .try_for_each(|tool| run(&mut environment.python(tool)))
}

fn bench() -> Result<()> {
    cargo("bench --bench overhead")?;
    cargo("run --release --package polyop-cli -- bench --file benches/workloads.txt")
}

/// The library that `DNNL_LIBRARY` names, or else conda-forge's OpenMP build.
fn onednn() -> Result<PathBuf> {
    if let Some(library) = std::env::var_os("DNNL_LIBRARY") {
        return Ok(library.into());
    }
    let prefix = root().join("target/onednn");
    let library = prefix.join("lib").join(format!("libdnnl{}", std::env::consts::DLL_SUFFIX));
    if !library.exists() {
        run(command("micromamba", "create --quiet --yes --channel conda-forge onednn=3.*=omp* --prefix")
            .arg(prefix))
        .context("oneDNN 3 is needed: install micromamba, or set DNNL_LIBRARY to the library's path")?;
    }
    Ok(library)
}

fn bench_peers(options: &[&str]) -> Result<()> {
    let environment = Environment::with(&["numpy", "onnx", "onnxruntime", "torch"])?;
    environment.install_polyop("--release")?;
    run(environment.python("-m benches.peers").args(options).env("DNNL_LIBRARY", onednn()?))
}

fn stubs() -> Result<()> {
    let environment = Environment::with(&[])?;
    environment.install_polyop("--profile dev")?;
    let script = "import pathlib, polyop._signatures as it\n\
        pathlib.Path('bindings/python/polyop/ops.pyi').write_text(it.stub(), encoding='utf-8')";
    run(environment.python("-c").arg(script))
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test"] => test(),
        ["lint"] => lint(),
        ["bench"] => bench(),
        ["bench", "--peers", ref options @ ..] => bench_peers(options),
        ["dist"] => dist::dist(),
        ["stubs"] => stubs(),
        _ => bail!("{USAGE}"),
    }
}
