//! What the passes that merge a node with its consumer have in common.

use polyop_handle::Result;
use polyop_ops::Operand;

use crate::ir::{Ir, Node, Uses, ViewOp};

/// A list of nodes in which some have been merged into others.
pub(super) struct Merging {
    pub nodes: Vec<Option<Node>>,
    pub uses: Uses,
}

/// The only reader of a node's `out`. It is pure, and its own `out` has one element for each that it reads.
pub(super) struct Consumer {
    pub position: usize,
    pub node: Node,
    /// The argument through which it reads the producer's result.
    pub input: Operand,
    /// The views that lead from that argument back to the result.
    pub inverse_views: Vec<ViewOp>,
}

impl Consumer {
    /// Another argument of the consumer, broadcast, and seen in the shape of the producer's result.
    pub(super) fn pull_back(&self, ir: &mut Ir, other: Operand) -> Result<Operand> {
        ir.view(
            other,
            [ViewOp::Broadcast(self.input.shape().to_vec())].into_iter().chain(self.inverse_views.clone()),
        )
    }
}

impl Merging {
    /// Takes the nodes out of `ir`.
    pub(super) fn new(ir: &mut Ir) -> Self {
        let nodes = std::mem::take(&mut ir.nodes);
        Self { uses: Uses::new(ir, &nodes), nodes: nodes.into_iter().map(Some).collect() }
    }

    /// Puts the remaining nodes back.
    pub(super) fn finish(self, ir: &mut Ir) {
        ir.nodes = self.nodes.into_iter().flatten().collect();
    }

    pub(super) fn consumer(&self, ir: &Ir, producer: &Node) -> Option<Consumer> {
        let result = producer.tensor("out").filter(|&result| !ir.is_mutable(result))?;
        let position = self.uses.only_reader(ir.tensor_of(result))?;
        let node = self.nodes[position].clone().filter(|node| ir.is_pure(node))?;
        let input = node.reads().find(|&operand| ir.tensor_of(operand) == ir.tensor_of(result))?;
        let out = node.tensor("out").filter(|out| out.shape() == input.shape() && !out.is_empty())?;
        let inverse_views = ir.inverse_views(input).filter(|_| out.dtype() == input.dtype())?;
        Some(Consumer { position, node, input, inverse_views })
    }

    /// Drops `consumer`, whose work `producer` now does, and so has the readers of its result read that of `producer`.
    pub(super) fn merge(&mut self, ir: &mut Ir, producer: &mut Node, consumer: &Consumer) -> Result<()> {
        let result = ir.tensor_of(consumer.input);
        let replaced = ir.tensor_of(consumer.node.tensor("out").expect("a consumer has one"));
        self.uses.readers[result] = std::mem::take(&mut self.uses.readers[replaced]);
        self.nodes[consumer.position] = None;
        producer.absorb(&consumer.node);
        ir.replace(replaced, consumer.input)
    }
}
