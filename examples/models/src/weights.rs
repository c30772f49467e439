//! The tensors of a .safetensors file.

use std::{collections::HashMap, fs, path::Path};

use anyhow::{Context, Result};
use polyop::{Call, DType, Layout, Tensor, View, ops::Copy};
use safetensors::{Dtype, SafeTensors};

/// A file's floats by name, as f32 on the CPU.
pub struct Weights(HashMap<String, Tensor>);

impl Weights {
    /// Reads the whole file.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| path.display().to_string())?;
        Self::parse(&bytes).with_context(|| format!("{} is damaged", path.display()))
    }

    /// From the bytes of a file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes)?;
        let mut tensors = HashMap::new();
        for (name, entry) in file.iter() {
            let dtype = match entry.dtype() {
                Dtype::F32 => DType::F32,
                Dtype::F16 => DType::F16,
                Dtype::BF16 => DType::BF16,
                _ => continue,
            };
            let stored = View::from_bytes(entry.data(), dtype, Layout::contiguous(entry.shape())?)?;
            tensors.insert(name.into(), Copy::run(Copy::args(&stored).dtype(DType::F32))?.out);
        }
        Ok(Self(tensors))
    }

    /// Whether there is such a tensor.
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Gives a tensor away.
    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        self.0.remove(name).with_context(|| format!("the weights have no {name}"))
    }
}
