//! The layout that each node would like for its results, given where its inputs lie.

use polyop_handle::{Device, Layout, Result};
use polyop_ops::{
    Argument, Operand, Planner,
    ops::{Conv, ConvBackward, Deconv, DeconvBackward},
    products::ScaledConv,
};

use crate::{
    ir::{Ir, Node, TensorId, is_written, view},
    passes::chains::compute_type,
};

pub(super) fn is_convolution(node: &Node) -> bool {
    node.is::<Conv>()
        || node.is::<ScaledConv>()
        || node.is::<Deconv>()
        || node.is::<ConvBackward>()
        || node.is::<DeconvBackward>()
}

fn layout_of(ir: &Ir, operand: Operand) -> Layout {
    ir.locate(operand).expect("the node's inputs have been located").layout
}

/// What the call on its own would allocate, for each tensor that `node` writes.
pub(super) fn as_allocated(ir: &Ir, node: &Node) -> Result<Vec<Layout>> {
    if compute_type(node).is_some() {
        return Ok(node
            .writes()
            .map(|result| following_inputs(ir, node, result).unwrap_or(result.to_contiguous()))
            .collect());
    }
    let mut shown = node.clone();
    for (parameter, operand) in shown.tensors_mut().filter(|(parameter, _)| !parameter.is_result()) {
        let spec = operand.with_layout(layout_of(ir, *operand));
        *operand = Operand::symbolic(parameter.name(), spec, 0, operand.is_writable());
    }
    let parameters = node.schema.parameters();
    for (parameter, argument) in parameters.iter().zip(&mut shown.arguments) {
        if parameter.is_result() && !argument.is_none() {
            *argument = Argument::left_out(parameter);
        }
    }
    let (described, _) =
        Planner::describe(node.schema, ir.device, shown.arguments).map_err(|error| node.name.blame(error))?;
    let pairs = parameters.iter().zip(node.arguments.iter().zip(&described));
    let pairs = pairs.flat_map(|(parameter, (ours, theirs))| {
        ours.operands().iter().zip(theirs.operands()).map(move |it| (parameter, it))
    });
    let written =
        pairs.filter(|(parameter, (ours, _))| ours.symbol().is_some() && is_written(parameter, ours));
    Ok(written.map(|(_, (_, described))| described.to_dense()).collect())
}

/// The order of the dimensions in an input that has all elements of `result`. Where inputs differ, channels-last wins.
fn following_inputs(ir: &Ir, node: &Node, result: Operand) -> Option<Layout> {
    let is_whole = |layout: &Layout| layout.shape() == result.shape() && !layout.may_overlap_itself();
    let layouts =
        node.reads().map(|operand| layout_of(ir, operand)).filter(is_whole).map(|layout| layout.to_dense());
    layouts.min_by_key(|layout| !layout.is_channels_last())
}

/// As [`as_allocated`], but with feature maps channels-last, which is the quicker layout for convolutions on every device. Other
/// operators keep the layout of their input, so it spreads from there.
pub(super) fn preferred(ir: &Ir, node: &Node, graph_has_images: bool) -> Result<Vec<Layout>> {
    let mut layouts = as_allocated(ir, node)?;
    let is_nhwc = |name| node.tensor(name).is_some_and(|it| layout_of(ir, it).to_dense().is_channels_last());
    // On a GPU, a weight's gradient is quickest in the order of the feature maps too. The CPU transposes it in the epilogue.
    let follows_maps = ir.device != Device::Cpu && is_nhwc("input") && is_nhwc("grad_output");
    let weight = node.tensor("grad_weight").filter(|_| follows_maps);
    let by_channels =
        [node.tensor("out"), node.tensor("grad_input"), weight].map(|it| it.and_then(|it| it.symbol()));
    for (layout, result) in layouts.iter_mut().zip(node.writes()) {
        // The gradient of a global pooling, for example, has only broadcast inputs to follow.
        let follows_nothing = compute_type(node).is_some() && following_inputs(ir, node, result).is_none();
        if is_convolution(node) && by_channels.contains(&result.symbol())
            || follows_nothing && graph_has_images && result.rank() == 4
        {
            *layout = layout.to_channels_last();
        }
    }
    Ok(layouts)
}

/// `layout`, unless a reshape of `tensor` would then need a copy that another layout avoids. Attention's result is the usual case: it
/// is written with its heads side by side, as the next linear layer reads it.
pub(super) fn avoiding_copies(ir: &Ir, tensor: TensorId, layout: Layout) -> Layout {
    let better = ir.tensors[tensor].refs.iter().find_map(|&index| {
        let views = &ir.refs[index].views;
        let before_reshape = &views[..view::apply_all(views, &layout).err()?];
        let contiguous = *view::shapes(before_reshape, &layout).ok()?.last()?;
        view::apply_all(&view::inverse(before_reshape, &layout)?, &contiguous).ok()
    });
    better.map_or(layout, |(better, _)| better)
}
