//! The CUDA back end on the emulator: streams, graphs, and faults that it must notice. What the kernels compute is tested in
//! `tests/operators`, and all that needs NVRTC in `tests/nvrtc`.
#![cfg(all(feature = "cuda", target_os = "linux"))]

mod building;
mod older_gpus;
mod replay;
mod sabotage;
mod streams;
