//! A weight matrix in the format that its file has, and the operators that take that format.

use anyhow::Result;
use polyop::{
    Constant, DType, Device, Graph, Invoke, Placeholder, QuantFormat, Tensor, Transfer,
    ops::{Add, Copy, Dequantize, Embedding, GroupedLinear, Linear, QuantizedEmbedding, QuantizedLinear},
};

use super::checkpoint::Stored;

/// A norm's weight or a bias, as f32.
pub(super) fn vector(stored: &Stored, device: Device) -> Result<Constant> {
    let values = match stored.format() {
        Some(format) => Dequantize::args(&stored.tensor()?, format).run()?.out,
        None => Copy::args(&stored.tensor()?).dtype(DType::F32).run()?.out,
    };
    Ok(values.to(device)?.into_constant())
}

#[derive(Clone)]
pub(super) struct Matrix {
    weight: Constant,
    format: Option<QuantFormat>,
    pub bias: Option<Constant>,
}

impl Matrix {
    /// On the CPU, it stays in the memory map.
    pub(super) fn new(stored: &Stored, device: Device) -> Result<Self> {
        let mut weight = stored.tensor()?;
        if device != Device::Cpu || !weight.is_aligned() {
            weight = weight.to(device)?;
            stored.release()?;
        }
        Ok(Self { weight: weight.into_constant(), format: stored.format(), bias: None })
    }

    /// Has a block format packed now, by a first product. Its pages in the map can then go, so the model is never in memory twice.
    pub(super) fn pack(&self, stored: &Stored) -> Result<()> {
        if let (Some(format), Device::Cpu) = (self.format, self.weight.device()) {
            QuantizedLinear::args(&Tensor::zeros(DType::F32, &stored.shape[1..])?, &self.weight, format)
                .run()?;
            stored.release()?;
        }
        Ok(())
    }

    /// Records `x·weightᵀ + bias`.
    pub(super) fn linear(&self, graph: &Graph, x: Placeholder) -> Result<Placeholder> {
        let (weight, bias) = (&self.weight, self.bias.as_ref());
        if let Some(format) = self.format {
            return Ok(graph.add(QuantizedLinear::args(x, weight, format).bias(bias))?.out);
        }
        if weight.dtype() != DType::F32 || weight.device() != Device::Cpu {
            return Ok(graph.add(Linear::args(x, weight).bias(bias))?.out);
        }
        // `linear` would keep a packed copy of f32 weights. As the only expert, they are read in the map.
        let experts = Tensor::zeros(DType::I64, &x.shape()[..1])?.into_constant();
        let product = graph.add(GroupedLinear::args(x, &weight.view().unsqueeze(0)?, &experts))?.out;
        Ok(bias.map_or(Ok(product), |bias| graph.add(Add::args(product, bias)).map(|sum| sum.out))?)
    }

    /// Records the lookup of a row for each of `tokens`, as f32.
    pub(super) fn rows(&self, graph: &Graph, tokens: Placeholder) -> Result<Placeholder> {
        Ok(match self.format {
            Some(format) => graph.add(QuantizedEmbedding::args(&self.weight, format, tokens))?.out,
            None => {
                graph
                    .add(Copy::args(graph.add(Embedding::args(&self.weight, tokens))?.out).dtype(DType::F32))?
                    .out
            }
        })
    }
}
