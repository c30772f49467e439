//! A ResNet of any depth, with the names that timm and torchvision give its weights.
//!
//! It is recorded as its plain layers. Make folds the batch norms, fuses the residuals and the ReLUs, and places the feature maps.

use anyhow::Result;
use polyop::{
    Config, Constant, DType, Device, Graph, GraphArgs, GraphInstance, Handle, Layout, Placeholder, Tensor,
    Transfer,
    ops::{Add, Conv, Linear, MaxPool2d, Mean, NativeBatchNorm, Relu},
};

use crate::weights::Weights;

/// The network while it is recorded.
struct Layers {
    graph: Graph,
    weights: Weights,
}

impl Layers {
    fn constant(&mut self, layer: &str, name: &str) -> Result<Constant> {
        Ok(self.weights.take(&format!("{layer}.{name}"))?.to(self.graph.device())?.into_constant())
    }

    fn conv(&mut self, name: &str, x: Placeholder, stride: usize) -> Result<Placeholder> {
        let weight = self.constant(name, "weight")?;
        Ok(self.graph.add(Conv::args(x, &weight).strides(stride).padding(weight.shape()[2] / 2))?.out)
    }

    fn norm(&mut self, name: &str, x: Placeholder) -> Result<Placeholder> {
        let [weight, bias, mean, variance] =
            ["weight", "bias", "running_mean", "running_var"].map(|part| self.constant(name, part));
        let (weight, bias, mean, variance) = (weight?, bias?, mean?, variance?);
        let args = NativeBatchNorm::args(x, false, 0.1, 1e-5).weight(&weight).bias(&bias);
        Ok(self.graph.add(args.running_mean(&mean).running_var(&variance))?.out)
    }

    fn relu(&self, x: Placeholder) -> Result<Placeholder> {
        Ok(self.graph.add(Relu::args(x))?.out)
    }

    /// A basic block of two convolutions, or a bottleneck of three. The stride is that of its first 3 × 3 convolution.
    fn block(&mut self, name: &str, input: Placeholder, stride: usize) -> Result<Placeholder> {
        let (depth, mut x) = (if self.weights.has(&format!("{name}.conv3.weight")) { 3 } else { 2 }, input);
        for index in 1..=depth {
            x = self.conv(&format!("{name}.conv{index}"), x, if index == depth - 1 { stride } else { 1 })?;
            x = self.norm(&format!("{name}.bn{index}"), x)?;
            x = if index < depth { self.relu(x)? } else { x };
        }
        let mut shortcut = input;
        if self.weights.has(&format!("{name}.downsample.0.weight")) {
            shortcut = self.conv(&format!("{name}.downsample.0"), shortcut, stride)?;
            shortcut = self.norm(&format!("{name}.downsample.1"), shortcut)?;
        }
        self.relu(self.graph.add(Add::args(x, shortcut))?.out)
    }

    fn network(&mut self, image: Placeholder) -> Result<Placeholder> {
        let mut x = self.conv("conv1", image, 2)?;
        x = self.norm("bn1", x)?;
        x = self.graph.add(MaxPool2d::args(self.relu(x)?, 3).stride(2).padding(1))?.out;
        for stage in 1..=4 {
            for index in 0.. {
                let name = format!("layer{stage}.{index}");
                if !self.weights.has(&format!("{name}.conv1.weight")) {
                    break;
                }
                x = self.block(&name, x, if stage > 1 && index == 0 { 2 } else { 1 })?;
            }
        }
        let features = self.graph.add(Mean::args(x).dim([2, 3]))?.out;
        let (weight, bias) = (self.constant("fc", "weight")?, self.constant("fc", "bias")?);
        Ok(self.graph.add(Linear::args(features, &weight).bias(&bias))?.out)
    }
}

/// The network, made for one image of one size.
pub struct ResNet(GraphInstance);

impl ResNet {
    /// For channels-last images of 1 × 3 × `size` × `size`.
    pub fn new(weights: Weights, size: usize, device: Device, config: &Config) -> Result<Self> {
        let mut layers = Layers { graph: Graph::new(device), weights };
        let image = layers.graph.input(DType::F32, Layout::channels_last(&[1, 3, size, size])?);
        let logits = layers.network(image)?;
        layers.graph.output(logits)?;
        Ok(Self(layers.graph.make_with(&Handle::new(), config)?))
    }

    /// The score of each class, on the network's device, for an `image` on any device.
    pub fn logits(&self, image: &Tensor) -> Result<Tensor> {
        let image = image.to(self.0.device())?;
        Ok(self.0.run(GraphArgs::new(&[image.view()]))?.remove(0))
    }
}

/// The network's input for a square of RGB pixels: ImageNet's mean and spread are taken out of each channel.
pub fn image(pixels: &[u8], size: usize) -> Result<Tensor> {
    let channels = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)].into_iter().cycle();
    let values =
        pixels.iter().zip(channels).map(|(&byte, (mean, spread))| (f32::from(byte) / 255.0 - mean) / spread);
    Ok(Tensor::from_vec(values.collect(), &[1, size, size, 3])?.permute(&[0, 3, 1, 2])?)
}
