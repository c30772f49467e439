//! Constant folding and copy propagation.

use polyop_handle::Result;
use polyop_ops::ops::Copy;

use crate::{evaluate::Evaluator, ir::Ir};

pub(super) fn run(ir: &mut Ir, evaluator: &mut Evaluator<'_>) -> Result<()> {
    for node in std::mem::take(&mut ir.nodes) {
        if !ir.is_pure(&node) {
            ir.nodes.push(node);
        } else if let Some(copy) = node.problem::<Copy>()
            && copy.input.dtype() == copy.out.dtype()
            && !ir.is_mutable(copy.input)
        {
            // If a layout calls for the copy after all, `lay_out` adds it again.
            ir.replace(ir.tensor_of(copy.out), copy.input)?;
        } else if !node.has_scalars && node.reads().all(|operand| ir.is_constant(operand)) {
            evaluator.evaluate(ir, node)?;
        } else {
            ir.nodes.push(node);
        }
    }
    Ok(())
}
