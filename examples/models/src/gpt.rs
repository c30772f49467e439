//! A small GPT over bytes. One graph is a whole step of training: the forward pass, the backward pass and AdamW.
//!
//! Each layer records its forward pass, and gives a closure that records its backward pass. The parameters and AdamW's averages are the
//! graph's states, and stay on the device.

use anyhow::{Context, Result};
use polyop::{
    DType, Device, Graph, GraphArgs, GraphInstance, InPlace, Invoke, Layout, Number, Placeholder, Tensor,
    full,
    ops::{
        AdamW, Add, Attention, AttentionBackward, Cat, CrossEntropy, CrossEntropyBackward, Embedding,
        EmbeddingDenseBackward, Gelu, GeluBackward, Linear, LinearBackward, NativeLayerNorm,
        NativeLayerNormBackward, Normal, Sum,
    },
    zeros_on,
};

/// A token is a byte.
const VOCABULARY: usize = 256;

const NORM_EPS: f64 = 1e-5;

/// The standard deviation of the weights at the start, as in GPT-2.
const INITIAL_STD: f64 = 0.02;

/// The sizes of the network.
#[derive(Clone, Copy, clap::Args)]
pub struct Sizes {
    /// The transformer blocks
    #[arg(long, default_value_t = 4)]
    pub layers: usize,
    /// The attention heads of a block
    #[arg(long, default_value_t = 4)]
    pub heads: usize,
    /// The features of a head
    #[arg(long, default_value_t = 32)]
    pub head_size: usize,
    /// The bytes of a sequence
    #[arg(long, default_value_t = 128)]
    pub context: usize,
}

/// Swaps the context and the heads, which attention wants first.
const HEADS_FIRST: [usize; 4] = [0, 2, 1, 3];

/// Records a layer's backward pass: from the gradient of its result, that of its input.
type Backward = Box<dyn FnOnce(&mut Recording, Placeholder) -> Result<Placeholder>>;

/// A layer's result, and its backward pass.
type Layer = (Placeholder, Backward);

/// Records a layer's forward pass on its input.
type Forward<'a> = dyn Fn(&mut Recording, Placeholder) -> Result<Layer> + 'a;

/// A tensor that is trained, with AdamW's two averages.
#[derive(Clone, Copy)]
struct Parameter {
    value: Placeholder,
    averages: [Placeholder; 2],
}

/// A step of training while it is recorded.
struct Recording {
    graph: Graph,
    sizes: Sizes,
    seed: i64,
    /// How many random matrices have been drawn.
    matrices: usize,
    /// The first values of the graph's states.
    states: Vec<Tensor>,
    /// The parameters whose gradients have been recorded.
    gradients: Vec<(Parameter, Placeholder)>,
}

impl Recording {
    fn state(&mut self, tensor: Tensor) -> Result<Placeholder> {
        let placeholder = self.graph.state(tensor.dtype(), *tensor.layout())?;
        self.states.push(tensor);
        Ok(placeholder)
    }

    fn parameter(&mut self, first: Tensor) -> Result<Parameter> {
        let [mean, square] = [(); 2].map(|()| zeros_on(first.device(), first.dtype(), first.shape()));
        Ok(Parameter { value: self.state(first)?, averages: [self.state(mean?)?, self.state(square?)?] })
    }

    fn vector(&mut self, len: usize, value: f64) -> Result<Parameter> {
        self.parameter(full(self.graph.device(), DType::F32, &[len], value)?)
    }

    /// The n-th matrix takes the random numbers of the seed at the offset n.
    fn matrix(&mut self, rows: usize, columns: usize) -> Result<Parameter> {
        let mut weight = zeros_on(self.graph.device(), DType::F32, &[rows, columns])?;
        Normal::args(InPlace(&mut weight), self.seed).offset(self.matrices).std(INITIAL_STD).call()?;
        self.matrices += 1;
        self.parameter(weight)
    }

    /// Notes the gradients of a weight and a bias, and gives that of the input.
    fn keep(
        &mut self,
        parameters: [Parameter; 2],
        gradients: [Option<Placeholder>; 3],
    ) -> Result<Placeholder> {
        let [input, weight, bias] =
            gradients.map(|gradient| gradient.context("all three gradients were asked for"));
        self.gradients.extend(parameters.into_iter().zip([weight?, bias?]));
        input
    }

