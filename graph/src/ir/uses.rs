//! Which nodes read and write each tensor: the def-use chains that a pass starts from.

use super::{Ir, Node, TensorId};

/// Nodes go by their positions in the list that this was made from.
pub(crate) struct Uses {
    /// For each tensor, in order, once for each argument. A graph's output counts as a read after the last node.
    pub readers: Vec<Vec<usize>>,
    /// For each tensor, in order. Only a mutable tensor has more than one.
    pub writers: Vec<Vec<usize>>,
    /// The position that stands for the graph's outputs.
    end: usize,
}

impl Uses {
    pub(crate) fn new(ir: &Ir, nodes: &[Node]) -> Self {
        let empty = vec![Vec::new(); ir.tensors.len()];
        let mut uses = Self { readers: empty.clone(), writers: empty, end: nodes.len() };
        for (position, node) in nodes.iter().enumerate() {
            node.reads().for_each(|operand| uses.readers[ir.tensor_of(operand)].push(position));
            node.writes().for_each(|operand| uses.writers[ir.tensor_of(operand)].push(position));
        }
        for output in &ir.outputs {
            uses.readers[ir.tensor_of(output.value)].push(nodes.len());
        }
        uses
    }

    /// The one node that reads `tensor`, if it does so once and the tensor is no output.
    pub(crate) fn only_reader(&self, tensor: TensorId) -> Option<usize> {
        match self.readers[tensor][..] {
            [reader] if reader != self.end => Some(reader),
            _ => None,
        }
    }

    /// Whether `node` would compute the same at the later position `to`: it changes no mutable tensor, and nothing changes its inputs
    /// before then. The caller must see to it that its results are not read sooner.
    pub(crate) fn can_delay(&self, ir: &Ir, node: &Node, from: usize, to: usize) -> bool {
        let is_unchanged = |tensor: TensorId| {
            // A tensor that a pass has added is not listed, and is not mutable.
            let writers = self.writers.get(tensor).map_or(&[][..], Vec::as_slice);
            let next = writers.get(writers.partition_point(|&writer| writer <= from));
            !ir.tensors[tensor].is_mutable || next.is_none_or(|&writer| writer > to)
        };
        ir.is_pure(node) && node.reads().all(|operand| is_unchanged(ir.tensor_of(operand)))
    }
}
