//! Three networks as graphs, with random weights. Their batch norms are left out, since Make would fold them away.

use polyop::{
    Activation, Constant, DType, Device, Graph, GraphInstance, Layout, Placeholder, Result, Tensor,
    ops::{Add, Conv, Gelu, Linear, MaxPool2d, Mean, NativeLayerNorm, Relu, ScaledDotProductAttention},
};

/// Records a network on its input, and gives its output.
pub type Record = fn(&Graph, Placeholder) -> Result<Placeholder>;

/// The name of each, and the shape of one item of its input.
pub const ALL: [(&str, Record, &[usize]); 3] = [
    ("ResNet-50", resnet_50, &[3, 224, 224]),
    ("MobileNetV2", mobilenet_v2, &[3, 224, 224]),
    ("the encoder of ViT-S", vit_s_encoder, &[197, 384]),
];

/// The network, and an input for it.
pub fn make(record: Record, shape: &[usize]) -> Result<(GraphInstance, Constant)> {
    let graph = Graph::new(Device::Cpu);
    let input = graph.input(DType::F32, Layout::contiguous(shape)?);
    let output = record(&graph, input)?;
    graph.output_as(output, Layout::contiguous(output.shape())?)?;
    Ok((graph.make()?, random(shape)?))
}

/// Scaled by the fan-in, so that the activations neither grow nor fade to denormals.
fn random(shape: &[usize]) -> Result<Constant> {
    let (mut random, fan_in) = (fastrand::Rng::with_seed(0), shape[1..].iter().product::<usize>());
    let values = (0..shape[0] * fan_in).map(|_| (random.f32() - 0.5) * 4.0 / (fan_in as f32).sqrt());
    Ok(Tensor::from_vec(values.collect(), shape)?.into_constant())
}

/// A square convolution that is padded to keep the size of the plane, apart from its stride.
struct Convolution {
    filters: usize,
    taps: usize,
    stride: usize,
    groups: usize,
}

impl Convolution {
    fn new(filters: usize, taps: usize, stride: usize) -> Self {
        Self { filters, taps, stride, groups: 1 }
    }

    fn record(self, graph: &Graph, x: Placeholder, activation: Activation) -> Result<Placeholder> {
        let Self { filters, taps, stride, groups } = self;
        let weight = random(&[filters, x.shape()[1] / groups, taps, taps])?;
        let args = Conv::args(x, &weight).strides(stride).padding(taps / 2).groups(groups as i64);
        Ok(graph.add(args.activation(activation))?.out)
    }
}

fn linear(graph: &Graph, x: Placeholder, features: usize) -> Result<Placeholder> {
    let weight = random(&[features, x.shape()[x.shape().len() - 1]])?;
    Ok(graph.add(Linear::args(x, &weight))?.out)
}

fn classifier(graph: &Graph, x: Placeholder) -> Result<Placeholder> {
    linear(graph, graph.add(Mean::args(x).dim([2, 3]))?.out, 1000)
}

fn resnet_50(graph: &Graph, image: Placeholder) -> Result<Placeholder> {
    let (relu, identity) = (Activation::relu(), Activation::identity());
    let stem = Convolution::new(64, 7, 2).record(graph, image, relu)?;
    let mut x = graph.add(MaxPool2d::args(stem, 3).stride(2).padding(1))?.out;
    for (width, blocks, first_stride) in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)] {
        for block in 0..blocks {
            let stride = if block == 0 { first_stride } else { 1 };
            let reduced = Convolution::new(width, 1, 1).record(graph, x, relu)?;
            let filtered = Convolution::new(width, 3, stride).record(graph, reduced, relu)?;
            let expanded = Convolution::new(4 * width, 1, 1).record(graph, filtered, identity)?;
            if block == 0 {
                x = Convolution::new(4 * width, 1, stride).record(graph, x, identity)?;
            }
            x = graph.add(Relu::args(graph.add(Add::args(expanded, x))?.out))?.out;
        }
    }
    classifier(graph, x)
}

fn mobilenet_v2(graph: &Graph, image: Placeholder) -> Result<Placeholder> {
    let relu6 = Activation::clip(0.0, 6.0);
    let mut x = Convolution::new(32, 3, 2).record(graph, image, relu6)?;
    let stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)];
    for (stage, (width, blocks, first_stride)) in stages.into_iter().enumerate() {
        for block in 0..blocks {
            let expanded = if stage == 0 {
                x
            } else {
                Convolution::new(6 * x.shape()[1], 1, 1).record(graph, x, relu6)?
            };
            let (channels, stride) = (expanded.shape()[1], if block == 0 { first_stride } else { 1 });
            let depthwise = Convolution { groups: channels, ..Convolution::new(channels, 3, stride) };
            let filtered = depthwise.record(graph, expanded, relu6)?;
            let projected = Convolution::new(width, 1, 1).record(graph, filtered, Activation::identity())?;
            x = if block == 0 { projected } else { graph.add(Add::args(projected, x))?.out };
        }
    }
    classifier(graph, Convolution::new(1280, 1, 1).record(graph, x, relu6)?)
}

fn vit_s_encoder(graph: &Graph, mut x: Placeholder) -> Result<Placeholder> {
    const HEAD_FEATURES: usize = 64;
    const HEADS_FIRST: [usize; 4] = [0, 2, 1, 3];
    let (batch, tokens, width) = (x.shape()[0], x.shape()[1], x.shape()[2]);
    for _ in 0..12 {
        let normalized = graph.add(NativeLayerNorm::args(x, width, 1e-6))?.out;
        let heads = || {
            let projected = linear(graph, normalized, width)?;
            graph.permute(
                graph.reshape(projected, &[batch, tokens, width / HEAD_FEATURES, HEAD_FEATURES])?,
                &HEADS_FIRST,
            )
        };
        let attended = graph.add(ScaledDotProductAttention::args(heads()?, heads()?, heads()?))?.out;
        let attended = graph.reshape(graph.permute(attended, &HEADS_FIRST)?, &[batch, tokens, width])?;
        x = graph.add(Add::args(linear(graph, attended, width)?, x))?.out;

        let normalized = graph.add(NativeLayerNorm::args(x, width, 1e-6))?.out;
        let hidden = graph.add(Gelu::args(linear(graph, normalized, 4 * width)?))?.out;
        x = graph.add(Add::args(linear(graph, hidden, width)?, x))?.out;
    }
    Ok(x)
}
