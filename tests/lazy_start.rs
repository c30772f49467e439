//! A program that uses only the CPU starts no GPU driver. It is alone in its process, so that no other test does.
#![cfg(target_os = "linux")]

use polyop::{Call, DType, Tensor, ops::MaxPool1d};

#[test]
fn cpu_calls_load_no_driver() -> polyop::Result<()> {
    MaxPool1d::run(MaxPool1d::args(&Tensor::zeros(DType::F32, &[1, 8])?, 2))?;
    polyop::clear_cache();
    let loaded = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(
        loaded.contains("libc") && !loaded.contains("libvulkan") && !loaded.contains("libcuda"),
        "{loaded}"
    );
    Ok(())
}