    fn linear(&mut self, x: Placeholder, outputs: usize) -> Result<Layer> {
        let (weight, bias) = (self.matrix(outputs, x.shape()[2])?, self.vector(outputs, 0.0)?);
        let backward: Backward = Box::new(move |step, gradient| {
            let all = step.graph.add(LinearBackward::args(x, gradient, weight.value, [true; 3]))?;
            step.keep([weight, bias], [all.grad_input, all.grad_weight, all.grad_bias])
        });
        Ok((self.graph.add(Linear::args(x, weight.value).bias(bias.value))?.out, backward))
    }

    fn norm(&mut self, x: Placeholder) -> Result<Layer> {
        let width = x.shape()[2];
        let (weight, bias) = (self.vector(width, 1.0)?, self.vector(width, 0.0)?);
        let saved = self
            .graph
            .add(NativeLayerNorm::args(x, width, NORM_EPS).weight(weight.value).bias(bias.value))?;
        let backward: Backward = Box::new(move |step, gradient| {
            let args = NativeLayerNormBackward::args(gradient, x, width, saved.mean, saved.rstd, [true; 3]);
            let all = step.graph.add(args.weight(weight.value).bias(bias.value))?;
            step.keep([weight, bias], [all.grad_input, all.grad_weight, all.grad_bias])
        });
        Ok((saved.out, backward))
    }

    fn gelu(&mut self, x: Placeholder) -> Result<Layer> {
        let backward: Backward =
            Box::new(move |step, gradient| Ok(step.graph.add(GeluBackward::args(gradient, x))?.grad_input));
        Ok((self.graph.add(Gelu::args(x))?.out, backward))
    }

    /// Causal attention, on the queries, keys and values side by side.
    fn attention(&mut self, qkv: Placeholder) -> Result<Layer> {
        let (Sizes { heads, head_size, context, .. }, batch) = (self.sizes, qkv.shape()[0]);
        let (split, joined) = ([batch, context, heads, head_size], [batch, context, heads * head_size]);
        let to_heads = move |graph: &Graph, rows| graph.permute(graph.reshape(rows, &split)?, &HEADS_FIRST);
        let to_rows = move |graph: &Graph, heads| graph.reshape(graph.permute(heads, &HEADS_FIRST)?, &joined);

        let part = |index| {
            to_heads(&self.graph, self.graph.slice(qkv, 2, index * joined[2]..(index + 1) * joined[2], 1)?)
        };
        let (query, key, value) = (part(0)?, part(1)?, part(2)?);
        let seen = self.graph.add(Attention::args(query, key, value).is_causal(true))?;
        let backward: Backward = Box::new(move |Recording { graph, .. }, gradient| {
            let args = AttentionBackward::args(
                to_heads(graph, gradient)?,
                query,
                key,
                value,
                seen.out,
                seen.logsumexp,
            );
            let all = graph.add(args.is_causal(true))?;
            // Make has the three gradients written side by side, so this copies nothing.
            let parts = [
                to_rows(graph, all.grad_query)?,
                to_rows(graph, all.grad_key)?,
                to_rows(graph, all.grad_value)?,
            ];
            Ok(graph.add(Cat::args(&parts).dim(2))?.out)
        });
        Ok((to_rows(&self.graph, seen.out)?, backward))
    }

