//! The WebAssembly behind the page in `page/`. Its worker calls what is exported here.

#![cfg(target_arch = "wasm32")]

mod classifier;
mod conformance;
#[path = "../../models/src/resnet.rs"]
mod resnet;
#[path = "../../models/src/weights.rs"]
#[expect(dead_code, reason = "a page reads no files")]
mod weights;

use polyop::DeviceType;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(start)]
fn start() {
    console_error_panic_hook::set_once();
}

/// Opens the visitor's GPU, and describes it.
#[wasm_bindgen(js_name = openGpu)]
pub async fn open_gpu() -> Result<String, JsError> {
    polyop::wgpu::open().await?;
    Ok(polyop::registry().devices(DeviceType::Wgpu)?.remove(0).description)
}
