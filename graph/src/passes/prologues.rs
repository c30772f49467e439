//! Prologue fusion. A pointwise convolution takes in the scaling of the channels that gives its input: the batch norm and the ReLU of
//! a DenseNet or a pre-activation ResNet, or the gate of a squeeze-and-excitation block. That input is then never stored.

use polyop_handle::{Device, Result};
use polyop_ops::{
    Activation, Operand,
    elementwise::BinaryAlgorithm,
    ops::{Binary, Conv, conv},
    products::{ScaledConv, ScaledConvProblem},
};

use super::{lower::known, neighbours::Merging, scales::batch_norm_coefficients};
use crate::{
    evaluate::Evaluator,
    ir::{Ir, Node, ViewOp},
};

/// With fewer pixels in all, a convolution is quicker as a GEMV, which has no prologue.
const MIN_PIXELS: usize = 16;

/// `activation(input·scale + shift)`, where the coefficients are images × channels, or 1 × channels.
struct Scaling {
    input: Operand,
    scale: Operand,
    shift: Option<Operand>,
    activation: Activation,
}

impl Scaling {
    fn of(ir: &mut Ir, evaluator: &mut Evaluator<'_>, node: &Node) -> Result<Option<Self>> {
        let (Some(out), Some(activation)) = (node.tensor("out"), node.activation()) else { return Ok(None) };
        let channels = out.shape()[1];
        if let Some([scale, shift]) = batch_norm_coefficients(ir, evaluator, node, &[1, channels])? {
            let input = node.tensor("input").expect("a norm has it");
            return Ok(Some(Self { input, scale, shift: Some(shift), activation }));
        }
        let Some(product) = node.problem::<Binary>() else { return Ok(None) };
        let is_gated = |&[input, gate]: &[Operand; 2]| {
            let is_per_channel = gate.rank() == out.rank()
                && gate.shape()[1] == channels
                && gate.len() == gate.shape()[0] * channels;
            is_per_channel
                && input.shape() == out.shape()
                && [input, gate].iter().all(|it| it.dtype() == out.dtype())
        };
        let is_product = product.algorithm == BinaryAlgorithm::Mul && known(product.alpha) == Some(1.0);
        let factors = [[product.a, product.b], [product.b, product.a]].into_iter().find(is_gated);
        let Some([input, gate]) = factors.filter(|_| is_product) else { return Ok(None) };
        let scale = ir.view(gate, [ViewOp::Reshape(gate.shape()[..2].to_vec())])?;
        Ok(Some(Self { input, scale, shift: None, activation }))
    }
}

fn takes_a_prologue(conv: &conv::Problem) -> bool {
    let (input, weight) = (conv.input, conv.weight);
    let is_pointwise = weight.shape()[2..].iter().all(|&taps| taps == 1)
        && conv.strides.iter().all(|&stride| stride == 1)
        && input.shape()[2..] == conv.out.shape()[2..];
    is_pointwise
        && conv.groups == 1
        && input.dtype() == input.dtype().accumulator()
        && input.len() >= MIN_PIXELS * input.shape()[1].max(1)
}

pub(super) fn run(ir: &mut Ir, evaluator: &mut Evaluator<'_>) -> Result<()> {
    // Only the CPU has the fused kernel. Elsewhere the scaling is better off in a chain of element-wise operators.
    if ir.device != Device::Cpu {
        return Ok(());
    }
    let mut merging = Merging::new(ir);
    let Merging { nodes, uses } = &mut merging;
    for position in 0..nodes.len() {
        let Some(conv) = nodes[position].as_ref().and_then(Node::problem::<Conv>).filter(takes_a_prologue)
        else {
            continue;
        };
        let scaled = ir.tensor_of(conv.input);
        if ir.resolve(conv.input).views.is_empty()
            && !ir.is_mutable(conv.input)
            && uses.only_reader(scaled) == Some(position)
            && let &[from] = &uses.writers[scaled][..]
            && let Some(producer) = nodes[from].clone()
            && producer.tensor("out").is_some_and(|out| ir.tensor_of(out) == scaled)
            && uses.can_delay(ir, &producer, from, position)
            && let Some(Scaling { input, scale, shift, activation }) = Scaling::of(ir, evaluator, &producer)?
        {
            nodes[from] = None;
            let node = nodes[position].as_mut().expect("it is the convolution");
            let fused =
                ScaledConvProblem::before(&conv, input, scale).shift(shift).input_activation(activation);
            node.set_problem::<ScaledConv>(fused);
            node.absorb(&producer);
        }
    }
    merging.finish(ir);
    Ok(())
}
