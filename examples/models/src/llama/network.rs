//! The decoder. A step appends some tokens to one sequence, and is one graph, which is made when that many tokens first come.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use polyop::{
    Constant, DType, Device, Graph, GraphArgs, GraphInstance, Layout, Placeholder, Tensor, Transfer,
    ops::{Add, Mul, PagedAttentionPrefill, ReshapeAndCache, RmsNorm, RotaryEmbedding, Silu},
};

use super::{
    checkpoint::{Checkpoint, Stored},
    config::{Architecture, Config},
    matrix::{Matrix, vector, widened},
};

/// The tokens in a block of the cache.
const BLOCK: usize = 16;

struct Layer {
    attention_norm: Constant,
    query: Matrix,
    key: Matrix,
    value: Matrix,
    /// Those of the query's heads and of the key's.
    head_norms: Option<[Constant; 2]>,
    output: Matrix,
    mlp_norm: Constant,
    gate: Matrix,
    up: Matrix,
    down: Matrix,
}

impl Layer {
    fn new(config: &Config, checkpoint: &mut Checkpoint, index: usize, device: Device) -> Result<Self> {
        let &Config { architecture, hidden, heads, kv_heads, head_dim, .. } = config;
        let name = |part: &str, kind: &str| format!("blk.{index}.{part}.{kind}");
        let mut norm =
            |part: &str, size: usize| vector(&checkpoint.take(&name(part, "weight"), &[size])?, device);
        let (attention_norm, mlp_norm) = (norm("attn_norm", hidden)?, norm("ffn_norm", hidden)?);
        let head_norms = match architecture {
            Architecture::Qwen3 => Some([norm("attn_q_norm", head_dim)?, norm("attn_k_norm", head_dim)?]),
            _ => None,
        };
        let wide = checkpoint.rows_of(&name("ffn_up", "weight")).unwrap_or(0);
        let mut matrix = |part: &str, shape: [usize; 2]| {
            let mut matrix = Matrix::new(&checkpoint.take(&name(part, "weight"), &shape)?, device)?;
            let needs_bias =
                architecture == Architecture::Qwen2 && ["attn_q", "attn_k", "attn_v"].contains(&part);
            if needs_bias || checkpoint.rows_of(&name(part, "bias")).is_some() {
                matrix.bias = Some(vector(&checkpoint.take(&name(part, "bias"), &shape[..1])?, device)?);
            }
            anyhow::Ok(matrix)
        };
        Ok(Self {
            attention_norm,
            query: matrix("attn_q", [heads * head_dim, hidden])?,
            key: matrix("attn_k", [kv_heads * head_dim, hidden])?,
            value: matrix("attn_v", [kv_heads * head_dim, hidden])?,
            head_norms,
            output: matrix("attn_output", [hidden, heads * head_dim])?,
            mlp_norm,
            up: matrix("ffn_up", [wide, hidden])?,
            gate: matrix("ffn_gate", [wide, hidden])?,
            down: matrix("ffn_down", [hidden, wide])?,
        })
    }
}

/// What a graph is made for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Step {
    tokens: usize,
    /// Whether it gives the logits after every token, and not only after the last.
    scores_all: bool,
}

/// The integers that a step gets. They are parts of one tensor, so a GPU needs one upload.
#[derive(Clone, Copy)]
struct Indices {
    /// The blocks are in order, so these are the tokens' slots in the cache too.
    positions: Placeholder,
    length: Placeholder,
    query_starts: Placeholder,
}

/// The network, and the cache of one sequence.
pub struct Llama {
    config: Config,
    /// It stays in its file.
    embedding: Stored,
    layers: Vec<Layer>,
    norm: Constant,
    head: Matrix,
    cos_and_sin: [Constant; 2],
    block_table: Constant,
    /// The keys and the values of each layer, and the tokens that they are of.
    caches: Vec<Tensor>,
    sequence: Vec<u32>,
    capacity: usize,
    vocabulary: usize,
    graphs: HashMap<Step, GraphInstance>,
}

