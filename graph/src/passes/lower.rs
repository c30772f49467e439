//! Canonicalization. Replaces a front by its core, so that the other passes need to know only a few operators.
//!
//! A front says itself what it lowers to: it is shown contiguous tensors, and the strides that it passes on are turned back into views.
//! Three more forms are made canonical here. Batch norm becomes `normalization`, and arithmetic with a fixed number the activation `linear`. A linear layer becomes a
//! convolution with one tap, since that core has the fullest epilogue, and both are the same product to a back end.

use polyop_handle::{Layout, Result};
use polyop_ops::{
    Activation, Number, Op, Operand, Planner, Scalar, Schema,
    elementwise::Map,
    normalization::NormalizationKind,
    ops::{
        Add, Binary, Conv, ConvBackward, Deconv, DeconvBackward, Div, Eltwise, EltwiseBackward, Gemm, Mul,
        NativeBatchNorm, Normalization, Sub,
    },
};

use crate::ir::{Ir, Node, ViewOp, view};

pub(super) fn run(ir: &mut Ir) -> Result<()> {
    let mut nodes = std::mem::take(&mut ir.nodes);
    for node in &mut nodes {
        if node.tensors().any(|(_, operand)| operand.is_empty()) {
            continue;
        }
        batch_norm_to_normalization(node);
        if ir.is_pure(node) {
            arithmetic_to_activation(node);
            front_to_core(ir, node)?;
            linear_to_conv(ir, node)?;
        }
    }
    ir.nodes = nodes;
    Ok(())
}

/// The value of a scalar that is the same in every call.
pub(super) fn known(scalar: Scalar) -> Option<f64> {
    scalar.known().map(Number::to_f64)
}

fn arithmetic_to_activation(node: &mut Node) {
    let number = |other: Operand| known(other.as_number()?);
    // Adding −0 changes nothing, not even the sign of a zero.
    let slope_and_offset = || match node {
        _ if node.is::<Add>() => {
            node.problem::<Add>().and_then(|it| Some((1.0, number(it.other)? * known(it.alpha)?)))
        }
        _ if node.is::<Sub>() => {
            node.problem::<Sub>().and_then(|it| Some((1.0, -number(it.other)? * known(it.alpha)?)))
        }
        _ if node.is::<Mul>() => Some((number(node.problem::<Mul>()?.other)?, -0.0)),
        _ => Some((number(node.problem::<Div>()?.other)?.recip(), -0.0))
            .filter(|&(slope, _)| (slope as f32).is_normal()),
    };
    if let (Some((slope, offset)), Some(input), Some(out)) =
        (slope_and_offset(), node.tensor("self"), node.tensor("out"))
        && input.dtype().is_float()
    {
        node.set_problem::<Eltwise>(Eltwise::problem(input, Activation::linear(slope, offset)).out(out));
    }
}

/// The two have the same kernels, but only `normalization` takes an activation.
fn batch_norm_to_normalization(node: &mut Node) {
    let Some(norm) = node.problem::<NativeBatchNorm>() else { return };
    // PyTorch's operator takes any momentum and epsilon, and the other does not.
    let is_in_range = known(norm.momentum).is_some_and(|it| (0.0..=1.0).contains(&it))
        && known(norm.eps).is_some_and(|it| it >= 0.0);
    if is_in_range && (norm.training || !norm.save_mean.is_present() && !norm.save_invstd.is_present()) {
        let general =
            Normalization::problem(norm.input, NormalizationKind::Batch).gamma(norm.weight).beta(norm.bias);
        let general =
            general.moving_mean(norm.running_mean).moving_variance(norm.running_var).training(norm.training);
        let general = general.momentum(norm.momentum).epsilon(norm.eps).invstd(true);
        node.set_problem::<Normalization>(
            general.out(norm.out).mean(norm.save_mean).variance(norm.save_invstd),
        );
    }
}

/// Whether a later pass has a use for this core.
fn is_wanted(core: &Schema) -> bool {
    let products =
        [Conv::schema(), Deconv::schema(), ConvBackward::schema(), DeconvBackward::schema(), Gemm::schema()];
    let elementwise = [Eltwise::schema(), EltwiseBackward::schema(), Binary::schema(), Map::schema()];
    products.contains(&core) || elementwise.contains(&core) || core == Normalization::schema()
}

