//! Horizontal fusion. Convolutions and linear layers that differ only in their constant filters, such as the query, key and value
//! projections of attention, become one product with all the filters. Their results become slices of its channels.

use std::collections::HashMap;

use polyop_handle::{Layout, Result};
use polyop_ops::{
    Activation, Ints, NodeName, Operand,
    ops::{Cat, Conv, conv},
};

use crate::{
    evaluate::Evaluator,
    ir::{Ir, Node, TensorRef, ViewOp},
};

/// What products must have in common.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    input: TensorRef,
    filter_shape: Vec<usize>,
    has_bias: bool,
    windows: [Ints; 4],
    activation: Activation,
}

fn likeness(ir: &Ir, node: &Node) -> Option<Likeness> {
    let conv = node.problem::<Conv>().filter(|conv| conv.groups == 1 && conv.residual.is_none())?;
    let has_constant_filters =
        conv.bias.into_iter().chain([conv.weight]).all(|it| ir.is_constant(it) && !it.is_empty());
    (has_constant_filters && ir.is_pure(node) && !ir.is_mutable(conv.input)).then(|| Likeness {
        input: ir.resolve(conv.input).clone(),
        filter_shape: conv.weight.shape()[1..].to_vec(),
        has_bias: conv.bias.is_some(),
        windows: [conv.strides, conv.padding_begin, conv.padding_end, conv.dilation],
        activation: conv.activation,
    })
}

pub(super) fn run(ir: &mut Ir, evaluator: &mut Evaluator<'_>) -> Result<()> {
    // Each group takes the position of its first node.
    let (mut groups, mut positions) = (Vec::<Vec<Node>>::new(), HashMap::new());
    for node in std::mem::take(&mut ir.nodes) {
        let position = likeness(ir, &node)
            .map_or(groups.len(), |likeness| *positions.entry(likeness).or_insert(groups.len()));
        match groups.get_mut(position) {
            Some(group) => group.push(node),
            None => groups.push(vec![node]),
        }
    }
    for mut group in groups {
        let others = group.split_off(1);
        if !others.is_empty() {
            merge(ir, evaluator, &mut group[0], &others)?;
        }
        ir.nodes.append(&mut group);
    }
    Ok(())
}

/// The constants `parts`, one after another along their first dimension.
fn joined(
    ir: &mut Ir,
    evaluator: &mut Evaluator<'_>,
    name: NodeName,
    parts: Vec<Operand>,
) -> Result<Option<Operand>> {
    let Some(&first) = parts.first() else { return Ok(None) };
    let shape = [&[parts.iter().map(|part| part.shape()[0]).sum()], &first.shape()[1..]].concat();
    let out = ir.add_inner(first.dtype(), Layout::contiguous(&shape)?);
    evaluator.evaluate(ir, Node::new::<Cat>(name, Cat::problem(parts).out(out))).map(|()| Some(out))
}

fn merge(ir: &mut Ir, evaluator: &mut Evaluator<'_>, first: &mut Node, others: &[Node]) -> Result<()> {
    let all: Vec<conv::Problem> =
        [&*first].into_iter().chain(others).filter_map(Node::problem::<Conv>).collect();
    let weight = joined(ir, evaluator, first.name, all.iter().map(|conv| conv.weight).collect())?
        .expect("there are weights");
    let bias = joined(ir, evaluator, first.name, all.iter().filter_map(|conv| conv.bias).collect())?;

    let mut shape = all[0].out.shape().to_vec();
    shape[1] = weight.shape()[0];
    let out = ir.add_inner(weight.dtype(), Layout::contiguous(&shape)?);
    let mut start = 0;
    for conv in &all {
        let channels = start..start + conv.out.shape()[1];
        start = channels.end;
        let slice = ir.view(out, [ViewOp::narrow(1, channels)])?;
        ir.replace(ir.tensor_of(conv.out), slice)?;
    }
    first.set_problem::<Conv>(all[0].clone().weight(weight).bias(bias).out(out));
    others.iter().for_each(|other| first.absorb(other));
    Ok(())
}
