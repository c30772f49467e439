//! Epilogue fusion. A product takes in the bias and the residual that are added to its result, and then a product, a norm or a binary
//! operator takes in the activation behind it. Views may stand between them, as they do around a transformer's linear layers.

use polyop_handle::Result;
use polyop_ops::{
    Activation, Argument, Attribute, Operand, Scalar,
    elementwise::BinaryAlgorithm,
    ops::{Binary, Conv, Deconv, Eltwise, Gemm, InnerProduct, Normalization},
};

use super::{
    lower::known,
    neighbours::{Consumer, Merging},
};
use crate::ir::{Ir, Node};

pub(super) fn run(ir: &mut Ir) -> Result<()> {
    let mut merging = Merging::new(ir);
    for position in 0..merging.nodes.len() {
        let Some(mut node) = merging.nodes[position].take() else { continue };
        let mut runs_at = position;
        if has_free_epilogue(&node)
            && let Some(consumer) = merging.consumer(ir, &node)
        {
            if let Some(eltwise) = consumer.node.problem::<Eltwise>() {
                node.set("activation", Argument::Attribute(Attribute::Activation(eltwise.activation)));
                merging.merge(ir, &mut node, &consumer)?;
            } else if merging.uses.can_delay(ir, &node, position, consumer.position)
                && take_addend(ir, &mut node, &consumer)?
            {
                // The addend may not exist any sooner. The loop meets the node again there, and fuses what follows.
                runs_at = consumer.position;
                merging.merge(ir, &mut node, &consumer)?;
            }
        }
        merging.nodes[runs_at] = Some(node);
    }
    merging.finish(ir);
    Ok(())
}

/// Whether `node` has an epilogue that applies no activation yet.
fn has_free_epilogue(node: &Node) -> bool {
    let is_product =
        node.is::<Conv>() || node.is::<Deconv>() || node.is::<InnerProduct>() || node.is::<Gemm>();
    (is_product || node.is::<Normalization>() || node.is::<Binary>())
        && node.activation().is_some_and(Activation::is_identity)
}

/// What `consumer` adds to the result that it reads, if that is all that it does before its activation.
fn addend(consumer: &Consumer) -> Option<Operand> {
    let sum = consumer
        .node
        .problem::<Binary>()
        .filter(|it| it.algorithm == BinaryAlgorithm::Add && known(it.alpha) == Some(1.0))?;
    Some(if sum.a.symbol() == consumer.input.symbol() { sum.b } else { sum.a })
}

/// Gives `product` the addend and the activation of `consumer`, if it has room for them.
fn take_addend(ir: &mut Ir, product: &mut Node, consumer: &Consumer) -> Result<bool> {
    let Some(addend) = addend(consumer) else { return Ok(false) };
    let addend = consumer.pull_back(ir, addend)?;
    let has_bias_parameter = product.is::<Conv>() || product.is::<Deconv>() || product.is::<InnerProduct>();
    if has_bias_parameter
        && product.tensor("bias").is_none()
        && let Some(bias) = ir.as_vector(addend, 1)?
    {
        product.set("bias", Argument::Tensor(bias));
    } else if product.is::<Conv>() && product.tensor("residual").is_none() {
        product.set("residual", Argument::Tensor(addend));
    } else if product.is::<Gemm>() && product.tensor("c").is_none() {
        product.set("c", Argument::Tensor(addend));
        product.set("beta", Argument::Scalar(Scalar::fixed(1.0)));
    } else {
        return Ok(false);
    }
    product.set(
        "activation",
        Argument::Attribute(Attribute::Activation(consumer.node.activation().expect("`binary` has one"))),
    );
    Ok(true)
}
