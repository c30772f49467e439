//! Batch-norm folding. Moves a constant scale and shift for each channel into the weight and the bias of the product before it:
//!
//! ```text
//! (x * w + b)·scale + shift  =  x * (w·scale) + (b·scale + shift)
//! ```
//!
//! Batch norm in inference is such a map, and so is arithmetic with a constant vector or a number. A batch norm that follows no product
//! becomes a multiply-add, which can then join a chain of element-wise operators.

use polyop_handle::{DType, Layout, Result};
use polyop_ops::{
    Activation, Argument, Attribute, NodeName, Operand,
    activation::Function,
    elementwise::{BinaryAlgorithm, Expr, Expressions, Map},
    normalization::NormalizationKind,
    ops::{Binary, Conv, Deconv, Eltwise, InnerProduct, Normalization},
};

use super::{
    formulas,
    lower::known,
    neighbours::{Consumer, Merging},
};
use crate::{
    evaluate::Evaluator,
    ir::{Ir, Node, ViewOp},
};

/// `x·scale + shift` along dimension 1, as a node states it. Its tensors are constant vectors.
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
enum Affine {
    BatchNorm {
        gamma: Option<Operand>,
        beta: Option<Operand>,
        mean: Operand,
        variance: Operand,
        epsilon: f64,
    },
    /// `x` with `alpha·vector`, by addition, subtraction, multiplication or division.
    Arithmetic {
        algorithm: BinaryAlgorithm,
        vector: Operand,
        alpha: f64,
    },
    Numbers {
        scale: f64,
        shift: f64,
    },
}

impl Affine {
    /// The scale, unless it is 1, and the shift, unless it is 0.
    fn formulas<'a>(&self, map: &'a Expressions) -> (Option<Expr<'a>>, Option<Expr<'a>>) {
        match *self {
            Self::BatchNorm { gamma, beta, mean, variance, epsilon } => {
                let variance = map.read(variance) + epsilon;
                // As in PyTorch, a channel with no variance and no epsilon is left with its beta.
                let scale = variance.eq(0.0).select(0.0, map.read_or(gamma, 1.0) / variance.sqrt());
                (Some(scale), Some(map.read_or(beta, 0.0) - map.read(mean) * scale))
            }
            Self::Arithmetic { algorithm, vector, alpha } => {
                let vector = map.read(vector) * alpha;
                match algorithm {
                    BinaryAlgorithm::Add => (None, Some(vector)),
                    BinaryAlgorithm::Sub => (None, Some(-vector)),
                    BinaryAlgorithm::Mul => (Some(vector), None),
                    _ => (Some(1.0 / vector), None),
                }
            }
            Self::Numbers { scale, shift } => {
                ((scale != 1.0).then(|| map.constant(scale)), (shift != 0.0).then(|| map.constant(shift)))
            }
        }
    }

    /// That of a batch norm with constant moving statistics, whose other results nothing reads.
    fn of_batch_norm(ir: &Ir, node: &Node) -> Option<Self> {
        let norm = node
            .problem::<Normalization>()
            .filter(|it| it.kind == NormalizationKind::Batch && !it.training)?;
        let (mean, variance) = norm.moving_mean.zip(norm.moving_variance)?;
        let is_constant = [norm.gamma, norm.beta, Some(mean), Some(variance)]
            .into_iter()
            .flatten()
            .all(|it| ir.is_constant(it));
        // Scalars that are out of range are left for the call to refuse.
        let epsilon = known(norm.epsilon).filter(|&epsilon| epsilon >= 0.0)?;
        known(norm.momentum).filter(|momentum| (0.0..=1.0).contains(momentum))?;
        let is_foldable =
            is_constant && node.writes().count() == 1 && ir.is_pure(node) && !norm.input.is_empty();
        is_foldable.then_some(Self::BatchNorm { gamma: norm.gamma, beta: norm.beta, mean, variance, epsilon })
    }

    /// What `consumer` does to the channels of its producer, with the activation that it applies afterwards.
    fn of_consumer(ir: &mut Ir, consumer: &Consumer) -> Result<Option<(Self, Activation)>> {
        let (node, is_input) =
            (&consumer.node, |operand: Operand| operand.symbol() == consumer.input.symbol());
        if let Some(eltwise) = node.problem::<Eltwise>() {
            let (function, [scale, shift, _]) = eltwise.activation.reduced();
            return Ok((function == Function::Linear)
                .then_some((Self::Numbers { scale, shift }, Activation::identity())));
        }
        let Some(binary) = node.problem::<Binary>() else {
            let has_same_channels =
                node.tensor("input").is_some_and(is_input) && keeps_channels(consumer, ir);
            return Ok(Self::of_batch_norm(ir, node).filter(|_| has_same_channels).zip(node.activation()));
        };
        let (algorithm, alpha) = (binary.algorithm, known(binary.alpha));
        let other = match algorithm {
            BinaryAlgorithm::Max | BinaryAlgorithm::Min => None,
            _ if is_input(binary.a) => Some(binary.b),
            BinaryAlgorithm::Add | BinaryAlgorithm::Mul if alpha == Some(1.0) => Some(binary.a),
            _ => None,
        };
        let Some((other, alpha)) = other.filter(|&other| ir.is_constant(other)).zip(alpha) else {
            return Ok(None);
        };
        let other = consumer.pull_back(ir, other)?;
        Ok(ir
            .as_vector(other, 1)?
            .map(|vector| (Self::Arithmetic { algorithm, vector, alpha }, binary.activation)))
    }
}

