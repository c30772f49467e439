//! Seeded random graphs over all families, with views, updates in place and shared inputs.
//!
//! Every step takes a tensor of N × C × H × W to another. Most go on from the last one, so that there are chains to fuse. What jumps,
//! such as a comparison, looks only at the graph's inputs, which no pass rounds.

use fastrand::Rng;
use polyop::{Device, GraphPass, Layout, Result, Tensor};

use crate::{
    noise,
    support::devices,
    twins::{Twin, Twins},
};

const ACTIVATIONS: [&str; 12] = [
    "relu",
    "sigmoid",
    "tanh",
    "gelu",
    "silu",
    "hardswish",
    "hardsigmoid",
    "mish",
    "leaky_relu",
    "elu",
    "hardtanh",
    "softplus",
];

const GRADIENTS: [&str; 5] = [
    "threshold_backward threshold=0",
    "hardtanh_backward min_val=-0.5 max_val=0.5",
    "gelu_backward",
    "silu_backward",
    "hardswish_backward",
];

struct Drawing {
    rng: Rng,
    twins: Twins,
    /// The tensors so far, all of rank 4.
    pool: Vec<Twin>,
}

type Step = fn(&mut Drawing, Twin) -> Result<Twin>;

/// Each with its weight in the draw.
const STEPS: [(usize, Step); 18] = [
    (5, Drawing::convolution),
    (3, Drawing::linear),
    (4, Drawing::batch_norm),
    (3, Drawing::scaled_pointwise_convolution),
    (2, Drawing::other_norm),
    (5, Drawing::activation),
    (6, Drawing::arithmetic),
    (3, Drawing::formula),
    (3, Drawing::view),
    (3, Drawing::cat),
    (2, Drawing::update),
    (1, Drawing::siblings),
    (1, Drawing::convolution_gradient),
    (1, Drawing::attention),
    (1, Drawing::recurrence),
    (1, Drawing::lookup),
    (1, Drawing::optimizer),
    (4, Drawing::unary_of_any_family),
];

impl Drawing {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn input(&mut self, shape: &[usize]) -> Result<Twin> {
        let values = noise(&mut self.rng, shape, 1.0);
        if shape.len() == 4 && self.rng.bool() {
            return self
                .twins
                .input(&values.reshape(&[shape[0], shape[2], shape[3], shape[1]])?.permute(&[0, 3, 1, 2])?);
        }
        self.twins.input(&values)
    }

    /// Mostly a constant. Its values keep a sum over all but its first dimension near 1.
    fn weight(&mut self, shape: &[usize]) -> Result<Twin> {
        let values = noise(&mut self.rng, shape, (2.0 / shape[1..].iter().product::<usize>() as f32).sqrt());
        if self.rng.u8(..5) == 0 { self.twins.input(&values) } else { self.twins.constant(&values) }
    }

    /// From 0.5 to 1.5.
    fn positive(&mut self, shape: &[usize]) -> Result<Tensor> {
        Tensor::from_vec((0..shape.iter().product()).map(|_| 0.5 + self.rng.f32()).collect(), shape)
    }

    /// An earlier tensor of the same shape, or else a new input.
    fn like(&mut self, x: Twin) -> Result<Twin> {
        let same = Vec::from_iter(self.pool.iter().copied().filter(|it| it.shape() == x.shape()));
        if same.len() > 1 { Ok(self.pick(&same)) } else { self.input(x.shape()) }
    }

    fn convolution(&mut self, x: Twin) -> Result<Twin> {
        let (channels, kernel, is_transposed) = (x.shape()[1], self.pick(&[1, 3]), self.rng.u8(..5) == 0);
        let (groups, filters) =
            self.pick(&[(1, channels), (1, channels), (1, 4), (1, 9), (channels, channels)]);
        let shape = if is_transposed { [channels, filters / groups] } else { [filters, channels / groups] };
        let mut tensors = vec![("input", x), ("weight", self.weight(&[shape[0], shape[1], kernel, kernel])?)];
        if self.rng.bool() {
            tensors.push(("bias", self.weight(&[filters])?));
        }
        let windows = format!("stride=1 padding={} dilation=1 output_padding=0", kernel / 2);
        self.twins
            .call(&format!("convolution {windows} transposed={is_transposed} groups={groups}"), &tensors)
    }

