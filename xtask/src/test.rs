//! The tests: those in Rust, and with `--all` those that need Python, a C compiler, NVRTC or Chromium too.

use anyhow::{Result, ensure};

use crate::{
    command,
    lavapipe::{self, Settings},
    python::Environment,
    root, run, web,
};

/// Every crate. All builds of one command use one selection, since cargo compiles a crate again for each set of features.
pub(crate) const EVERYTHING: &str = "--workspace --locked --features polyop/ndarray";

/// The library with its three back ends, and the command line. The tests of `polyop-ops` and `polyop-extension` are left to
/// `--all`: they reach no back end, and nearly all of their time goes to the compiler.
const LIBRARY: &str = "--workspace --locked --features polyop/ndarray --exclude polyop-candle --exclude polyop-web \
    --exclude polyop-python --exclude polyop-c --exclude polyop-models \
    --exclude polyop-ops --exclude polyop-extension --exclude xtask";

/// Otherwise PyTorch's idle threads spin, wgpu takes backtraces, and glibc gives back memory that the next case needs.
const THRIFT: [(&str, &str); 4] = [
    ("OMP_WAIT_POLICY", "passive"),
    ("RUST_LIB_BACKTRACE", "0"),
    ("MALLOC_TOP_PAD_", "16777216"),
    ("MALLOC_MMAP_THRESHOLD_", "33554432"),
];

/// The compiler, the two disassemblers, and the headers of CuTe with those that they include.
const NVIDIA_TOOLS: &[&str] = &[
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-cuobjdump",
    "nvidia-cuda-nvdisasm",
    "nvidia-cutlass",
    "nvidia-cuda-cccl",
    "nvidia-cuda-crt",
    "nvidia-cuda-runtime",
];

/// Builds the tests of `selection`, and adds to `settings` what they need in order to find a wgpu adapter.
fn build(selection: &str, mut settings: Settings) -> Result<Settings> {
    #[cfg(target_arch = "x86_64")]
    if !is_x86_feature_detected!("avx512f") {
        settings.push(("POLYOP_BUILD_WITHOUT_AVX512", "1".into()));
    }
    run(command("cargo", &format!("build {selection} --lib --bins --tests")).envs(settings.clone()))?;
    settings.extend(lavapipe::provide(&root().join("target/debug/polyop"))?);
    settings.extend(THRIFT.map(|(name, value)| (name, value.into())));
    Ok(settings)
}

/// Builds every test, and installs the Python package beside PyTorch and NVIDIA's tools.
pub(crate) fn build_everything() -> Result<(Environment, Settings)> {
    let nvidia = if cfg!(target_os = "linux") { NVIDIA_TOOLS } else { &[] };
    let environment =
        Environment::with(&[&["gguf", "numpy", "pytest", "torch", "transformers"], nvidia].concat())?;
    let settings = build(EVERYTHING, environment.settings())?;
    environment.install_built_polyop()?;
    Ok((environment, settings))
}

pub(crate) fn library() -> Result<()> {
    // lavapipe compiles on one thread, and optimizing a shader takes longer than running it on a few small cases.
    let quick = vec![("POLYOP_TESTS_QUICK", "1".into()), ("GALLIVM_PERF", "nopt".into())];
    run(command("cargo", &format!("test {LIBRARY}")).envs(build(LIBRARY, quick)?))
}

pub(crate) fn all() -> Result<()> {
    let (environment, settings) = build_everything()?;
    run(&mut environment.python("xtask/api.py cli"))?;
    let cargo_test =
        |options| run(command("cargo", &format!("test {EVERYTHING} {options}")).envs(settings.clone()));
    let mut pytest = environment.python("-m pytest -q");
    // Several tests start a Python, and each would compile PyTorch again.
    pytest.env_remove("PYTHONDONTWRITEBYTECODE").envs(settings.clone());
    // Neither side keeps two cores busy, so they run together, and pytest's report comes last.
    let (rust, (python, browser)) = std::thread::scope(|scope| {
        let others = scope.spawn(|| (pytest.output(), web::test()));
        let slow = "--test operators --test kernels --test nvrtc -- --ignored";
        (cargo_test("").and_then(|()| cargo_test(slow)), others.join().expect("waiting does not panic"))
    });
    let python = python?;
    println!("{}{}", String::from_utf8_lossy(&python.stdout), String::from_utf8_lossy(&python.stderr));
    ensure!(python.status.success(), "pytest failed");
    rust.and(browser)
}

/// The twins of `polyop-candle`. [`all`] has them among the workspace's tests.
pub(crate) fn candle() -> Result<()> {
    run(&mut command("cargo", "test --locked --package polyop-candle"))
}

/// Prints the table of the hot CUDA kernels' machine code, and fails if one is beyond its limits.
pub(crate) fn sass() -> Result<()> {
    let settings = build(LIBRARY, Environment::with(NVIDIA_TOOLS)?.settings())?;
    run(command("cargo", &format!("test {LIBRARY} --test nvrtc -- --ignored --nocapture sass::"))
        .envs(settings))
}

/// The ignored tests of one module of `tests/long`.
pub(crate) fn long(module: &str) -> Result<()> {
    let options = format!("test {LIBRARY} --test long -- --ignored --test-threads 1 --nocapture {module}::");
    run(command("cargo", &options).envs(build(LIBRARY, Settings::new())?))
}

/// Stock models under `torch.compile`, on a release build, since they are too slow for a debug one.
pub(crate) fn models() -> Result<()> {
    let environment = Environment::with(&["timm", "torch", "torchvision", "transformers"])?;
    environment.install_polyop("--release")?;
    run(&mut environment.python("-m benches.peers.zoo"))
}
