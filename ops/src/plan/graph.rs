//! The plan of a graph: the steps of many operators, on one workspace. The passes that lead to it are in `polyop-graph`.

use polyop_handle::{Config, Constant, Device, Error, Handle, Result, TensorSpec, View, ViewMut, ensure};

use super::{CoreCall, Frame, Loop, Planner, check_scalars, with_slack, with_workspace};
use crate::{Argument, Number, Operand, Registry, Scalar, Submissions, Value, problem::Place};

/// How errors name a recorded call.
#[derive(Clone, Copy, Debug)]
pub struct NodeName {
    /// Its position among the recorded calls.
    pub number: usize,
    /// The operator that was recorded.
    pub operator: &'static str,
}

impl NodeName {
    /// `error`, with this node as its place.
    pub fn blame(self, error: Error) -> Error {
        error.in_node(self.number, self.operator)
    }
}

/// A tensor that the caller passes to each call of a graph.
#[derive(Clone, Copy, Debug)]
pub struct BoundaryTensor {
    /// What it must be.
    pub spec: TensorSpec,
    /// The first node that has it as an argument, which an error about it names.
    pub node: Option<NodeName>,
}

/// All that a graph has outside its workspace.
#[derive(Clone, Debug, Default)]
pub struct Boundary {
    /// Tensors that are only read.
    pub inputs: Vec<BoundaryTensor>,
    /// Tensors that may be updated in place.
    pub states: Vec<BoundaryTensor>,
    /// Tensors that are only written.
    pub outputs: Vec<BoundaryTensor>,
    /// Tensors that the graph holds.
    pub constants: Vec<Constant>,
    /// How many scalars a call has.
    pub scalars: usize,
}

/// The memory that a tensor of a graph lies in. An index is one into a list of the [`Boundary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the boundary describes them")]
pub enum Storage {
    Input(usize),
    State(usize),
    Output(usize),
    Constant(usize),
    Workspace,
}

/// The positions of the lists among the values of a graph's call.
const INPUTS: usize = 0;
const STATES: usize = 1;
const OUTPUTS: usize = 2;
const CONSTANTS: usize = 3;
const SCALARS: usize = 4;

/// For the passes of a graph.
#[doc(hidden)]
impl Operand {
    /// A tensor that a graph knows by `index`, and has not placed yet.
    pub fn symbolic(name: &'static str, spec: TensorSpec, index: usize, writable: bool) -> Self {
        Self::new(name, spec, Place::Symbol(index), writable)
    }

    /// The index that [`Self::symbolic`] was given, for that operand and for views of it.
    pub fn symbol(&self) -> Option<usize> {
        if let Place::Symbol(index) = self.place { Some(index) } else { None }
    }

    /// A tensor whose first element is `offset` bytes from that of `storage`.
    pub fn placed(
        name: &'static str,
        spec: TensorSpec,
        storage: Storage,
        offset: isize,
        writable: bool,
    ) -> Self {
        let place = match storage {
            Storage::Input(item) => Place::Call { position: INPUTS, item },
            Storage::State(item) => Place::Call { position: STATES, item },
            Storage::Output(item) => Place::Call { position: OUTPUTS, item },
            Storage::Constant(item) => Place::Call { position: CONSTANTS, item },
            Storage::Workspace => Place::Workspace,
        };
        Self { offset, ..Self::new(name, spec, place, writable) }
    }

    /// The bytes from the first element of its tensor to its own.
    pub fn offset(&self) -> isize {
        self.offset
    }

    /// Whether the operator has said that it leaves this tensor unchanged, though its parameter is one to update.
    pub fn is_only_read(&self) -> bool {
        self.only_read
    }
}

impl Scalar {
    /// The scalar at `index` of each call of a graph. `example` has its category.
    #[doc(hidden)]
    pub fn of_graph(name: &'static str, index: usize, example: Number) -> Self {
        Self { position: Some(SCALARS), item: index, name: Some(name), ..Self::of(example) }
    }
}

/// The steps of a graph's nodes, in order. Running it plans and allocates nothing.
pub struct GraphPlan {
    device: Device,
    boundary: Boundary,
    nodes: Vec<(NodeName, Vec<Loop>)>,
    /// Without the slack for alignment.
    workspace_bytes: usize,
    /// Whether the back end may submit all steps at once.
    only_launches: bool,
    submissions: Submissions,
}

impl GraphPlan {
    /// A plan with no nodes yet.
    pub fn new(device: Device, boundary: Boundary) -> Self {
        Self {
            device,
            boundary,
            nodes: Vec::new(),
            workspace_bytes: 0,
            only_launches: true,
            submissions: Submissions::new(),
        }
    }

    /// The device of all its tensors.
    pub fn device(&self) -> Device {
        self.device
    }

    /// What its calls pass.
    pub fn boundary(&self) -> &Boundary {
        &self.boundary
    }

    /// The workspace that a call needs, at any alignment.
    pub fn workspace_size_in_bytes(&self) -> usize {
        with_slack(self.workspace_bytes)
    }

