//! Runs a node on constants at Make, and so turns its results into constants.
//!
//! Graphs that fold the same constants in the same way get the same results, for as long as one of them lives. So the graphs for several
//! input sizes hold one copy of each folded weight, and of each packed form that they have in common.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use polyop_handle::{Config, Constant, Handle, Result, Tensor};
use polyop_ops::{Boundary, BoundaryTensor, CoreCall, GraphPlan, NodeName, Operand, Registry, Storage};

use crate::{
    emit,
    ir::{Ir, Node, Source, TensorId},
};

/// The results of one node.
pub(crate) type Folded = Arc<Vec<Constant>>;

/// The results that some graph still holds, by [`recipe`].
struct Shared {
    results: BTreeMap<String, Weak<Vec<Constant>>>,
    /// Dead entries are swept out when there are more entries than this.
    limit: usize,
}

fn shared() -> MutexGuard<'static, Shared> {
    static SHARED: Mutex<Shared> = Mutex::new(Shared { results: BTreeMap::new(), limit: 0 });
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn share(recipe: String, results: &Folded) {
    let mut shared = shared();
    if shared.results.len() > shared.limit {
        shared.results.retain(|_, results| results.strong_count() > 0);
        shared.limit = 2 * shared.results.len();
    }
    shared.results.insert(recipe, Arc::downgrade(results));
}

/// All that the results of a call depend on. Constants go by their serial numbers, which, unlike addresses, are never used again.
fn recipe((schema, arguments): &CoreCall, constants: &[Constant], config: Config) -> String {
    let constants = constants.iter().map(|it| (it.serial_number(), it.as_raw().memory.address(), it.spec()));
    format!("{schema:p} {config:?} {arguments:?} {:?}", Vec::from_iter(constants), schema = *schema)
}

/// Where and how the nodes of one Make run, and what they have given.
pub(crate) struct Evaluator<'a> {
    pub registry: &'static Registry,
    handle: &'a Handle,
    pub config: Config,
    /// The graph keeps these alive, including those that only lead to others, so that the next graph finds them.
    pub folded: Vec<Folded>,
}

impl<'a> Evaluator<'a> {
    pub(crate) fn new(registry: &'static Registry, handle: &'a Handle, config: Config) -> Self {
        Self { registry, handle, config, folded: Vec::new() }
    }

    /// Runs a pure node that reads only constants. Its results become constants, in their recorded layouts.
    pub(crate) fn evaluate(&mut self, ir: &mut Ir, mut node: Node) -> Result<()> {
        let name = node.name;
        for (_, operand) in node.tensors_mut().filter(|(parameter, _)| !parameter.is_result()) {
            *operand = self.with_copies(ir, name, *operand)?;
        }
        let results = Vec::from_iter(node.writes().map(|result| ir.tensor_of(result)));
        results.iter().for_each(|&tensor| ir.set_layout(tensor, *ir.tensors[tensor].spec.layout()));
        let (constants, indices) = emit::constants(ir, std::slice::from_ref(&node));
        let call = emit::placed(ir, &node, |tensor| (storage(tensor, &indices, &results), 0))?;

        let recipe = recipe(&call, &constants, self.config);
        let known = shared().results.get(&recipe).and_then(Weak::upgrade);
        let values = match known {
            Some(values) => values,
            None => {
                let outputs = results
                    .iter()
                    .map(|&tensor| BoundaryTensor { spec: ir.tensors[tensor].spec, node: None })
                    .collect();
                let mut plan =
                    GraphPlan::new(ir.device, Boundary { outputs, constants, ..Boundary::default() });
                plan.push(self.registry, self.config, name, call, 0)?;
                let values = Arc::new(self.run(&plan)?);
                // Any graph may read them on any stream, as soon as they are shared.
                self.registry.publish(self.handle, ir.device)?;
                share(recipe, &values);
                values
            }
        };
        for (&tensor, constant) in results.iter().zip(values.iter()) {
            (ir.tensors[tensor].spec, ir.tensors[tensor].source) =
                (*constant.spec(), Source::Constant(constant.clone()));
        }
        self.folded.push(values);
        Ok(())
    }

    /// A view of a constant, with the copies that its reshapes need made now.
    pub(crate) fn with_copies(&mut self, ir: &mut Ir, name: NodeName, operand: Operand) -> Result<Operand> {
        ir.with_copies(operand, |ir, before| {
            let (node, copy) = ir.copy_of(name, before);
            self.evaluate(ir, node).map(|()| copy)
        })
    }

    fn run(&self, plan: &GraphPlan) -> Result<Vec<Constant>> {
        let allocate =
            |output: &BoundaryTensor| self.registry.allocate_for_writing(self.handle, &output.spec);
        let mut tensors = plan.boundary().outputs.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let mut outputs = Vec::from_iter(tensors.iter_mut().map(Tensor::view_mut));
        plan.call(self.registry, self.handle, (&[], &mut [], &mut outputs), &[], None)?;
        Ok(tensors.into_iter().map(Tensor::into_constant).collect())
    }
}

fn storage(tensor: TensorId, constants: &HashMap<TensorId, usize>, results: &[TensorId]) -> Storage {
    match results.iter().position(|&result| result == tensor) {
        Some(index) => Storage::Output(index),
        None => Storage::Constant(constants[&tensor]),
    }
}
