//! A weight matrix in the format that its file has, and the operators that take that format.

use anyhow::Result;
use polyop::{
    Constant, DType, Device, Graph, Invoke, Placeholder, QuantFormat, Tensor, Transfer,
    ops::{Add, Copy, Dequantize, GroupedLinear, Linear, QuantizedLinear},
};

use super::checkpoint::Stored;

/// Elements of `stored`, as f32 on `device`.
pub(super) fn widened(stored: &Stored, elements: &Tensor, device: Device) -> Result<Tensor> {
    let values = match stored.format() {
        Some(format) => Dequantize::args(elements, format).run()?.out,
        None => Copy::args(elements).dtype(DType::F32).run()?.out,
    };
    Ok(values.to(device)?)
}

/// A norm's weight or a bias.
pub(super) fn vector(stored: &Stored, device: Device) -> Result<Constant> {
    let values = widened(stored, &stored.tensor()?, device)?;
    stored.release().map(|()| values.into_constant())
}

pub(super) struct Matrix {
    weight: Constant,
    format: Option<QuantFormat>,
    pub bias: Option<Constant>,
}

impl Matrix {
    /// On the CPU, floats stay in the memory map. Whatever is copied or packed gives its pages back at once, so the model is never in
    /// memory twice.
    pub(super) fn new(stored: &Stored, device: Device) -> Result<Self> {
        let (mapped, format) = (stored.tensor()?, stored.format());
        let is_copied = device != Device::Cpu || !mapped.is_aligned();
        let weight = if is_copied { mapped.to(device)? } else { mapped }.into_constant();
        if let (Some(format), Device::Cpu) = (format, device) {
            // The first product packs it.
            QuantizedLinear::args(&Tensor::zeros(DType::F32, &stored.shape[1..])?, &weight, format).run()?;
        }
        if is_copied || format.is_some() {
            stored.release()?;
        }
        Ok(Self { weight, format, bias: None })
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
}