/// Whether dimension 1 of what `consumer` reads is dimension 1 of its producer's result.
fn keeps_channels(consumer: &Consumer, ir: &Ir) -> bool {
    let (seen, whole) = (consumer.input, ir.tensors[ir.tensor_of(consumer.input)].spec);
    let are_reshapes = consumer.inverse_views.iter().all(|view| matches!(view, ViewOp::Reshape(_)));
    are_reshapes && seen.shape().get(..2) == whole.shape().get(..2)
}

pub(super) fn run(ir: &mut Ir, evaluator: &mut Evaluator<'_>) -> Result<()> {
    let mut merging = Merging::new(ir);
    for position in 0..merging.nodes.len() {
        let Some(mut node) = merging.nodes[position].take() else { continue };
        while takes_scales(ir, &node)
            && let Some(consumer) = merging.consumer(ir, &node)
            && let Some((affine, activation)) = Affine::of_consumer(ir, &consumer)?
        {
            fold_into(ir, evaluator, &mut node, &affine)?;
            node.set("activation", Argument::Attribute(Attribute::Activation(activation)));
            merging.merge(ir, &mut node, &consumer)?;
        }
        merging.nodes[position] = Some(node);
    }
    merging.finish(ir);
    Ok(())
}

/// Whether `node` is a product with a constant weight and bias, and nothing else in its epilogue. A weight that is narrower than the
/// result would lose the precision of its scales.
fn takes_scales(ir: &Ir, node: &Node) -> bool {
    (node.is::<Conv>() || node.is::<Deconv>() || node.is::<InnerProduct>())
        && ["weight", "bias"]
            .into_iter()
            .filter_map(|name| node.tensor(name))
            .all(|it| ir.is_constant(it) && !it.is_empty())
        && node.tensor("weight").map(|it| it.dtype()) == node.tensor("out").map(|it| it.dtype())
        && node.tensor("residual").is_none()
        && node.activation().is_some_and(Activation::is_identity)
}

/// A new constant with the values that `formula` gives, computed in the precision that suits `dtype`.
fn compute(
    (ir, evaluator, name): (&mut Ir, &mut Evaluator<'_>, NodeName),
    dtype: DType,
    layout: Layout,
    formula: impl for<'a> FnOnce(&'a Expressions) -> Option<Expr<'a>>,
) -> Result<Option<Operand>> {
    let map = Expressions::new(dtype);
    let Some(value) = formula(&map) else { return Ok(None) };
    let result = ir.add_inner(dtype, layout);
    map.write(result, value);
    evaluator.evaluate(ir, Node::new::<Map>(name, map.compile()?)).map(|()| Some(result))
}

