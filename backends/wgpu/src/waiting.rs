//! All that waits for a device is written as a future. Natively it may also be blocked on, which a browser forbids.

use polyop_handle::{Error, Result};

/// Whether the device is reached through a browser's WebGPU.
pub(crate) const IN_BROWSER: bool = cfg!(target_arch = "wasm32");

/// Runs `future` to its end. `instead` is the function of `polyop::wgpu` that a page has to await for it.
pub(crate) fn block_on<T>(instead: &str, future: impl Future<Output = Result<T>>) -> Result<T> {
    if IN_BROWSER {
        let complaint = format_args!("can't be waited for in a browser: await `polyop::wgpu::{instead}`");
        return Err(Error::unsupported("the GPU", complaint));
    }
    pollster::block_on(future)
}