    /// After a batch norm or a gate, as in a DenseNet or a squeeze-and-excitation block.
    fn scaled_pointwise_convolution(&mut self, x: Twin) -> Result<Twin> {
        let &[n, c, ..] = x.shape() else { unreachable!() };
        let mut y = if self.rng.bool() {
            self.batch_norm(x)?
        } else {
            let images = self.pick(&[1, n]);
            let gate = self.input(&[images, c, 1, 1])?;
            self.twins.call("mul", &[("self", x), ("other", gate)])?
        };
        if self.rng.bool() {
            y = self.activation(y)?;
        }
        let weight = self.weight(&[c, c, 1, 1])?;
        self.twins.call("conv", &[("input", y), ("weight", weight)])
    }

    /// Over the width, or over the channels between two permutations, as in ConvNeXt.
    fn linear(&mut self, x: Twin) -> Result<Twin> {
        let over_channels = self.rng.bool();
        let rows = if over_channels { self.twins.permute(x, &[0, 2, 3, 1])? } else { x };
        let width = rows.shape()[3];
        let (weight, bias) = (self.weight(&[width, width])?, self.weight(&[width])?);
        let y = match self.rng.u8(..3) {
            0 => self.twins.call("linear", &[("input", rows), ("weight", weight), ("bias", bias)])?,
            1 => self.twins.call("matmul", &[("self", rows), ("other", weight)])?,
            _ => {
                let flat = self.twins.reshape(rows, &[rows.placeholder.len() / width, width])?;
                let y = self.twins.call("addmm", &[("self", bias), ("mat1", flat), ("mat2", weight)])?;
                self.twins.reshape(y, rows.shape())?
            }
        };
        if over_channels { self.twins.permute(y, &[0, 3, 1, 2]) } else { Ok(y) }
    }

    fn batch_norm(&mut self, x: Twin) -> Result<Twin> {
        let (channels, is_training) = (&x.shape()[1..2], self.rng.u8(..3) == 0);
        let mut tensors =
            vec![("input", x), ("weight", self.weight(channels)?), ("bias", self.weight(channels)?)];
        for name in ["running_mean", "running_var"] {
            let values = self.positive(channels)?;
            tensors.push((
                name,
                if is_training { self.twins.state(&values)? } else { self.twins.constant(&values)? },
            ));
        }
        let results = self
            .twins
            .call_all(&format!("native_batch_norm training={is_training} momentum=0.2 eps=0.1"), &tensors)?;
        if is_training && self.rng.bool() {
            self.twins.output(results[2], None)?;
        }
        Ok(results[0])
    }

    fn other_norm(&mut self, x: Twin) -> Result<Twin> {
        let &[n, c, h, w] = x.shape() else { unreachable!() };
        let (line, parameters) = match self.rng.u8(..3) {
            0 => (format!("native_layer_norm normalized_shape={w}"), w),
            1 => (format!("rms_norm normalized_shape={w}"), w),
            _ => (format!("native_group_norm N={n} C={c} HxW={} group=1", h * w), c),
        };
        let (weight, residual) = (self.weight(&[parameters])?, self.like(x)?);
        let x =
            if self.rng.bool() { self.twins.call("add", &[("self", x), ("other", residual)])? } else { x };
        self.pool.push(x);
        let results = self.twins.call_all(&format!("{line} eps=0.1"), &[("input", x), ("weight", weight)])?;
        if let Some(&mean) = results.get(1).filter(|_| self.rng.bool()) {
            self.twins.output(mean, None)?;
        }
        Ok(results[0])
    }

    fn activation(&mut self, x: Twin) -> Result<Twin> {
        let name = self.pick(&ACTIVATIONS);
        self.twins.call(name, &[("self", x)])
    }

