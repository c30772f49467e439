//! A BERT encoder that gives sentence embeddings, with the names that Hugging Face's Transformers gives its weights.
//!
//! It is recorded as a graph for one size of batch. Make joins the query, key and value projections, and fuses each GELU and each
//! residual into the linear layer before it.

use anyhow::{Context, Result, ensure};
use polyop::{
    Constant, DType, Device, Graph, GraphArgs, GraphInstance, Layout, Placeholder, Tensor, Transfer,
    ops::{
        Add, Div, Embedding, Gelu, LinalgVectorNorm, Linear, LogicalNot, MaskedFill, NativeLayerNorm,
        ScaledDotProductAttention, Sum,
    },
};

use crate::weights::Weights;

/// Swaps the tokens and the heads, which attention wants first.
const HEADS_FIRST: [usize; 4] = [0, 2, 1, 3];

/// A linear layer or a layer norm.
struct Affine {
    weight: Constant,
    bias: Constant,
}

impl Affine {
    fn load(weights: &mut Weights, name: &str, device: Device) -> Result<Self> {
        let mut part =
            |part: &str| anyhow::Ok(weights.take(&format!("{name}.{part}"))?.to(device)?.into_constant());
        Ok(Self { weight: part("weight")?, bias: part("bias")? })
    }

    fn project(&self, graph: &Graph, x: Placeholder) -> Result<Placeholder> {
        Ok(graph.add(Linear::args(x, &self.weight).bias(&self.bias))?.out)
    }

    fn add_and_normalize(
        &self,
        graph: &Graph,
        [x, residual]: [Placeholder; 2],
        eps: f64,
    ) -> Result<Placeholder> {
        let sum = graph.add(Add::args(x, residual))?.out;
        Ok(graph
            .add(NativeLayerNorm::args(sum, self.weight.len(), eps).weight(&self.weight).bias(&self.bias))?
            .out)
    }
}

struct Layer {
    query_key_value: [Affine; 3],
    attention_output: Affine,
    attention_norm: Affine,
    intermediate: Affine,
    output: Affine,
    output_norm: Affine,
}

/// The encoder's weights, on a device.
pub struct Bert {
    words: Constant,
    positions: Constant,
    token_types: Constant,
    norm: Affine,
    layers: Vec<Layer>,
    heads: usize,
    eps: f64,
}

impl Bert {
    /// From the contents of `config.json` and `model.safetensors`.
    pub fn new(config: &serde_json::Value, mut weights: Weights, device: Device) -> Result<Self> {
        let number = |name: &str| config[name].as_f64().with_context(|| format!("config.json has no {name}"));
        ensure!(
            config["model_type"] == "bert" && config["hidden_act"] == "gelu",
            "config.json is not that of a BERT with GELU"
        );
        let mut table = |name: &str| {
            anyhow::Ok(
                weights.take(&format!("embeddings.{name}_embeddings.weight"))?.to(device)?.into_constant(),
            )
        };
        let (words, positions, token_types) = (table("word")?, table("position")?, table("token_type")?);
        let norm = Affine::load(&mut weights, "embeddings.LayerNorm", device)?;
        let layer = |index| {
            let mut own =
                |name: &str| Affine::load(&mut weights, &format!("encoder.layer.{index}.{name}"), device);
            Ok(Layer {
                query_key_value: [
                    own("attention.self.query")?,
                    own("attention.self.key")?,
                    own("attention.self.value")?,
                ],
                attention_output: own("attention.output.dense")?,
                attention_norm: own("attention.output.LayerNorm")?,
                intermediate: own("intermediate.dense")?,
                output: own("output.dense")?,
                output_norm: own("output.LayerNorm")?,
            })
        };
        Ok(Self {
            words,
            positions,
            token_types,
            norm,
            layers: (0..number("num_hidden_layers")? as usize).map(layer).collect::<Result<_>>()?,
            heads: number("num_attention_heads")? as usize,
            eps: number("layer_norm_eps")?,
        })
    }

    /// The longest sentence that it takes.
    pub fn max_tokens(&self) -> usize {
        self.positions.shape()[0]
    }

    /// The embeddings of a padded batch, each of length 1. `tokens` are i64, and `mask` is true where there is no padding.
    pub fn embed(&self, tokens: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let encoder = self.record(tokens.shape()[0], tokens.shape()[1])?;
        Ok(encoder.run(GraphArgs::new(&[tokens.view(), mask.view()]))?.remove(0))
    }

    /// The graph for `batch` sentences of `length` tokens.
    fn record(&self, batch: usize, length: usize) -> Result<GraphInstance> {
        let (graph, width) = (&Graph::new(self.words.device()), self.words.shape()[1]);
        let [tokens, mask] = [DType::I64, DType::Bool]
            .map(|dtype| Layout::contiguous(&[batch, length]).map(|it| graph.input(dtype, it)));
        let (tokens, mask) = (tokens?, mask?);
        let visible_keys = graph.reshape(mask, &[batch, 1, 1, length])?;

        let (positions, first_type) =
            (self.positions.view().slice(0, 0..length, 1)?, self.token_types.view().select(0, 0)?);
        let offsets = graph.add(Add::args(&positions, &first_type))?.out;
        let words = graph.add(Embedding::args(&self.words, tokens))?.out;
        let mut x = self.norm.add_and_normalize(graph, [words, offsets], self.eps)?;
        for layer in &self.layers {
            let [query, key, value] = layer.query_key_value.each_ref().map(|projection| {
                let heads = graph.reshape(
                    projection.project(graph, x)?,
                    &[batch, length, self.heads, width / self.heads],
                )?;
                anyhow::Ok(graph.permute(heads, &HEADS_FIRST)?)
            });
            let seen =
                graph.add(ScaledDotProductAttention::args(query?, key?, value?).attn_mask(visible_keys))?.out;
            let seen = graph.reshape(graph.permute(seen, &HEADS_FIRST)?, x.shape())?;
            x = layer.attention_norm.add_and_normalize(
                graph,
                [layer.attention_output.project(graph, seen)?, x],
                self.eps,
            )?;

            let wide = graph.add(Gelu::args(layer.intermediate.project(graph, x)?))?.out;
            x = layer.output_norm.add_and_normalize(
                graph,
                [layer.output.project(graph, wide)?, x],
                self.eps,
            )?;
        }

        // The sum over the tokens has the direction of their mean.
        let is_padding = graph.unsqueeze(graph.add(LogicalNot::args(mask))?.out, 2)?;
        let pooled = graph.add(Sum::args(graph.add(MaskedFill::args(x, is_padding, 0))?.out).dim(1))?.out;
        let lengths = graph.add(LinalgVectorNorm::args(pooled).dim(1).keepdim(true))?.out;
        graph.output(graph.add(Div::args(pooled, lengths))?.out)?;
        Ok(graph.make()?)
    }
}
