//! A Llama-style decoder with a paged cache, with the names that Hugging Face's Transformers gives its weights.
//!
//! It uses the cached call. A prompt and a new token take the same path: to `paged_attention`, each token is a sequence
//! that ends with it, and all share one table of blocks.

use anyhow::{Context, Result, ensure};
use polyop::{
    Call, Constant, DType, Device, InPlace, Layout, Tensor, Transfer,
    ops::{AddRmsNorm, Cat, Embedding, Linear, PagedAttention, ReshapeAndCache, RotaryEmbedding, SiluAndMul},
};

use crate::weights::Weights;

/// The tokens in a block of the cache.
const BLOCK: usize = 16;

struct Layer {
    norms: [Tensor; 2],
    /// The query's, the key's and the value's rows, and those of the gate and of the way up, are one product each.
    qkv: Constant,
    output: Constant,
    gate_up: Constant,
    down: Constant,
    keys: Tensor,
    values: Tensor,
}

/// The network, and the cache of one sequence.
pub struct Llama {
    embedding: Constant,
    layers: Vec<Layer>,
    norm: Tensor,
    /// Absent if it is the embedding.
    head: Option<Constant>,
    cos: Tensor,
    sin: Tensor,
    blocks: Tensor,
    heads: usize,
    eps: f64,
    /// The tokens in the cache.
    length: usize,
}

fn integers(values: impl Iterator<Item = usize>, device: Device) -> Result<Tensor> {
    let values = Vec::from_iter(values.map(|value| value as i64));
    let len = values.len();
    Ok(Tensor::from_vec(values, &[len])?.to(device)?)
}

impl Llama {
    /// With the contents of `config.json`, and room for `capacity` tokens.
    pub fn new(
        config: &serde_json::Value,
        mut weights: Weights,
        capacity: usize,
        device: Device,
    ) -> Result<Self> {
        let number = |name: &str| config[name].as_f64().with_context(|| format!("config.json has no {name}"));
        ensure!(config["rope_scaling"].is_null(), "config.json has a rope_scaling, which this example lacks");
        let (heads, shared) =
            (number("num_attention_heads")? as usize, number("num_key_value_heads")? as usize);
        let size = number("head_dim").or(number("hidden_size").map(|hidden| hidden / heads as f64))? as usize;
        let (theta, blocks) = (number("rope_theta")?, capacity.div_ceil(BLOCK));

        let table = |function: fn(f64) -> f64| {
            let angle = |at: usize| {
                (at / (size / 2)) as f64 * theta.powf((at % (size / 2)) as f64 * -2.0 / size as f64)
            };
            let values = (0..capacity * size / 2).map(|at| function(angle(at)) as f32);
            Tensor::from_vec(values.collect(), &[capacity, size / 2])?.to(device)
        };
        let has_head = weights.has("lm_head.weight");
        let mut joined = |prefix: &str, names: &[&str]| {
            let parts = names.iter().map(|name| weights.take(&format!("{prefix}{name}.weight")));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            anyhow::Ok(
                Cat::run(Cat::args(&Vec::from_iter(parts.iter().map(Tensor::view))[..]))?.out.to(device)?,
            )
        };
        let mut layers = Vec::new();
        for index in 0..number("num_hidden_layers")? as usize {
            let cache =
                || polyop::zeros(device, DType::F32, Layout::contiguous(&[blocks, BLOCK, shared, size])?);
            let mut own = |names: &[&str]| joined(&format!("model.layers.{index}."), names);
            layers.push(Layer {
                norms: [own(&["input_layernorm"])?, own(&["post_attention_layernorm"])?],
                qkv: own(&["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"])?.into_constant(),
                output: own(&["self_attn.o_proj"])?.into_constant(),
                gate_up: own(&["mlp.gate_proj", "mlp.up_proj"])?.into_constant(),
                down: own(&["mlp.down_proj"])?.into_constant(),
                keys: cache()?,
                values: cache()?,
            });
        }
        Ok(Self {
            embedding: joined("model.", &["embed_tokens"])?.into_constant(),
            layers,
            norm: joined("model.", &["norm"])?,
            head: has_head.then(|| joined("", &["lm_head"])).transpose()?.map(Tensor::into_constant),
            cos: table(f64::cos)?,
            sin: table(f64::sin)?,
            blocks: integers(0..blocks, device)?,
            heads,
            eps: number("rms_norm_eps")?,
            length: 0,
        })
    }

    /// Appends at least one token to the sequence, and gives the logits of the next.
    pub fn next(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let (device, count, heads, eps) = (self.norm.device(), tokens.len(), self.heads, self.eps);
        let places = self.length..self.length + count;
        // The blocks are in order, so a token's slot is its position.
        let (positions, lengths) =
            (integers(places.clone(), device)?, integers(places.map(|at| at + 1), device)?);
        let tables = self.blocks.view().broadcast_to(&[count, self.blocks.len()])?;
        let tokens = integers(tokens.iter().map(|&token| token as usize), device)?;

        // `x` is what the last step adds to the stream, and then the stream normalized.
        let mut x = Embedding::run(Embedding::args(&self.embedding, &tokens))?.out;
        let mut stream = polyop::zeros(device, DType::F32, *x.layout())?;
        let mut normalize = |x: &mut Tensor, weight: &Tensor| {
            AddRmsNorm::call(AddRmsNorm::args(InPlace(x), InPlace(&mut stream), weight, eps))
        };
        for layer in &mut self.layers {
            let (shared, size) = (layer.keys.shape()[2], layer.keys.shape()[3]);
            normalize(&mut x, &layer.norms[0])?;
            let mut qkv =
                Linear::run(Linear::args(&x, &layer.qkv))?.out.reshape(&[count, heads + 2 * shared, size])?;
            let (mut turned, value) = qkv.view_mut().split(1, heads + shared)?;
            RotaryEmbedding::call(RotaryEmbedding::args(
                InPlace(&mut turned),
                &positions,
                &self.cos,
                &self.sin,
            ))?;
            let (query, key) = turned.split(1, heads)?;
            ReshapeAndCache::call(ReshapeAndCache::args(
                &key,
                &value,
                &mut layer.keys,
                &mut layer.values,
                &positions,
            ))?;
            let seen = PagedAttention::run(PagedAttention::args(
                &query,
                &layer.keys,
                &layer.values,
                &tables,
                &lengths,
            ))?;
            Linear::call(
                Linear::args(&seen.out.reshape(&[count, heads * size])?, &layer.output).out(&mut x),
            )?;

            normalize(&mut x, &layer.norms[1])?;
            let wide = Linear::run(Linear::args(&x, &layer.gate_up))?.out;
            Linear::call(
                Linear::args(&SiluAndMul::run(SiluAndMul::args(&wide))?.out, &layer.down).out(&mut x),
            )?;
        }
        normalize(&mut x, &self.norm)?;
        self.length += count;
        let head = self.head.as_ref().unwrap_or(&self.embedding);
        let logits = Linear::run(Linear::args(&x.select(0, count - 1)?, head))?.out;
        Ok(logits.to(Device::Cpu)?.as_slice()?.to_vec())
    }
}
