//! Dead-code elimination: drops the nodes that no output and no state depends on, and the auxiliary results that nothing reads.

use polyop_ops::{Access, Argument};

use crate::ir::{Ir, Source};

pub(super) fn run(ir: &mut Ir) {
    let mut is_live =
        Vec::from_iter(ir.tensors.iter().map(|tensor| matches!(tensor.source, Source::State(_))));
    ir.outputs.iter().for_each(|output| is_live[ir.tensor_of(output.value)] = true);

    let mut kept = Vec::new();
    for mut node in std::mem::take(&mut ir.nodes).into_iter().rev() {
        if !node.writes().any(|result| is_live[ir.tensor_of(result)]) {
            continue;
        }
        for (parameter, argument) in node.schema.parameters().iter().zip(&mut node.arguments) {
            let is_dead = argument
                .operands()
                .iter()
                .all(|&result| result.symbol().is_some() && !is_live[ir.tensor_of(result)]);
            if parameter.access() == Some(Access::Auxiliary) && is_dead {
                *argument = Argument::left_out(parameter);
            }
        }
        // A mutable tensor that a node writes in part must have been computed before.
        for (parameter, operand) in node.tensors() {
            is_live[ir.tensor_of(operand)] |= !parameter.is_result() || ir.is_mutable(operand);
        }
        kept.push(node);
    }
    kept.reverse();
    ir.nodes = kept;
}
