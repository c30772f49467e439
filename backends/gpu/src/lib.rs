//! What the CUDA and wgpu back ends share: the declaration of each kernel, and the plans that launch them.
//!
//! A kernel is declared once, with [`kernel!`]. Each back end generates the kernel's argument struct from that declaration, in
//! its own language, and has the kernel's body in `kernels/FAMILY/NAME.cu` or `.wgsl`. A plan chooses a [`Variant`] of a kernel,
//! a [`LaunchConfig`] and the kernel's parameters.
//!
//! The shared plans are implementation 0 of their operators. Where another plan is faster on one back end, that back end
//! declares its own kernel with the same macros, and registers the plan under a higher index.

mod backend;
mod families;
mod fork;
pub mod kernel;
mod launch;
mod machine;
pub mod patterns;
mod pieces;

pub use backend::{Call, Gpu, LaunchConfig, Work};
pub use families::{copy::copy, register, variants};
pub use fork::ForkGuard;
pub use kernel::{Kernel, Variant, Vectorization};
pub use launch::Launch;
pub use machine::Machine;
