//! Layout assignment: one forward sweep, which gives each tensor a [`Location`] when its node comes up.
//!
//! A result takes the layout that its node prefers. If it has a destination that lies in the same order, it is written there. Copies are
//! added only for a reshape that strides can't express, for the remaining parts of a `cat`, and for the remaining outputs.

mod destinations;
mod preferences;

use std::collections::HashMap;

use destinations::Destination;
use polyop_handle::{Layout, Result};
use polyop_ops::{NodeName, Operand, dense_like, ops::Copy};

use crate::{
    evaluate::Evaluator,
    ir::{Ir, Location, Node, Source, TensorId, TensorRef, Uses, view},
};

struct Sweep<'a, 'b> {
    ir: &'a mut Ir,
    evaluator: &'a mut Evaluator<'b>,
    uses: Uses,
    destinations: Vec<Option<Destination>>,
    /// The contiguous copies that have been made, which all later readers share.
    copies: HashMap<TensorRef, Operand>,
}

/// Unless `chooses`, every result gets memory of its own, in the layout that the call on its own would give it.
pub(super) fn run(ir: &mut Ir, evaluator: &mut Evaluator<'_>, chooses: bool) -> Result<()> {
    let nodes = std::mem::take(&mut ir.nodes);
    let has_images =
        nodes.iter().any(|node| preferences::is_convolution(node) && node.reads().any(|it| it.rank() == 4));
    let destinations = if chooses { destinations::find(ir, &nodes)? } else { Vec::new() };
    let mut sweep =
        Sweep { uses: Uses::new(ir, &nodes), ir, evaluator, destinations, copies: HashMap::new() };

    let mut last_name = NodeName { number: 0, operator: "copy" };
    for mut node in nodes {
        last_name = node.name;
        for (_, operand) in node.tensors_mut().filter(|(parameter, _)| !parameter.is_result()) {
            sweep.add_copies_for(last_name, operand)?;
        }
        let layouts = if chooses {
            preferences::preferred(sweep.ir, &node, has_images)
        } else {
            preferences::as_allocated(sweep.ir, &node)
        };
        for (result, layout) in node.writes().zip(layouts?) {
            let tensor = sweep.ir.tensor_of(result);
            let is_flexible = chooses
                && !sweep.ir.is_mutable(result)
                && !preferences::is_convolution(&node)
                && sweep.uses.readers[tensor].len() == 1;
            sweep.settle(
                tensor,
                if is_flexible { preferences::avoiding_copies(sweep.ir, tensor, layout) } else { layout },
            );
        }
        sweep.add(node)?;
    }
    sweep.add_outputs(NodeName { operator: "output", ..last_name })
}

impl Sweep<'_, '_> {
    /// Has `operand` see a copy, if one of its reshapes needs that.
    fn add_copies_for(&mut self, name: NodeName, operand: &mut Operand) -> Result<()> {
        if self.ir.locate(*operand).is_ok() {
            return Ok(());
        }
        if self.ir.is_constant(*operand) {
            return self.evaluator.with_copies(self.ir, name, *operand).map(|copied| *operand = copied);
        }
        *operand = self.ir.with_copies(*operand, |ir, before| {
            let reference = ir.resolve(before).clone();
            if let Some(&copy) = self.copies.get(&reference).filter(|_| !ir.is_mutable(before)) {
                return Ok(copy);
            }
            let (node, copy) = ir.copy_of(NodeName { operator: "reshape", ..name }, before);
            ir.nodes.push(node);
            self.copies.insert(reference, copy);
            Ok(copy)
        })?;
        Ok(())
    }

    /// Gives `tensor` a location, unless it has one.
    fn settle(&mut self, tensor: TensorId, layout: Layout) {
        let recorded = &self.ir.tensors[tensor];
        if recorded.location.is_some() {
            return;
        }
        if recorded.is_mutable {
            return self.ir.set_layout(tensor, *recorded.spec.layout());
        }
        match self.location_at_destination(tensor, layout) {
            Some(location) => self.ir.tensors[tensor].location = Some(location),
            None => self.ir.set_layout(tensor, layout),
        }
    }

    /// Where `tensor` would lie in its destination, if its elements have the order of `layout` there.
    fn location_at_destination(&mut self, tensor: TensorId, layout: Layout) -> Option<Location> {
        let Destination { part, target, .. } = (*self.destinations.get(tensor)?)?;
        let outer = self.ir.tensor_of(target);
        if self.ir.tensors[outer].location.is_none() {
            // The first part to be computed decides the layout of the whole.
            let (seen, _) = view::apply_all(&self.ir.resolve(part).views, &layout).ok()?;
            let like_part = dense_like(&seen, self.ir.tensors[outer].spec.shape()).ok()?;
            let is_output = matches!(self.ir.tensors[outer].source, Source::Output(_));
            self.settle(
                outer,
                if is_output { like_part } else { preferences::avoiding_copies(self.ir, outer, like_part) },
            );
        }
        let location = self.ir.locate(target).ok()?;
        let has_runs = location.layout.len() == 1
            || location
                .layout
                .shape()
                .iter()
                .zip(location.layout.strides())
                .any(|(&size, &stride)| size > 1 && stride == 1);
        (has_runs && location.layout.to_dense() == layout).then_some(location)
    }

    /// Adds a copy, unless the elements are there already.
    fn copy(&mut self, name: NodeName, from: Operand, to: Operand) {
        if self.ir.locate(from) != self.ir.locate(to) {
            self.ir.nodes.push(Node::new::<Copy>(name, Copy::problem(from).out(to)));
        }
    }

    /// Adds a node whose tensors all have locations. Of a `cat` with some parts in place, only the other parts are copied.
    fn add(&mut self, node: Node) -> Result<()> {
        let slices = destinations::slices_of_cat(self.ir, &node)?;
        if slices.iter().any(|&(part, slice)| self.ir.locate(part) == self.ir.locate(slice)) {
            slices.into_iter().for_each(|(part, slice)| self.copy(node.name, part, slice));
        } else {
            self.ir.nodes.push(node);
        }
        Ok(())
    }

    fn add_outputs(&mut self, name: NodeName) -> Result<()> {
        for mut output in self.ir.outputs.clone() {
            self.add_copies_for(name, &mut output.value)?;
            let layout = self.ir.locate(output.value).expect("it has its copies").layout;
            self.settle(output.tensor, layout.to_dense());
            let whole = self.ir.view_of_tensor(output.tensor, [])?;
            self.copy(name, output.value, whole);
        }
        Ok(())
    }
}