    /// With an earlier tensor, a vector along some dimension, or a number.
    fn arithmetic(&mut self, x: Twin) -> Result<Twin> {
        let (dim, kind) = (self.pick(&[1, 1, 3]), self.rng.u8(..4));
        let other = match kind {
            0 => {
                let line = self.pick(&["mul other=0.5", "add other=1", "sub other=$0.25", "div other=3"]);
                return self.twins.call(line, &[("self", x)]);
            }
            1 => {
                let vector = self.positive(&Vec::from_iter(
                    (dim..4).map(|other| if other == dim { x.shape()[dim] } else { 1 }),
                ))?;
                self.twins.constant(&vector)?
            }
            _ => self.like(x)?,
        };
        let line = self.pick(if kind == 1 {
            &["add", "sub", "mul", "div"]
        } else {
            &["add", "add", "sub alpha=0.5", "maximum"]
        });
        let [a, b] = if line != "div" && self.rng.bool() { [other, x] } else { [x, other] };
        self.twins.call(line, &[("self", a), ("other", b)])
    }

    fn formula(&mut self, x: Twin) -> Result<Twin> {
        let exact = self.input(x.shape())?;
        match self.rng.u8(..5) {
            0 => {
                let (condition, other) = (self.twins.call("gt other=0", &[("self", exact)])?, self.like(x)?);
                self.twins.call("where", &[("condition", condition), ("self", x), ("other", other)])
            }
            1 => {
                let line = self.pick(&GRADIENTS);
                self.twins.call(line, &[("grad_output", x), ("self", exact)])
            }
            2 => self.twins.call("dropout p=0.25 seed=$7", &[("input", x)]),
            3 => self.twins.call("mul", &[("self", x), ("other", exact)]),
            _ => {
                let line = self.pick(&["tril", "sin", "neg", "clamp min=-1 max=$0.5"]);
                self.twins.call(line, &[("self", x)])
            }
        }
    }

    fn view(&mut self, x: Twin) -> Result<Twin> {
        let (&[n, c, h, w], dim) = (x.shape().try_into().unwrap(), self.rng.usize(..4));
        match self.rng.u8(..6) {
            0 => self.twins.permute(x, &[0, 1, 3, 2]),
            1 => self.twins.reshape(x, &[n, h, c, w]),
            2 => self.twins.narrow(x, dim, x.shape()[dim] / 3..x.shape()[dim]),
            3 => self.twins.view(x, |it| it.flip(dim), |graph, it| graph.flip(it, dim)),
            4 => self.twins.call("copy", &[("input", x)]),
            _ => {
                let first = self.twins.narrow(x, dim, 0..1)?;
                self.twins.view(
                    first,
                    |it| it.broadcast_to(x.shape()),
                    |graph, it| graph.broadcast_to(it, x.shape()),
                )
            }
        }
    }

    /// Sometimes twice, with one more part the second time, as in a DenseNet.
    fn cat(&mut self, x: Twin) -> Result<Twin> {
        let dim = self.pick(&[1, 1, 0, 3]);
        if x.shape()[dim] > 8 {
            return self.twins.narrow(x, dim, 1..4);
        }
        let (line, mut parts) = (format!("cat dim={dim}"), vec![("tensors", x), ("tensors", self.like(x)?)]);
        let joined = self.twins.call(&line, &parts)?;
        if self.rng.bool() {
            return Ok(joined);
        }
        parts.push(("tensors", self.activation(joined)?));
        self.twins.call(&line, &parts)
    }

    /// Changes a state or a result in place, or a slice of one. Earlier steps may have read it, and later ones may.
    fn update(&mut self, x: Twin) -> Result<Twin> {
        let first = self.positive(x.shape())?;
        let target = if x.is_writable && self.rng.bool() { x } else { self.twins.state(&first)? };
        let before = self.activation(target)?;
        let part = if self.rng.bool() { self.twins.narrow(target, 1, 0..1)? } else { target };
        let change = self.input(part.shape())?;
        match self.rng.bool() {
            true => self.twins.call_all("add", &[("self", part), ("other", change), ("out", part)])?,
            false => self.twins.call_all("tanh", &[("self", change), ("out", part)])?,
        };
        self.pool.push(target);
        self.twins.call("add", &[("self", before), ("other", target)])
    }

    fn siblings(&mut self, x: Twin) -> Result<Twin> {
        let [a, b] = [(); 2].map(|()| {
            self.weight(&[5, x.shape()[1], 1, 1])
                .and_then(|it| self.twins.call("conv", &[("input", x), ("weight", it)]))
        });
        self.twins.call("maximum", &[("self", a?), ("other", b?)])
    }

