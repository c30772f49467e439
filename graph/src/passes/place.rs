//! Memory planning: a linear scan over the nodes, with a best-fit allocator for the workspace.
//!
//! A buffer is an inner tensor with all that lie inside it. It is live from the first node that has it as an argument to the last. A
//! result takes over the buffer of an input that dies at its node, if the operator can work in place. A node's own scratch memory
//! starts above the highest live buffer.

use std::{collections::BTreeSet, ops::Range};

use polyop_handle::{Error, Result};
use polyop_ops::{ALIGNMENT, Operand, elementwise::Map};
use range_alloc::RangeAllocator;

use crate::ir::{Ir, Location, Node, Source, TensorId};

/// More than any machine has, and few enough that no offset overflows.
const MAX_WORKSPACE_BYTES: usize = isize::MAX as usize >> 1;

/// Where the inner tensors lie in the workspace.
pub(crate) struct Placement {
    /// For each tensor that owns a buffer, the bytes before it.
    pub offsets: Vec<usize>,
    /// For each node, the end of the highest buffer that is live while it runs.
    pub live_ends: Vec<usize>,
    /// The most bytes that are live at once.
    pub peak_live_bytes: usize,
}

fn location(ir: &Ir, operand: Operand) -> Location {
    ir.locate(operand).expect("copies were added where views need them")
}

/// The buffers among the arguments of `node`.
fn buffers<'a>(ir: &'a Ir, node: &'a Node) -> impl Iterator<Item = TensorId> + 'a {
    let owners = node.tensors().map(|(_, operand)| location(ir, operand).owner);
    owners.filter(|&owner| matches!(ir.tensors[owner].source, Source::Inner))
}

/// The buffers that `node` could write the whole buffer `result` over, if they die there.
fn overwritable<'a>(ir: &'a Ir, node: &'a Node, result: TensorId) -> impl Iterator<Item = TensorId> + 'a {
    let whole = move |tensor: TensorId| ir.tensors[tensor].location.expect("it was laid out");
    let written = node
        .tensors()
        .find(|&(parameter, operand)| parameter.is_result() && location(ir, operand) == whole(result));
    let position = written.and_then(|(parameter, _)| node.schema.position(parameter.name()).ok());
    let candidates = node.tensors().filter(move |&(parameter, input)| {
        let is_allowed = position.is_some()
            && (parameter.overwritten_by() == position || node.is::<Map>() && !parameter.is_result());
        let own = location(ir, input);
        // A `map` loads all of an element's inputs before it stores, so it may have the same view more than once.
        let is_alone = || {
            let mut sharing =
                node.tensors().map(|(_, other)| location(ir, other)).filter(|other| other.owner == own.owner);
            if node.is::<Map>() { sharing.all(|other| other == own) } else { sharing.count() == 1 }
        };
        // A permuted or reshaped view serves too, if it has all the elements, and in the result's layout.
        let fills_its_buffer =
            own.offset == 0 && input.size_in_bytes() == ir.tensors[own.owner].spec.size_in_bytes();
        is_allowed
            && input.dtype() == ir.tensors[result].spec.dtype()
            && own.layout == whole(result).layout
            && fills_its_buffer
            && is_alone()
    });
    candidates.map(|(_, input)| location(ir, input).owner)
}

/// Unless `reuses`, every buffer keeps its memory to the end.
pub(super) fn run(ir: &Ir, reuses: bool) -> Result<Placement> {
    let mut last_use = vec![0; ir.tensors.len()];
    for (position, node) in ir.nodes.iter().enumerate() {
        buffers(ir, node).for_each(|buffer| last_use[buffer] = if reuses { position } else { usize::MAX });
    }

    let mut allocator = RangeAllocator::new(0..MAX_WORKSPACE_BYTES);
    let mut blocks: Vec<Option<Range<usize>>> = vec![None; ir.tensors.len()];
    let (mut ends, mut live_bytes) = (BTreeSet::new(), 0);
    let mut placement =
        Placement { offsets: vec![0; ir.tensors.len()], live_ends: Vec::new(), peak_live_bytes: 0 };
    for (position, node) in ir.nodes.iter().enumerate() {
        let all = Vec::from_iter(buffers(ir, node));
        let new = BTreeSet::from_iter(all.iter().copied().filter(|&buffer| blocks[buffer].is_none()));
        for buffer in new {
            let dying = overwritable(ir, node, buffer)
                .find(|&input| last_use[input] == position && blocks[input].is_some());
            let block = match dying.and_then(|input| blocks[input].take()) {
                Some(block) => block,
                None => {
                    let bytes = ir.tensors[buffer].spec.size_in_bytes().max(1).next_multiple_of(ALIGNMENT);
                    live_bytes += bytes;
                    allocator
                        .allocate_range(bytes)
                        .map_err(|_| node.name.blame(Error::out_of_memory(live_bytes)))?
                }
            };
            ends.insert(block.end);
            placement.offsets[buffer] = block.start;
            blocks[buffer] = Some(block);
        }
        placement.live_ends.push(ends.last().copied().unwrap_or(0));
        placement.peak_live_bytes = placement.peak_live_bytes.max(live_bytes);
        for buffer in all.into_iter().filter(|&buffer| last_use[buffer] == position) {
            if let Some(block) = blocks[buffer].take() {
                live_bytes -= block.len();
                ends.remove(&block.end);
                allocator.free_range(block);
            }
        }
    }
    Ok(placement)
}
