//! All that needs NVIDIA's tools: every variant of every kernel through NVRTC, the hot ones' machine code, the emulator's layouts
//! against CuTe's, and the driver's calls on a mock.
//!
//! These tests are ignored unless they are asked for. `cargo xtask test --all` installs the tools and runs them.
#![cfg(all(feature = "cuda", target_os = "linux"))]

mod compilation;
mod cute;
mod driver;
mod sass;
#[path = "../support/mod.rs"]
mod support;

use std::{path::Path, sync::LazyLock};

use polyop_cuda::seam::{self, Nvrtc};
use polyop_emulator::Model;
use polyop_gpu::Variant;

fn nvrtc() -> &'static Nvrtc {
    static FOUND: LazyLock<Nvrtc> = LazyLock::new(|| Nvrtc::find(13).unwrap().without_cache());
    &FOUND
}

fn variants() -> Vec<Variant> {
    seam::variants(&Model::new(1).machine)
}

/// Those that a GPU without Ampere's instructions has.
fn older_variants() -> Vec<Variant> {
    seam::variants(&seam::machine(75, 1, 64 << 10))
}

/// The folder in which pip puts NVIDIA's `bin`, `include` and `lib`.
fn toolkit() -> &'static Path {
    nvrtc().path().ancestors().nth(2).unwrap()
}