    fn convolution_gradient(&mut self, x: Twin) -> Result<Twin> {
        let (weight, input) = (self.weight(&[x.shape()[1], x.shape()[1], 3, 3])?, self.like(x)?);
        let tensors = [("grad_output", x), ("input", input), ("weight", weight)];
        let gradients = self.twins.call_all("conv_backward padding_begin=1 padding_end=1", &tensors)?;
        self.twins.output(gradients[1], None)?;
        Ok(gradients[0])
    }

    fn attention(&mut self, x: Twin) -> Result<Twin> {
        let (key, value) = (self.input(x.shape())?, self.like(x)?);
        let line = self.pick(&["scaled_dot_product_attention", "attention is_causal=true"]);
        let seen = self.twins.call(line, &[("query", x), ("key", key), ("value", value)])?;
        let (&[n, c, h, w], heads_last) =
            (x.shape().try_into().unwrap(), self.twins.permute(seen, &[0, 2, 1, 3])?);
        let rows = self.twins.reshape(heads_last, &[n, h, c * w])?;
        let rows = self.activation(rows)?;
        self.twins.reshape(rows, &[n, h, c, w])
    }

    fn recurrence(&mut self, x: Twin) -> Result<Twin> {
        let &[n, c, h, w] = x.shape() else { unreachable!() };
        let mut tensors =
            vec![("input", self.twins.reshape(x, &[n * c, h, w])?), ("hx", self.input(&[1, n * c, w])?)];
        tensors.extend([("params", self.weight(&[3 * w, w])?), ("params", self.weight(&[3 * w, w])?)]);
        let line =
            "gru has_biases=false num_layers=1 dropout=0 train=false bidirectional=false batch_first=true";
        let states = self.twins.call(line, &tensors)?;
        self.twins.reshape(states, x.shape())
    }

    fn lookup(&mut self, x: Twin) -> Result<Twin> {
        let dim = self.rng.usize(1..4);
        let indices = Vec::from_iter((0..4).map(|_| self.rng.i64(0..x.shape()[dim] as i64)));
        let index = self.twins.input(&Tensor::from_vec(indices, &[4])?)?;
        self.twins.call(&format!("index_select dim={dim}"), &[("self", x), ("index", index)])
    }

    fn optimizer(&mut self, x: Twin) -> Result<Twin> {
        let first = self.positive(x.shape())?;
        let parameter = self.twins.state(&first)?;
        self.twins.call_all("sgd lr=$0.5", &[("params", parameter), ("grads", x)])?;
        Ok(parameter)
    }

    fn unary_of_any_family(&mut self, x: Twin) -> Result<Twin> {
        let lines = [
            "max_pool2d kernel_size=3 stride=1 padding=1",
            "avg_pool2d kernel_size=3 stride=2 padding=1",
            "adaptive_avg_pool2d output_size=3,4",
            "_softmax dim=1 half_to_float=false",
            "lrn size=3",
            "mean dim=2,3 keepdim=true",
            "cumsum dim=3",
            "upsample_bilinear2d output_size=5,6 align_corners=false",
            "constant_pad_nd pad=1,0,0,1",
            "mse_loss reduction=0",
        ];
        let line = self.pick(&lines);
        if line.starts_with("mse_loss") {
            let (bounded, target) = (self.twins.call("tanh", &[("self", x)])?, self.input(x.shape())?);
            return self.twins.call(line, &[("self", bounded), ("target", target)]);
        }
        self.twins.call(line, &[(if line.starts_with("lrn") { "input" } else { "self" }, x)])
    }
}

fn draw(device: Device, seed: u64) -> Result<Twins> {
    let mut drawing = Drawing { rng: Rng::with_seed(seed), twins: Twins::new(device), pool: Vec::new() };
    let shape = [1..3, 2..9, 2..7, 2..7].map(|sizes| drawing.rng.usize(sizes));
    let first = drawing.input(&shape)?;
    drawing.pool.push(first);
    let steps = Vec::from_iter(STEPS.iter().flat_map(|&(weight, step)| std::iter::repeat_n(step, weight)));
    for _ in 0..14 {
        let last = drawing.pool.len() - 1;
        let x = drawing.pool[if drawing.rng.u8(..5) > 0 { last } else { drawing.rng.usize(..=last) }];
        let y = drawing.pick(&steps)(&mut drawing, x)?;
        drawing.pool.push(y);
    }
    for back in [0, drawing.rng.usize(..4), drawing.rng.usize(..drawing.pool.len())] {
        let output = drawing.pool[drawing.pool.len() - 1 - back];
        let layouts =
            [None, Some(Layout::contiguous(output.shape())?), Some(Layout::channels_last(output.shape())?)];
        let layout = drawing.pick(&layouts);
        drawing.twins.output(output, layout)?;
    }
    Ok(drawing.twins)
}

