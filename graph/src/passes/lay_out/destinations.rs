//! Finds the tensors that can be written straight where they would otherwise be copied: into an output of the graph, or into their
//! slice of a `cat`.

use polyop_handle::Result;
use polyop_ops::{Operand, ops::Cat};

use crate::ir::{Ir, Node, Source, TensorId, ViewOp};

/// The most `cat`s that may lie one inside another, which bounds the depth of the recursion over them.
const MAX_NESTING: usize = 128;

/// A copy that may not be needed.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    /// The view of the tensor that would be copied.
    pub part: Operand,
    /// Where it would go, seen in the shape of the whole tensor.
    pub target: Operand,
    /// How many destinations there are, from this one outward.
    nesting: usize,
}

/// The parts of a `cat` that have elements, each with the slice of the result that it fills.
pub(super) fn slices_of_cat(ir: &mut Ir, node: &Node) -> Result<Vec<(Operand, Operand)>> {
    let Some(cat) = node.problem::<Cat>().filter(|cat| !cat.out.is_empty()) else { return Ok(Vec::new()) };
    let (dim, mut end) = (cat.out.axis("dim", cat.dim)?, 0);
    let with_slice = |part: Operand| {
        end += part.shape()[dim];
        Ok((part, ir.view(cat.out, [ViewOp::narrow(dim, end - part.shape()[dim]..end)])?))
    };
    cat.tensors.iter().copied().filter(|part| !part.is_empty()).map(with_slice).collect()
}

/// The destination of each tensor that has one. Outputs come first, and then the `cat`s from the last to the first.
pub(super) fn find(ir: &mut Ir, nodes: &[Node]) -> Result<Vec<Option<Destination>>> {
    let mut destinations = vec![None; ir.tensors.len()];
    for output in ir.outputs.clone() {
        let whole = ir.view_of_tensor(output.tensor, [])?;
        offer(ir, &mut destinations, output.value, whole)?;
    }
    for node in nodes.iter().rev() {
        if ir.is_pure(node) {
            slices_of_cat(ir, node)?
                .into_iter()
                .try_for_each(|(part, slice)| offer(ir, &mut destinations, part, slice))?;
        }
    }
    Ok(destinations)
}

/// Makes `place` the destination of the tensor under `part`, if it has none yet and `part` has all of it.
fn offer(ir: &mut Ir, destinations: &mut [Option<Destination>], part: Operand, place: Operand) -> Result<()> {
    let tensor: TensorId = ir.tensor_of(part);
    let nesting = 1 + destinations[ir.tensor_of(place)].map_or(0, |outer| outer.nesting);
    let is_free = matches!(ir.tensors[tensor].source, Source::Inner)
        && !ir.is_mutable(part)
        && destinations[tensor].is_none();
    if is_free
        && nesting <= MAX_NESTING
        && let Some(views) = ir.inverse_views(part)
    {
        destinations[tensor] = Some(Destination { part, target: ir.view(place, views)?, nesting });
    }
    Ok(())
}