    /// Plans one more node, on operands from [`Operand::placed`]. Its scratch memory starts after the first `live_bytes` of the workspace.
    ///
    /// # Errors
    /// Those of Make, and `Invalid` if an operand reaches beyond its storage.
    pub fn push(
        &mut self,
        registry: &Registry,
        config: Config,
        name: NodeName,
        call: CoreCall,
        live_bytes: usize,
    ) -> Result<()> {
        let planned = || {
            call.1.iter().flat_map(Argument::operands).try_for_each(|operand| self.check_place(operand))?;
            registry.with_settings(config, |config| {
                Planner::plan_node(call, self.device, (registry, config), live_bytes)
            })
        };
        let node = planned().map_err(|error| name.blame(error))?;
        self.workspace_bytes = self.workspace_bytes.max(node.workspace_bytes);
        self.only_launches &= node.only_launches;
        self.nodes.push((name, node.loops));
        Ok(())
    }

    /// Refuses an operand that is not inside its storage, or that may be written where the storage may not.
    fn check_place(&self, operand: &Operand) -> Result<()> {
        let Boundary { inputs, states, outputs, constants, .. } = &self.boundary;
        let (whole, is_writable) = match operand.place {
            Place::Call { position: INPUTS, item } => (inputs[item].spec.extent_in_bytes(), false),
            Place::Call { position: STATES, item } => (states[item].spec.extent_in_bytes(), true),
            Place::Call { position: OUTPUTS, item } => (outputs[item].spec.extent_in_bytes(), true),
            Place::Call { item, .. } => (constants[item].extent_in_bytes(), false),
            // The planner knows where the workspace ends.
            Place::Workspace => (0..isize::MAX, true),
            _ => return Ok(()),
        };
        let is_inside =
            whole.start <= operand.offset + operand.extent_in_bytes().start && operand.end() <= whole.end;
        ensure!(operand.is_empty() || is_inside, operand.name, "lies outside its tensor");
        ensure!(is_writable || !operand.writable, operand.name, "can't be written");
        Ok(())
    }

    /// Runs every node. With `after_node`, they are submitted one by one, and that is called after each.
    ///
    /// # Errors
    /// `Invalid` if a tensor is not as the boundary has it, or a scalar is out of range, and those of the kernels.
    pub fn call(
        &self,
        registry: &Registry,
        handle: &Handle,
        (inputs, states, outputs): (&[View<'_>], &mut [ViewMut<'_>], &mut [ViewMut<'_>]),
        scalars: &[Number],
        mut after_node: Option<&mut dyn FnMut() -> Result<()>>,
    ) -> Result<()> {
        let boundary = &self.boundary;
        check_list("input", &boundary.inputs, inputs.iter().map(|tensor| tensor.spec()))?;
        check_list("state", &boundary.states, states.iter().map(|tensor| tensor.spec()))?;
        check_list("output", &boundary.outputs, outputs.iter().map(|tensor| tensor.spec()))?;
        check_count("scalar", scalars.len(), boundary.scalars)?;
        let values = [
            Value::Inputs(inputs),
            Value::outputs(states),
            Value::outputs(outputs),
            Value::Constants(&boundary.constants),
            Value::Numbers(scalars),
        ];
        with_workspace(registry, handle, self.device, self.workspace_bytes, |workspace| {
            let frame = Frame { values: &values, activation_parameters: &[], workspace, iteration: 0 };
            for (name, loops) in &self.nodes {
                // SAFETY: the tensors are those of the boundary, every operand lies inside one of them or in the workspace, and only
                // those that are borrowed mutably are written.
                unsafe { check_scalars(loops.iter().flat_map(Loop::running_steps), &frame) }
                    .map_err(|error| name.blame(error))?;
            }
            let is_one_submission = self.only_launches && after_node.is_none();
            let mut run_nodes = || {
                self.nodes.iter().try_for_each(|(name, loops)| {
                    // SAFETY: as above.
                    let result =
                        loops.iter().try_for_each(|body| unsafe { body.run(&frame, handle.stream()) });
                    result
                        .and_then(|()| after_node.as_mut().map_or(Ok(()), |it| it()))
                        .map_err(|error| name.blame(error))
                })
            };
            if !is_one_submission {
                return run_nodes();
            }
            let backend = registry.backend(self.device.device_type())?;
            backend.submit_at_once(self.device, handle.stream(), &self.submissions, &mut run_nodes)
        })
    }
}

fn check_count(role: &str, given: usize, wanted: usize) -> Result<()> {
    ensure!(given == wanted, "the call", "has {given} {role}s, but the graph has {wanted}");
    Ok(())
}

fn check_list<'a>(
    role: &str,
    wanted: &[BoundaryTensor],
    given: impl ExactSizeIterator<Item = &'a TensorSpec>,
) -> Result<()> {
    check_count(role, given.len(), wanted.len())?;
    for (index, (given, &BoundaryTensor { spec, node })) in given.zip(wanted).enumerate() {
        // A constant serves where any tensor would.
        if given.with_constant(false) != spec {
            let complaint = format_args!(
                "is {given} on {}, but the graph was made for {spec} on {}",
                given.device(),
                spec.device()
            );
            let error = Error::invalid(&format!("{role} {index}"), complaint);
            return Err(node.into_iter().fold(error, |error, node| node.blame(error)));
        }
    }
    Ok(())
}
