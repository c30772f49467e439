//! polyop's own conformance cases, and the sources of its shaders for the browser to validate.

use std::collections::BTreeSet;

use polyop::{dynamic::Schema, isa_levels, registry};
use polyop_conformance::{Case, configs};
use polyop_wgpu::seam::{Bindings, machine, source, source_with};
use wasm_bindgen::prelude::*;
use wgpu::Features;

/// One of polyop's operators.
#[wasm_bindgen]
pub struct Operator(&'static Schema);

#[wasm_bindgen]
impl Operator {
    /// Every operator.
    pub fn all() -> Vec<Self> {
        registry().schemas().into_iter().map(Self).collect()
    }

    /// The name of its family.
    #[wasm_bindgen(getter)]
    pub fn family(&self) -> String {
        self.0.family().unwrap_or_default().into()
    }

    /// Whether it has kernels of its own. Any other operator is lowered to those that have.
    #[wasm_bindgen(getter, js_name = isCore)]
    pub fn is_core(&self) -> bool {
        self.0.core() == self.0
    }

    /// Compares every implementation on `device` with the f64 reference, on the problem that `seed` draws. A mismatch is thrown.
    pub async fn verify(&self, device: &str, seed: u32) -> Result<(), JsError> {
        let device = device.parse()?;
        let case = Case::generate(registry(), self.0, device, seed.into())?;
        let configs = configs(registry(), self.0, device, isa_levels()?);
        case.verify_async(registry(), &configs, async |bytes| polyop::wgpu::download(bytes).await).await?;
        Ok(())
    }
}

/// The WGSL of every variant of every kernel, with a binding for each tensor and with one for all.
#[wasm_bindgen(js_name = shaderSources)]
pub fn shader_sources() -> Vec<String> {
    let sources = polyop_gpu::variants(&machine(&wgpu::Limits::default())).into_iter().flat_map(|variant| {
        let shared = source_with(&variant, Bindings([0; 8]), false, Features::empty());
        [source(&variant, Features::empty()), shared]
    });
    BTreeSet::from_iter(sources).into_iter().collect()
}
