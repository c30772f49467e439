//! Turns the symbolic operands of nodes into places in memory, which is all that the planner needs.

use std::collections::HashMap;

use polyop_handle::{Constant, Result};
use polyop_ops::{
    Access, Argument, CoreCall, Operand, Storage,
    elementwise::{Expressions, Map, map_arguments},
};

use crate::ir::{Ir, Location, Node, Source, TensorId};

/// The constants that `nodes` use, each once, and the index of each among them.
pub(crate) fn constants(ir: &Ir, nodes: &[Node]) -> (Vec<Constant>, HashMap<TensorId, usize>) {
    let (mut constants, mut indices) = (Vec::new(), HashMap::new());
    for tensor in nodes.iter().flat_map(Node::reads).map(|operand| ir.tensor_of(operand)) {
        if let Source::Constant(constant) = &ir.tensors[tensor].source {
            indices.entry(tensor).or_insert_with(|| {
                constants.push(constant.clone());
                constants.len() - 1
            });
        }
    }
    (constants, indices)
}

/// `node` on placed operands. `storage` gives the memory of a tensor that owns some, and the bytes from the start of that.
pub(crate) fn placed(
    ir: &Ir,
    node: &Node,
    storage: impl Fn(TensorId) -> (Storage, isize),
) -> Result<CoreCall> {
    let (mut node, written) = (node.clone(), Vec::from_iter(node.writes().map(|operand| ir.locate(operand))));
    let place_of = |location: Location| (storage(location.owner), location.offset, location.layout);
    let written = Vec::from_iter(written.into_iter().flatten().map(place_of));
    for (parameter, operand) in node.tensors_mut() {
        let location = ir.locate(*operand).expect("copies were added where views need them");
        let (owner, (storage, start)) = (ir.tensors[location.owner].spec, storage(location.owner));
        let spec = owner.with_layout(location.layout);
        let offset = start + location.offset * spec.dtype().size_in_bytes() as isize;
        // An operator may insist that what it could update is writable, even where it then only reads it.
        let may_update = parameter.access() == Some(Access::Update) && operand.is_writable();
        // An input that a result replaces is writable too, which is how an operator knows that it works in place.
        *operand = Operand::placed(
            parameter.name(),
            spec,
            storage,
            offset,
            written.contains(&place_of(location)) || may_update,
        );
    }
    if let Some(problem) = node.problem::<Map>() {
        node.set_problem::<Map>(renumbered(&problem)?);
    }
    Ok((node.schema, node.arguments))
}

/// The same pass, compiled again. An output that was placed over an input thereby becomes a tensor that is updated.
fn renumbered(problem: &map_arguments::Problem) -> Result<map_arguments::Problem> {
    let tensors = [&problem.inputs[..], &problem.updated, &problem.outputs].concat();
    let expressions = Expressions::new(problem.program.dtype);
    for (tensor, value) in expressions.inline(&problem.program, |tensor| expressions.read(tensors[tensor])) {
        expressions.write(tensors[tensor], value);
    }
    expressions.compile()
}

/// A placed call in the problem notation. It is for people, since `map` has no notation for its program.
pub(crate) fn describe((schema, arguments): &CoreCall) -> String {
    let mut line = schema.name().to_owned();
    for (parameter, argument) in schema.parameters().iter().zip(arguments) {
        let is_default = Argument::left_out(parameter).text(parameter) == argument.text(parameter);
        let text = match (argument, argument.operands()) {
            (Argument::Program(program), _) => format!("{}_instructions", program.instructions.len()),
            (_, [first, ..]) if !first.is_present() => continue,
            (Argument::Tensors(_), []) => continue,
            (_, []) if is_default => continue,
            _ => argument.text(parameter),
        };
        line += &format!(" {}={text}", parameter.name());
    }
    line
}
