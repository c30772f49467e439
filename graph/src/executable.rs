//! A made graph: its plan, and a line of text for each step.

use std::{fmt, io::Write, time::Instant};

use polyop_handle::{Handle, Result, View, ViewMut};
use polyop_ops::{Boundary, BoundaryTensor, GraphPlan, Number, Registry, Storage, is_tracing};

use crate::{
    emit,
    evaluate::{Evaluator, Folded},
    ir::{Ir, Node, Source},
    passes::Placement,
};

/// What `polyop::GraphInstance` holds.
pub struct Executable {
    registry: &'static Registry,
    plan: GraphPlan,
    lines: Vec<String>,
    live_bytes: usize,
    #[expect(dead_code, reason = "other graphs share them while they live")]
    folded: Vec<Folded>,
}

/// The tensors that a call passes. `recorded` is the graph before its passes, whose nodes are the ones that the caller knows.
fn boundary(ir: &Ir, recorded: &Ir) -> Boundary {
    let mut first_nodes = vec![None; recorded.tensors.len()];
    for node in recorded.nodes.iter().rev() {
        node.tensors().for_each(|(_, operand)| first_nodes[recorded.tensor_of(operand)] = Some(node.name));
    }
    let mut boundary = Boundary { scalars: ir.scalars, ..Boundary::default() };
    for (tensor, node) in ir.tensors.iter().zip(first_nodes) {
        let list = match tensor.source {
            Source::Input(_) => &mut boundary.inputs,
            Source::State(_) => &mut boundary.states,
            Source::Output(_) => &mut boundary.outputs,
            _ => continue,
        };
        list.push(BoundaryTensor {
            spec: tensor.spec.with_layout(tensor.location.expect("it was laid out").layout),
            node,
        });
    }
    boundary
}

/// The recorded calls that a node stands for, as `3 convolution + 4 relu`.
fn origin(node: &Node) -> String {
    let mut names = [&[node.name], &node.fused[..]].concat();
    names.sort_by_key(|name| name.number);
    Vec::from_iter(names.iter().map(|name| format!("{} {}", name.number, name.operator))).join(" + ")
}

impl Executable {
    pub(crate) fn new(
        mut ir: Ir,
        recorded: &Ir,
        placement: &Placement,
        evaluator: Evaluator<'_>,
    ) -> Result<Self> {
        let Evaluator { registry, config, folded, .. } = evaluator;
        // Each node is freed once it is planned, so that the nodes and the steps are not all in memory at once.
        let (nodes, ir) = (std::mem::take(&mut ir.nodes), &ir);
        let (constants, constant_indices) = emit::constants(ir, &nodes);
        let storage = |tensor: usize| match ir.tensors[tensor].source {
            Source::Input(index) => (Storage::Input(index), 0),
            Source::State(index) => (Storage::State(index), 0),
            Source::Output(index) => (Storage::Output(index), 0),
            Source::Constant(_) => (Storage::Constant(constant_indices[&tensor]), 0),
            Source::Inner => (Storage::Workspace, placement.offsets[tensor] as isize),
        };
        let mut plan = GraphPlan::new(ir.device, Boundary { constants, ..boundary(ir, recorded) });
        let mut lines = Vec::new();
        for (node, &live_end) in nodes.into_iter().zip(&placement.live_ends) {
            let call = emit::placed(ir, &node, storage)?;
            lines.push(format!("{} # {}", emit::describe(&call), origin(&node)));
            plan.push(registry, config, node.name, call, live_end)?;
        }
        Ok(Self { registry, plan, lines, live_bytes: placement.peak_live_bytes, folded })
    }

    /// Its device, boundary and workspace.
    pub fn plan(&self) -> &GraphPlan {
        &self.plan
    }

    /// The bytes of the largest set of inner tensors that are live at once, which no placement can go below.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    /// Runs on the inputs, the states and the outputs.
    ///
    /// # Errors
    /// As [`GraphPlan::call`].
    pub fn call(
        &self,
        handle: &Handle,
        tensors: (&[View<'_>], &mut [ViewMut<'_>], &mut [ViewMut<'_>]),
        scalars: &[Number],
    ) -> Result<()> {
        if !is_tracing() {
            return self.plan.call(self.registry, handle, tensors, scalars, None);
        }
        // The lines are written at the end, so that writing does not count toward any step.
        let mut ends = Vec::with_capacity(self.lines.len() + 1);
        ends.push(Instant::now());
        let mut note_end =
            || self.registry.synchronize(handle, self.plan.device()).map(|()| ends.push(Instant::now()));
        self.plan.call(self.registry, handle, tensors, scalars, Some(&mut note_end))?;
        let timed = |(line, span): (&String, &[Instant])| {
            format!("{line} time={:.1}us\n", (span[1] - span[0]).as_secs_f64() * 1e6)
        };
        // A closed standard error is no reason to fail the call.
        _ = std::io::stderr()
            .write_all(String::from_iter(self.lines.iter().zip(ends.windows(2)).map(timed)).as_bytes());
        Ok(())
    }
}

impl fmt::Display for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