#[test]
fn random_graphs_give_what_their_calls_give_with_each_pass_on_and_off() -> Result<()> {
    let share = if crate::support::is_quick() { 8 } else { 1 };
    let each_alone = GraphPass::ALL.iter().map(std::slice::from_ref);
    let skips = Vec::from_iter([&[][..], GraphPass::ALL].into_iter().chain(each_alone));
    for &device in devices() {
        // A GPU that is emulated spends its time compiling kernels.
        for seed in 0..if device == Device::Cpu { 2000 } else { 24 } / share {
            for skipped in &skips {
                draw(device, seed)?.compare(skipped, 1e-4, &format!("seed {seed}"))?;
            }
        }
    }
    Ok(())
}

/// The random graphs' rows are too short for the fused kernel. The second norm works in place, on two tensors that die there.
#[test]
fn a_norm_with_its_addition_gives_what_the_two_calls_give() -> Result<()> {
    for &device in devices() {
        for (rows, len) in [(70, 32), (5, 37), (300, 96), (2, 5000), (1, 16_384)] {
            let (mut twins, mut rng) = (Twins::new(device), Rng::with_seed(len as u64));
            let (x, y) = (
                twins.input(&noise(&mut rng, &[rows, len], 1.0))?,
                twins.input(&noise(&mut rng, &[rows, len], 1.0))?,
            );
            let weight = ("weight", twins.constant(&noise(&mut rng, &[len], 1.0))?);
            let sum = twins.call("add", &[("self", x), ("other", y)])?;
            let rms =
                twins.call(&format!("rms_norm normalized_shape={len} eps=0.1"), &[("input", sum), weight])?;
            let sum = twins.call("add", &[("self", rms), ("other", sum)])?;
            let line = format!("native_layer_norm normalized_shape={len} eps=0.1");
            let results = twins.call_all(&line, &[("input", sum), weight, ("bias", weight.1)])?;
            let activated = twins.call("silu", &[("self", results[0])])?;
            let last = twins.call("maximum", &[("self", activated), ("other", sum)])?;
            [last, results[1], results[2]].into_iter().try_for_each(|output| twins.output(output, None))?;
            twins.compare(&[], 1e-5, &format!("{rows} rows of {len}"))?;
        }
    }
    Ok(())
}

/// `eltwise` and its gradient have formulas of their own in a chain.
#[test]
fn every_activation_is_the_same_inside_a_chain() -> Result<()> {
    let functions = "identity relu relu:0.5 leaky_relu:0.1 clip:-1:2 linear:2:3 elu:1:2:0.5 selu sigmoid log_sigmoid hard_sigmoid \
        hard_swish tanh scaled_tanh:2:0.5 softplus:2:5 softsign mish silu gelu gelu_tanh square abs sqrt exp log";
    let kinks = [0.0, 0.5, -1.0, 2.0, 3.0, -3.0, 2.5, 100.0, -100.0, f32::INFINITY, f32::NAN];
    for function in functions.split_whitespace() {
        // One value at a time, since the tolerance follows the largest result.
        for x in kinks.into_iter().chain((-16..16).map(|step| step as f32 * 0.37)) {
            let mut twins = Twins::new(Device::Cpu);
            let negated = twins.input(&Tensor::from_vec(vec![-x], &[1])?)?;
            let dy = twins.input(&Tensor::from_vec(vec![1.5_f32], &[1])?)?;
            for (name, other) in [("eltwise", None), ("eltwise_backward", Some(("grad_output", dy)))] {
                let input = ("input", twins.call("neg", &[("self", negated)])?);
                let result = twins.call(
                    &format!("{name} activation={function}"),
                    &Vec::from_iter([input].into_iter().chain(other)),
                )?;
                twins.output(result, None)?;
            }
            twins.compare(&[], 2e-6, &format!("{function} of {x}"))?;
        }
    }
    Ok(())
}
