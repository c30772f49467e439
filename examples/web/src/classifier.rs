//! ResNet on one device.

use polyop::{Config, Invoke, ops::Softmax};
use wasm_bindgen::prelude::*;

use crate::{
    resnet::{self, ResNet},
    weights::Weights,
};

fn thrown(error: anyhow::Error) -> JsError {
    JsError::new(&format!("{error:#}"))
}

/// A network that is made for square images of one size.
#[wasm_bindgen]
pub struct Classifier {
    network: ResNet,
    size: usize,
}

#[wasm_bindgen]
impl Classifier {
    /// From the bytes of a .safetensors file. `device` is `cpu` or `wgpu`, and `isa` caps the CPU's level.
    #[wasm_bindgen(constructor)]
    pub fn new(weights: &[u8], size: usize, device: &str, isa: &str) -> Result<Self, JsError> {
        let (weights, config) =
            (Weights::parse(weights).map_err(thrown)?, Config::new().with_max_isa(isa.parse()?));
        Ok(Self { network: ResNet::new(weights, size, device.parse()?, &config).map_err(thrown)?, size })
    }

    /// The probability of each class, for rows of RGB pixels.
    pub async fn classify(&self, pixels: &[u8]) -> Result<Vec<f32>, JsError> {
        let image = resnet::image(pixels, self.size).map_err(thrown)?;
        let logits = polyop::wgpu::download(&self.network.logits(&image).map_err(thrown)?).await?;
        Ok(Softmax::args(&logits).run()?.out.to_vec()?)
    }
}
