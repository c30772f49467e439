//! The CUDA back end without a GPU: NVRTC on every kernel, the emulator, and a mock of the driver. What the kernels compute
//! is tested in `tests/operators`.
#![cfg(all(feature = "cuda", target_os = "linux"))]

mod compilation;
mod driver;
mod sabotage;
mod streams;

use std::sync::LazyLock;

use polyop_cuda::seam::Nvrtc;

/// Any NVRTC, or `None` once it is said why a test is skipped.
fn nvrtc() -> Option<&'static Nvrtc> {
    static FOUND: LazyLock<polyop::Result<Nvrtc>> = LazyLock::new(|| Nvrtc::find(13));
    let skip = |error| {
        assert!(std::env::var_os("CI").is_none(), "{error}");
        // Past the harness, which keeps a passing test's output to itself.
        let line = format!("SKIPPED, since `cargo xtask test` did not provide NVRTC: {error}\n");
        _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    };
    FOUND.as_ref().map_err(skip).ok()
}
