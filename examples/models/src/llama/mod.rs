//! Language models of the Llama family, which Qwen 2 and Qwen 3 belong to, from a GGUF file or from safetensors.
//!
//! | module | job |
//! |---|---|
//! | `network` | the layers, as a graph for each number of new tokens, and the KV cache |
//! | `matrix` | a weight in its stored format, and the operators that take it |
//! | `config` | the hyperparameters |
//! | `checkpoint` | the tensors of memory-mapped files, by name |
//! | `text` | the tokenizer, the chat template and the end tokens |
//! | `gguf_tokenizer` | a tokenizer from the vocabulary in a GGUF file |

mod checkpoint;
mod config;
mod gguf_tokenizer;
mod matrix;
mod network;
mod text;

use anyhow::{Context, Result};
use checkpoint::Checkpoint;
use config::Config;
use gguf_rs_lib::format::Metadata;
pub use network::Llama;
use polyop::{DType, Device};
pub use text::{Message, Text};

use crate::hub;

/// A model whose header has been read.
pub struct Model {
    name: String,
    /// That of a GGUF file, with its tensors.
    gguf: Option<(Metadata, Checkpoint)>,
}

impl Model {
    /// `name` is a .gguf file, a folder, or a name on the Hugging Face Hub, which may be followed by `/FILE.gguf`.
    pub fn open(name: &str) -> Result<Self> {
        let gguf =
            name.ends_with(".gguf").then(|| Checkpoint::of_gguf(&hub::single_file(name)?)).transpose()?;
        Ok(Self { name: name.into(), gguf })
    }

    /// What turns text into tokens and back.
    pub fn text(&self) -> Result<Text> {
        self.gguf
            .as_ref()
            .map_or_else(|| Text::of_folder(&self.name), |(metadata, _)| Text::of_gguf(metadata))
    }

    /// Loads the weights, and makes a cache of `cache_dtype` with room for `capacity` tokens.
    pub fn load(self, capacity: usize, cache_dtype: DType, device: Device) -> Result<Llama> {
        let (config, checkpoint) = match self.gguf {
            Some((metadata, checkpoint)) => (Config::of_gguf(&metadata), checkpoint),
            None => {
                let config = Config::of_json(&hub::json(&self.name, "config.json")?)?;
                (Ok(config), Checkpoint::of_safetensors(&self.name)?)
            }
        };
        let network = config.and_then(|config| Llama::new(config, checkpoint, capacity, cache_dtype, device));
        network.with_context(|| format!("{} can't be loaded", self.name))
    }
}