    /// `x` through `layers`, one after another.
    fn sequence(&mut self, mut x: Placeholder, layers: &[&Forward<'_>]) -> Result<Layer> {
        let mut backwards = Vec::new();
        for layer in layers {
            let (result, backward) = layer(self, x)?;
            backwards.push(backward);
            x = result;
        }
        Ok((
            x,
            Box::new(|step, gradient| {
                backwards.into_iter().try_rfold(gradient, |gradient, backward| backward(step, gradient))
            }),
        ))
    }

    /// `x + branch`, where the branch was computed from `x`.
    fn residual(&mut self, x: Placeholder, (branch, backward): Layer) -> Result<Layer> {
        let backward: Backward = Box::new(|step, gradient| {
            let through_branch = backward(step, gradient)?;
            Ok(step.graph.add(Add::args(gradient, through_branch))?.out)
        });
        Ok((self.graph.add(Add::args(branch, x))?.out, backward))
    }

    /// A pre-norm transformer block: `x + attention(norm(x))`, and then `x + mlp(norm(x))`.
    fn block(&mut self, x: Placeholder) -> Result<Layer> {
        let width = x.shape()[2];
        let with_residual = |inner: fn(&mut Self, Placeholder) -> Result<Layer>, inner_width| {
            move |step: &mut Self, x| {
                let branch = step.sequence(
                    x,
                    &[&Self::norm, &|it, x| it.linear(x, inner_width), &inner, &|it, x| it.linear(x, width)],
                )?;
                step.residual(x, branch)
            }
        };
        self.sequence(x, &[&with_residual(Self::attention, 3 * width), &with_residual(Self::gelu, 4 * width)])
    }

    /// The mean loss of predicting each next byte of `sequences`, with the gradients of all parameters.
    fn loss(&mut self, sequences: Placeholder) -> Result<Placeholder> {
        let Sizes { layers, heads, head_size, context } = self.sizes;
        let (inputs, targets) = (
            self.graph.slice(sequences, 1, 0..context, 1)?,
            self.graph.slice(sequences, 1, 1..context + 1, 1)?,
        );
        let (tokens, positions) =
            (self.matrix(VOCABULARY, heads * head_size)?, self.matrix(context, heads * head_size)?);
        let x = self
            .graph
            .add(Add::args(self.graph.add(Embedding::args(tokens.value, inputs))?.out, positions.value))?
            .out;
        let head = |step: &mut Self, x| step.linear(x, VOCABULARY);
        let mut all: Vec<&Forward<'_>> = vec![&Self::block; layers];
        all.extend([&Self::norm as &Forward<'_>, &head]);
        let (logits, backward) = self.sequence(x, &all)?;

        // The classes are the second dimension, as in PyTorch.
        let by_class = self.graph.permute(logits, &[0, 2, 1])?;
        let one = full(self.graph.device(), DType::F32, &[], 1.0)?.into_constant();
        let loss = self.graph.add(CrossEntropy::args(by_class, targets))?.out;
        let of_logits = self.graph.add(CrossEntropyBackward::args(&one, by_class, targets))?.grad_input;
        let gradient = backward(self, self.graph.permute(of_logits, &[0, 2, 1])?)?;
        let of_tokens = self
            .graph
            .add(EmbeddingDenseBackward::args(gradient, inputs, VOCABULARY, -1, false))?
            .grad_weight;
        self.gradients
            .extend([(tokens, of_tokens), (positions, self.graph.add(Sum::args(gradient).dim(0))?.out)]);
        Ok(loss)
    }

    /// One call of AdamW updates all parameters. The step's number and the learning rate are scalars of each call.
    fn update(&self) -> Result<()> {
        let list = |part: fn(&(Parameter, Placeholder)) -> Placeholder| {
            Vec::from_iter(self.gradients.iter().map(part))
        };
        let (values, gradients) = (list(|it| it.0.value), list(|it| it.1));
        let (means, squares) = (list(|it| it.0.averages[0]), list(|it| it.0.averages[1]));
        let [step, learning_rate] = [(); 2].map(|()| self.graph.scalar(DType::F64));
        self.graph.add(
            AdamW::args(&values[..], &gradients[..], &means[..], &squares[..], step).lr(learning_rate),
        )?;
        Ok(())
    }
}

/// The network, and the state of its optimizer.
pub struct Gpt {
    step: GraphInstance,
    states: Vec<Tensor>,
    steps: u32,
}

impl Gpt {
    /// For batches of `batch` sequences, with random weights that are the same on every device.
    pub fn new(sizes: Sizes, batch: usize, seed: i64, device: Device) -> Result<Self> {
        let mut step = Recording {
            graph: Graph::new(device),
            sizes,
            seed,
            matrices: 0,
            states: Vec::new(),
            gradients: Vec::new(),
        };
        let loss =
            step.loss(step.graph.input(DType::I64, Layout::contiguous(&[batch, sizes.context + 1])?))?;
        step.update()?;
        step.graph.output(loss)?;
        Ok(Self { step: step.graph.make()?, states: step.states, steps: 0 })
    }

    /// One step of training on i64 bytes of batch × (context + 1). It gives the mean loss before the step, on the device.
    pub fn step(&mut self, sequences: &Tensor, learning_rate: f64) -> Result<Tensor> {
        self.steps += 1;
        let scalars = [self.steps.into(), learning_rate].map(Number::Float);
        let mut states = Vec::from_iter(self.states.iter_mut().map(Tensor::view_mut));
        Ok(self
            .step
            .run(GraphArgs::new(&[sequences.view()]).states(&mut states).scalars(&scalars))?
            .remove(0))
    }
}