fn fold_into(ir: &mut Ir, evaluator: &mut Evaluator<'_>, product: &mut Node, affine: &Affine) -> Result<()> {
    let [weight, out] = ["weight", "out"].map(|name| product.tensor(name).expect("a product has it"));
    let (name, dtype, channels) = (product.name, weight.dtype(), Layout::contiguous(&out.shape()[1..2])?);

    let old_bias = product.tensor("bias");
    let bias = compute((ir, evaluator, name), dtype, channels, |map| {
        let (scale, shift) = affine.formulas(map);
        let scaled = old_bias.map(|bias| scale.map_or(map.read(bias), |scale| map.read(bias) * scale));
        scaled.into_iter().chain(shift).reduce(|scaled, shift| scaled + shift)
    })?;
    product.set("bias", bias.map_or(Argument::None, Argument::Tensor));

    let Some(scale) =
        compute((ir, evaluator, name), dtype.accumulator(), channels, |map| affine.formulas(map).0)?
    else {
        return Ok(());
    };
    // The weight as groups × input channels × filters × taps, with a 1 for the input channels where they come after the filters.
    let (groups, inputs) =
        product.problem::<Deconv>().map_or((1, 1), |deconv| (deconv.groups as usize, weight.shape()[0]));
    let (inputs, filters) = (inputs / groups, channels.len() / groups);
    let shape = [groups, inputs, filters, weight.len() / (groups * inputs * filters)];
    let grouped = ir.view(weight, [ViewOp::Reshape(shape.to_vec())])?;
    let scale = ir.view(scale, [ViewOp::Reshape(vec![groups, 1, filters, 1])])?;
    let scaled = compute((ir, evaluator, name), dtype, Layout::contiguous(&shape)?, |map| {
        Some(map.read(grouped) * map.read(scale))
    })?;
    let scaled = ir.view(scaled.expect("it has a formula"), [ViewOp::Reshape(weight.shape().to_vec())])?;
    product.set("weight", Argument::Tensor(scaled));
    Ok(())
}

/// The scale and the shift of `node` as new constants of `shape`, if it is a batch norm with constant moving statistics.
pub(super) fn batch_norm_coefficients(
    ir: &mut Ir,
    evaluator: &mut Evaluator<'_>,
    node: &Node,
    shape: &[usize],
) -> Result<Option<[Operand; 2]>> {
    let Some(affine) = Affine::of_batch_norm(ir, node) else { return Ok(None) };
    let input = node.tensor("input").expect("a norm has it");
    let (dtype, channels) = (input.dtype().accumulator(), Layout::contiguous(&input.shape()[1..2])?);
    let scale = compute((ir, evaluator, node.name), dtype, channels, |map| affine.formulas(map).0)?;
    let shift = compute((ir, evaluator, node.name), dtype, channels, |map| affine.formulas(map).1)?;
    let [scale, shift] =
        [scale, shift].map(|it| ir.view(it.expect("a norm has both"), [ViewOp::Reshape(shape.to_vec())]));
    Ok(Some([scale?, shift?]))
}

/// Turns each remaining batch norm with constant moving statistics into a multiply-add.
pub(super) fn lower_batch_norms(ir: &mut Ir, evaluator: &mut Evaluator<'_>) -> Result<()> {
    let mut nodes = std::mem::take(&mut ir.nodes);
    for node in &mut nodes {
        let Some(norm) = node.problem::<Normalization>() else { continue };
        // The channels, and then a 1 for each later dimension.
        let shape = Vec::from_iter(
            (1..norm.input.rank()).map(|dim| if dim == 1 { norm.input.shape()[1] } else { 1 }),
        );
        if let Some([scale, shift]) = batch_norm_coefficients(ir, evaluator, node, &shape)? {
            let map = Expressions::new(scale.dtype());
            let normalized = map.read(norm.input) * map.read(scale) + map.read(shift);
            map.write(norm.out, formulas::activation(norm.activation, normalized));
            node.set_problem::<Map>(map.compile()?);
        }
    }
    ir.nodes = nodes;
    Ok(())
}