impl Llama {
    pub(super) fn new(
        config: Config,
        mut checkpoint: Checkpoint,
        capacity: usize,
        cache_dtype: DType,
        device: Device,
    ) -> Result<Self> {
        let vocabulary = checkpoint.rows_of("token_embd.weight").unwrap_or(0);
        let embedding = checkpoint.take("token_embd.weight", &[vocabulary, config.hidden])?;
        let head = match checkpoint.rows_of("output.weight") {
            Some(_) => Matrix::new(&checkpoint.take("output.weight", &embedding.shape)?, device)?,
            None => Matrix::new(&embedding, device)?,
        };
        let layers = (0..config.layers).map(|index| Layer::new(&config, &mut checkpoint, index, device));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let norm = vector(&checkpoint.take("output_norm.weight", &[config.hidden])?, device)?;
        let pairs = config.head_dim / 2;
        let divisors: Vec<f32> = match checkpoint.rows_of("rope_freqs.weight") {
            Some(_) => vector(&checkpoint.take("rope_freqs.weight", &[pairs])?, Device::Cpu)?.to_vec()?,
            None => vec![1.0; pairs],
        };
        checkpoint.finish()?;

        // The weights have confirmed every size by now.
        let blocks = capacity.div_ceil(BLOCK);
        let cache = Layout::contiguous(&[blocks, BLOCK, config.kv_heads, config.head_dim])?;
        let caches = (0..2 * layers.len())
            .map(|_| polyop::zeros(device, cache_dtype, cache))
            .collect::<Result<_, _>>()?;
        let frequencies =
            Vec::from_iter((0..pairs).map(|pair| config.rope_frequency(pair) / f64::from(divisors[pair])));
        let table = |function: fn(f64) -> f64| {
            let values = (0..capacity * pairs)
                .map(|at| function((at / pairs) as f64 * frequencies[at % pairs]) as f32);
            anyhow::Ok(Tensor::from_vec(values.collect(), &[capacity, pairs])?.to(device)?.into_constant())
        };
        Ok(Self {
            config,
            embedding,
            layers,
            norm,
            head,
            cos_and_sin: [table(f64::cos)?, table(f64::sin)?],
            block_table: Tensor::from_vec(Vec::from_iter(0..blocks as i64), &[1, blocks])?
                .to(device)?
                .into_constant(),
            caches,
            sequence: Vec::new(),
            capacity,
            vocabulary,
            graphs: HashMap::new(),
        })
    }

    /// The most tokens of a step. A longer prompt takes several, which keeps the activations small beside the weights.
    fn max_step(&self) -> usize {
        if self.config.hidden < 1024 { 128 } else { 256 }
    }

    /// How many different tokens there are.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// How many more tokens the cache can take.
    pub fn room(&self) -> usize {
        self.capacity - self.sequence.len()
    }