fn front_to_core(ir: &mut Ir, node: &mut Node) -> Result<()> {
    if node.schema.core() == node.schema || !is_wanted(node.schema.core()) {
        return Ok(());
    }
    let mut shown = node.clone();
    for (parameter, operand) in shown.tensors_mut() {
        let spec = operand.with_layout(operand.to_contiguous()).with_aligned(true);
        *operand = Operand::symbolic(
            parameter.name(),
            spec,
            operand.symbol().expect("it is a tensor"),
            parameter.is_result(),
        );
    }
    let Ok((_, Some((schema, arguments)))) = Planner::describe(node.schema, ir.device, shown.arguments)
    else {
        return Ok(());
    };
    let mut core = Node { schema, arguments, ..node.clone() };

    // For each tensor of the core, the front's operand and the views that lead from that to it.
    let traced = |(_, lowered): (_, Operand)| {
        let (_, operand) = node.tensors().find(|(_, operand)| operand.symbol() == lowered.symbol())?;
        let views =
            view::views_between(&operand.to_contiguous(), &lowered).filter(|_| lowered.offset() == 0)?;
        Some((operand, view::simplified(views, &operand).ok()?))
    };
    let Some(origins) = core.tensors().map(traced).collect::<Option<Vec<_>>>() else { return Ok(()) };
    let writes_whole_tensors = core.tensors().zip(&origins).all(|((parameter, _), (operand, views))| {
        !parameter.is_result() || view::inverse(views, operand).is_some()
    });
    if !is_wanted(schema) || !writes_whole_tensors || core.writes().count() != node.writes().count() {
        return Ok(());
    }

    for ((parameter, lowered), (operand, views)) in core.tensors_mut().zip(origins) {
        if parameter.is_result() {
            *lowered = result_through(ir, operand, &views, lowered.to_contiguous())?;
        } else if !views.is_empty() {
            *lowered = ir.view(operand, views)?;
        }
    }
    *node = core;
    Ok(())
}

/// A result that a node can write in place of `views` of `result`, which have the layout `shape`. Results are whole tensors, so it is a
/// new one, and the old one becomes a view of that.
fn result_through(ir: &mut Ir, result: Operand, views: &[ViewOp], shape: Layout) -> Result<Operand> {
    if views.is_empty() {
        return Ok(result);
    }
    let new = ir.add_inner(result.dtype(), shape);
    let old = ir.view(new, view::inverse(views, &result).expect("the caller checked it"))?;
    ir.replace(ir.tensor_of(result), old).map(|()| new)
}

/// A linear layer is a `gemm` of rows by one matrix, if the matrix is a constant or a vector is added. It becomes a convolution of an
/// M × K × 1 input with an N × K × 1 weight.
fn linear_to_conv(ir: &mut Ir, node: &mut Node) -> Result<()> {
    let Some(gemm) = node.problem::<Gemm>() else { return Ok(()) };
    let is_unscaled = known(gemm.alpha) == Some(1.0) && known(gemm.beta) == Some(1.0);
    if !is_unscaled || gemm.trans_a || gemm.b.rank() != 2 || gemm.b.dtype() != gemm.a.dtype() {
        return Ok(());
    }
    let (last, shape) = (gemm.out.rank() - 1, gemm.out.shape());
    let bias = match gemm.c {
        None if ir.is_constant(gemm.b) => None,
        None => return Ok(()),
        Some(c) => {
            let c = ir.view(c, [ViewOp::Broadcast(shape.to_vec())])?;
            let Some(bias) = ir.as_vector(c, last)? else { return Ok(()) };
            Some(bias)
        }
    };
    let (n, k) = (shape[last], gemm.a.shape()[last]);
    let m = gemm.out.len() / n;
    let input = ir.view(gemm.a, [ViewOp::Reshape(vec![m, k, 1])])?;
    let transposition = (!gemm.trans_b).then(|| ViewOp::Permute(vec![1, 0]));
    let weight = ir.view(gemm.b, transposition.into_iter().chain([ViewOp::Reshape(vec![n, k, 1])]))?;
    let out =
        result_through(ir, gemm.out, &[ViewOp::Reshape(vec![m, n, 1])], Layout::contiguous(&[m, n, 1])?)?;
    node.set_problem::<Conv>(Conv::problem(input, weight).bias(bias).activation(gemm.activation).out(out));
    Ok(())
}