    /// Forgets all but the start that the sequence shares with `tokens`, and gives the rest of those. That includes the last one.
    pub fn rewind_to<'a>(&mut self, tokens: &'a [u32]) -> &'a [u32] {
        let shared = self
            .sequence
            .iter()
            .zip(&tokens[..tokens.len().saturating_sub(1)])
            .take_while(|(old, new)| old == new)
            .count();
        self.sequence.truncate(shared);
        &tokens[shared..]
    }

    /// Appends at least one token to the sequence, and gives the logits of the next on the device, as 1 × the vocabulary.
    pub fn next(&mut self, tokens: &[u32]) -> Result<Tensor> {
        let last =
            tokens.chunks(self.max_step()).try_fold(None, |_, tokens| self.step(tokens, false).map(Some))?;
        last.context("the prompt has no tokens")
    }

    /// Appends tokens to the sequence, and gives the logits after each of them.
    pub fn all_logits(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let steps = tokens.chunks(self.max_step());
        let step = |tokens| Ok(self.step(tokens, true)?.to(Device::Cpu)?.to_vec()?);
        Ok(steps.map(step).collect::<Result<Vec<_>>>()?.concat())
    }

    fn step(&mut self, tokens: &[u32], scores_all: bool) -> Result<Tensor> {
        ensure!(tokens.len() <= self.room(), "the context of {} tokens is full", self.capacity);
        let unknown = tokens.iter().find(|&&token| token as usize >= self.vocabulary);
        ensure!(
            unknown.is_none(),
            "the tokenizer gave {unknown:?}, but the model has only {} tokens",
            self.vocabulary
        );
        let step = Step { tokens: tokens.len(), scores_all };
        if !self.graphs.contains_key(&step) {
            // Other lengths seldom come twice, and a conversation would pile up their graphs.
            let recurring = [1, self.max_step()];
            self.graphs.retain(|old, _| recurring.contains(&old.tokens));
            self.graphs.insert(step, self.record(step)?);
        }
        let (start, count) = (self.sequence.len() as i64, tokens.len() as i64);
        let (indices, device) =
            (Vec::from_iter((start..start + count).chain([start + count, 0, count])), self.norm.device());
        let indices = Tensor::from_vec(indices, &[tokens.len() + 3])?.to(device)?;
        let embedded = widened(&self.embedding, &self.embedding.rows(tokens)?, device)?;
        let mut caches = Vec::from_iter(self.caches.iter_mut().map(Tensor::view_mut));
        let inputs = [indices.view(), embedded.view()];
        let logits = self.graphs[&step].run(GraphArgs::new(&inputs).states(&mut caches))?.remove(0);
        self.sequence.extend(tokens);
        Ok(logits)
    }

    fn record(&self, Step { tokens: count, scores_all }: Step) -> Result<GraphInstance> {
        let graph = &Graph::new(self.norm.device());
        let all = graph.input(DType::I64, Layout::contiguous(&[count + 3])?);
        let part = |start: usize, len: usize| graph.slice(all, 0, start..start + len, 1);
        let indices = Indices {
            positions: part(0, count)?,
            length: part(count, 1)?,
            query_starts: part(count + 1, 2)?,
        };

        let mut stream = graph.input(DType::F32, Layout::contiguous(&[count, self.config.hidden])?);
        for (index, layer) in self.layers.iter().enumerate() {
            let mut seen =
                self.attend(graph, layer, self.normalize(graph, stream, &layer.attention_norm)?, indices)?;
            // Once the last layer has its keys and values, nothing more is needed of any token but the last.
            if index + 1 == self.layers.len() && !scores_all {
                (seen, stream) = (
                    graph.slice(seen, 0, count - 1..count, 1)?,
                    graph.slice(stream, 0, count - 1..count, 1)?,
                );
            }
            stream = graph.add(Add::args(stream, layer.output.linear(graph, seen)?))?.out;
            let x = self.normalize(graph, stream, &layer.mlp_norm)?;
            let gate = graph.add(Silu::args(layer.gate.linear(graph, x)?))?.out;
            let gated = graph.add(Mul::args(gate, layer.up.linear(graph, x)?))?.out;
            stream = graph.add(Add::args(stream, layer.down.linear(graph, gated)?))?.out;
        }
        graph.output(self.head.linear(graph, self.normalize(graph, stream, &self.norm)?)?)?;
        Ok(graph.make()?)
    }

    fn normalize(&self, graph: &Graph, x: Placeholder, weight: &Constant) -> Result<Placeholder> {
        Ok(graph.add(RmsNorm::args(x, weight.len()).weight(weight).eps(self.config.eps))?.out)
    }

    /// Records a layer's attention, without its output projection. Its two caches become the graph's next states.
    fn attend(&self, graph: &Graph, layer: &Layer, x: Placeholder, indices: Indices) -> Result<Placeholder> {
        let (&Config { heads, kv_heads, head_dim, rope_is_interleaved, .. }, count) =
            (&self.config, x.shape()[0]);
        let project = |matrix: &Matrix, heads: usize| {
            anyhow::Ok(graph.reshape(matrix.linear(graph, x)?, &[count, heads, head_dim])?)
        };
        let turn = |x: Placeholder, which: usize| {
            let x =
                layer.head_norms.as_ref().map_or(Ok(x), |norms| self.normalize(graph, x, &norms[which]))?;
            let [cos, sin] = &self.cos_and_sin;
            anyhow::Ok(
                graph
                    .add(
                        RotaryEmbedding::args(x, indices.positions, cos, sin)
                            .interleaved(rope_is_interleaved),
                    )?
                    .out,
            )
        };
        let (query, key) =
            (turn(project(&layer.query, heads)?, 0)?, turn(project(&layer.key, kv_heads)?, 1)?);
        let cache = || graph.state(self.caches[0].dtype(), *self.caches[0].layout());
        let (keys, values) = (cache()?, cache()?);
        graph.add(ReshapeAndCache::args(
            key,
            project(&layer.value, kv_heads)?,
            keys,
            values,
            indices.positions,
        ))?;
        let attention = PagedAttentionPrefill::args(
            query,
            keys,
            values,
            &self.block_table,
            indices.length,
            indices.query_starts,
        );
        Ok(graph.reshape(graph.add(attention)?.out, &[count, heads * head_dim])?)
    }
}
