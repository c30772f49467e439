//! Make: lowers fronts to cores, chooses an implementation for each, and lays out the workspace.

use std::sync::atomic::{AtomicU64, Ordering};

use polyop_handle::{Config, DType, Device, Error, ErrorKind, Layout, Result, TensorSpec, ensure};

use super::{ALIGNMENT, Loop, Plan, Step, bytes_spec};
use crate::{
    Access, Argument, Attribute, Core, Division, Implementation, Op, Operand, Problem, Registry, Schema,
    operator::{Kernel, Make},
    problem::Place,
};

/// Collects the steps of a plan. A [`Front`](crate::Front) tells it what to call.
pub struct Planner<'a> {
    /// Marks this plan's operands, so that none from another is ever bound.
    id: u64,
    device: Device,
    /// `None` while a problem is only validated.
    registry: Option<&'a Registry>,
    config: Config,
    /// The operator that was called.
    root: &'static Schema,
    /// The core of the operator that was called, whose implementation the config chooses.
    core: &'static Schema,
    implementation: Option<Implementation>,
    /// Whether every implementation so far [only launches](Implementation::that_only_launches).
    only_launches: bool,
    /// New steps join the last.
    loops: Vec<Loop>,
    is_in_loop: bool,
    /// The workspace is a stack: bytes in use now, and the most that ever were.
    top: usize,
    peak: usize,
    /// While a call is described for a graph, the calls of cores that it lowers to.
    core_calls: Option<Vec<CoreCall>>,
}

/// A call of a core: its schema and its arguments.
pub type CoreCall = (&'static Schema, Vec<Argument>);

/// The steps of one node of a graph.
pub(super) struct PlannedNode {
    pub loops: Vec<Loop>,
    /// What it needs in all, with the live tensors.
    pub workspace_bytes: usize,
    pub only_launches: bool,
}

impl<'a> Planner<'a> {
    fn new(root: &'static Schema, device: Device, registry: Option<&'a Registry>, config: Config) -> Self {
        static PLANS: AtomicU64 = AtomicU64::new(1);
        Self {
            id: PLANS.fetch_add(1, Ordering::Relaxed),
            device,
            registry,
            config,
            root,
            core: root.core(),
            implementation: None,
            only_launches: true,
            loops: vec![Loop { steps: Vec::new(), iterations: 1 }],
            is_in_loop: false,
            top: 0,
            peak: 0,
            core_calls: None,
        }
    }

    /// Checks a problem without making it, and gives its arguments with the results described.
    pub(crate) fn validate(problem: &Problem) -> Result<Vec<Argument>> {
        Planner::new(problem.schema(), problem.device(), None, Config::new()).root(problem)
    }

    pub(crate) fn plan(problem: Problem, registry: &Registry, config: Config) -> Result<Plan> {
        let schema = problem.schema();
        let mut planner = Planner::new(schema, problem.device(), Some(registry), config);
        let resolved = planner.root(&problem)?;
        let problem = problem.noting_reads(&resolved);
        // A problem with nothing to write has no step of its core.
        let idle = || Ok(planner.candidates(schema.core())?[0].0);
        let implementation = planner.implementation.map_or_else(idle, Ok);
        let implementation = implementation.map_err(|error: Error| error.in_operator(schema.name))?;
        let is_own = [0, Config::REFERENCE].contains(&implementation.index()) && schema.family().is_some();
        let reads_activation =
            is_own && schema.parameters.iter().any(|parameter| parameter.shapes_activation);
        Ok(Plan {
            problem,
            implementation,
            loops: planner.loops,
            workspace_bytes: planner.peak,
            reads_activation,
        })
    }

    /// Checks a node of a graph without making it. Gives its arguments with the results described, and the call of a core that
    /// it lowers to if that is its only step.
    #[doc(hidden)]
    pub fn describe(
        schema: &'static Schema,
        device: Device,
        arguments: Vec<Argument>,
    ) -> Result<(Vec<Argument>, Option<CoreCall>)> {
        let mut planner =
            Planner { core_calls: Some(Vec::new()), ..Planner::new(schema, device, None, Config::new()) };
        let resolved = planner.add(schema, arguments)?;
        let is_one_step =
            |calls: &Vec<CoreCall>| calls.len() == 1 && planner.loops.len() == 1 && planner.peak == 0;
        Ok((resolved, planner.core_calls.take().filter(is_one_step).and_then(|mut calls| calls.pop())))
    }

    /// Plans a node of a graph, whose live tensors take the first `live_bytes` of the workspace.
    pub(super) fn plan_node(
        (schema, mut arguments): CoreCall,
        device: Device,
        (registry, config): (&Registry, Config),
        live_bytes: usize,
    ) -> Result<PlannedNode> {
        let top = live_bytes.next_multiple_of(ALIGNMENT);
        let mut planner = Planner { top, peak: top, ..Planner::new(schema, device, Some(registry), config) };
        for operand in arguments.iter_mut().flat_map(Argument::operands_mut) {
            // The planner refuses to bind what belongs to no plan.
            let has_place = matches!(operand.place, Place::Call { .. } | Place::Workspace);
            operand.plan = if has_place { planner.id } else { 0 };
        }
        planner.add(schema, arguments)?;
        Ok(PlannedNode {
            loops: planner.loops,
            workspace_bytes: planner.peak,
            only_launches: planner.only_launches,
        })
    }

    fn root(&mut self, problem: &Problem) -> Result<Vec<Argument>> {
        let schema = problem.schema();
        self.add(schema, problem.open_arguments(self.id)).map_err(|error| error.in_operator(schema.name))
    }

    /// Adds a call of another operator, core or front, on this plan's operands.
    pub fn call<T: Op>(&mut self, problem: T::Problem) -> Result<()> {
        self.add(T::schema(), T::erased(problem)).map(drop)
    }

    /// Has the core `T` take the place of the front's own, `Own`, whose implementation indices it must have.
    pub(crate) fn instead_of<Own: Op, T: Op>(&mut self) -> &mut Self {
        if self.core == Own::schema() {
            self.core = T::schema();
        }
        self
    }

    /// Has the calls that `body` adds run `iterations` times over, though they are planned only once. Their operands move on from one
    /// iteration to the next by [`Operand::per_iteration`], and their scalars by [`Scalar::counting`](crate::Scalar::counting).
    pub(crate) fn repeat(
        &mut self,
        iterations: usize,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        ensure!(!std::mem::replace(&mut self.is_in_loop, true), "a loop", "can't be inside another");
        self.loops.push(Loop { steps: Vec::new(), iterations });
        let result = body(self);
        self.loops.push(Loop { steps: Vec::new(), iterations: 1 });
        self.is_in_loop = false;
        result
    }

    /// Whether the device has a kernel for `T`, and the reference is not demanded. A front that can do without asks this first.
    pub(crate) fn has_kernel<T: Op>(&self) -> bool {
        self.config.implementation() != Some(Config::REFERENCE) && self.candidates(T::schema()).is_ok()
    }

    /// As [`Self::has_kernel`], for a core that stands in for `Own`: the back end's own implementation of that must be the one to run.
    pub(crate) fn has_own_kernel<Own: Op, T: Op>(&self) -> bool {
        self.tries_no_index_above::<Own>(0) && self.has_kernel::<T>()
    }

    /// Whether the implementations of `T` that would be tried have at most this index.
    pub(crate) fn tries_no_index_above<T: Op>(&self, index: u32) -> bool {
        self.candidates(T::schema()).is_ok_and(|all| all[0].0.index() <= index)
    }

    /// Frees the temporaries that `body` makes when it ends.
    pub(crate) fn scope<R>(&mut self, body: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let (top, result) = (self.top, body(self));
        self.top = top;
        result
    }

    /// A tensor in the workspace, for a front to pass between the operators that it calls.
    pub fn temporary(&mut self, name: &'static str, dtype: DType, layout: Layout) -> Result<Operand> {
        ensure!(layout.is_dense(), name, "must be dense in the workspace, not {layout:?}");
        let spec = TensorSpec::new(dtype, layout).with_device(self.device);
        let offset = self.top as isize;
        let end = self.top.saturating_add(spec.size_in_bytes());
        self.top = end.min(isize::MAX as usize).next_multiple_of(ALIGNMENT);
        self.peak = self.peak.max(self.top);
        bytes_spec(self.peak + ALIGNMENT).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, name, "needs more workspace than any machine has")
        })?;
        Ok(Operand { offset, plan: self.id, ..Operand::new(name, spec, Place::Workspace, true) })
    }

    pub(super) fn add(
        &mut self,
        schema: &'static Schema,
        mut arguments: Vec<Argument>,
    ) -> Result<Vec<Argument>> {
        if usize::BITS < i64::BITS {
            check_integers(schema, &arguments)?;
        }
        // Only the operator that is called can tell which tensors it leaves unchanged.
        arguments.iter_mut().flat_map(Argument::operands_mut).for_each(|operand| operand.only_read = false);
        let resolved = self.scope(|planner| (schema.role.resolve)(arguments, planner))?;
        if let Some(calls) = self.core_calls.as_mut().filter(|_| schema.core() == schema) {
            calls.push((schema, resolved.clone()));
        }
        Ok(resolved)
    }

    /// The device of the problem.
    pub(crate) fn device(&self) -> Device {
        self.device
    }

    /// False while a problem is only validated.
    pub(crate) fn is_making(&self) -> bool {
        self.registry.is_some()
    }

    /// Adds one call of a core's kernel, for a problem that has been checked.
    pub(crate) fn kernel<T: Core>(&mut self, problem: T::Problem) -> Result<()> {
        self.scope(|planner| planner.add_core(T::schema(), T::erased(problem)))
    }

    /// Adds the calls of `body`, which has no loop, unless one of them is unsupported. Gives whether it has added them.
    pub(crate) fn attempt(&mut self, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<bool> {
        let last = self.loops.len() - 1;
        let (steps, peak) = (self.loops[last].steps.len(), self.peak);
        match self.scope(body) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.loops[last].steps.truncate(steps);
                self.peak = peak;
                Ok(false)
            }
            result => result.map(|()| true),
        }
    }

    /// The workspace that the calls of `body` would need. None of them is added.
    pub(crate) fn workspace_of(&self, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<usize> {
        let iterations = self.loops.last().expect("there is always one").iterations;
        let mut trial = Self {
            loops: vec![Loop { steps: Vec::new(), iterations }],
            peak: self.top,
            core_calls: None,
            ..*self
        };
        body(&mut trial).map(|()| trial.peak - self.top)
    }

    fn add_core(&mut self, schema: &'static Schema, arguments: Vec<Argument>) -> Result<()> {
        let mut writes = false;
        let has_mask = self.root.parameters.iter().any(|parameter| parameter.name() == "output_mask");
        let cure = if has_mask { "leave it out of output_mask" } else { "use the returning form" };
        for (parameter, argument) in schema.parameters.iter().zip(&arguments) {
            for operand in argument.operands() {
                // Only 32 bits can be too few.
                if operand.size_in_bytes() > isize::MAX as usize {
                    return Err(Error::new(
                        ErrorKind::OutOfMemory,
                        operand.name,
                        "is larger than this target's memory",
                    ));
                }
                let excused = parameter.access() == Some(Access::Auxiliary);
                ensure!(operand.is_present() || excused, operand.name, "is missing: pass it, or {cure}");
                writes |= parameter.writes(operand) && operand.is_present() && !operand.is_empty();
            }
        }
        if !writes {
            return Ok(());
        }
        let (lowest, _) = self.candidates(schema)?.pop().expect("there is at least one");
        match lowest.divide.map_or(Ok(Division::Whole), |divide| divide(schema, &arguments, self.device))? {
            Division::Whole => self.add_staged(schema, arguments, usize::MAX),
            Division::StagedAbove(max_bytes) => self.add_staged(schema, arguments, max_bytes),
            Division::Pieces(pieces) => {
                pieces.into_iter().try_for_each(|piece| self.scope(|planner| planner.add_core(schema, piece)))
            }
        }
    }

    /// The implementations that the config allows, best first. There is at least one.
    fn candidates(&self, schema: &'static Schema) -> Result<Vec<(Implementation, Make)>> {
        let device = self.device.device_type();
        let all = self.registry.map(|registry| registry.makers(schema, device)).unwrap_or_default();
        // Other cores that serve it have indices of their own, but a reference is made of references.
        let wanted =
            self.config.implementation().filter(|&index| schema == self.core || index == Config::REFERENCE);
        let allowed = |it: &Implementation| wanted.map_or(it.is_automatic(), |index| it.index() == index);
        let candidates: Vec<_> = all.iter().rev().filter(|(it, _)| allowed(it)).copied().collect();
        if candidates.is_empty() {
            let indices: Vec<_> = all.iter().map(|(it, _)| it.index()).collect();
            let which = wanted.map_or("for automatic choice".into(), |index| index.to_string());
            let complaint = format_args!("{which} does not exist on {device}, which has {indices:?}");
            return Err(Error::unsupported("implementation", complaint));
        }
        Ok(candidates)
    }

    /// The first implementation that accepts, and the arguments with its requirements on them.
    pub(super) fn choose(&mut self, schema: &'static Schema, arguments: &[Argument]) -> Result<Made> {
        let mut declined = None;
        for (implementation, make) in self.candidates(schema)? {
            match make(arguments.to_vec(), &self.config) {
                Ok(made) => {
                    self.only_launches &= implementation.only_launches;
                    if schema == self.core {
                        self.implementation.get_or_insert(implementation);
                    }
                    return Ok(made);
                }
                Err(error) if error.kind() == ErrorKind::Unsupported => declined = Some(error),
                Err(error) => return Err(error),
            }
        }
        Err(declined.expect("there is at least one candidate"))
    }

    /// Adds a step, once it is proved that binding its operands breaks none of Rust's rules.
    pub(super) fn push(
        &mut self,
        schema: &Schema,
        kernel: Box<dyn Kernel>,
        mut arguments: Vec<Argument>,
    ) -> Result<()> {
        let top = self.top;
        let workspace =
            self.temporary("workspace", DType::U8, *bytes_spec(kernel.workspace_size_in_bytes())?)?;
        self.top = top;
        for (position, parameter) in schema.parameters.iter().enumerate() {
            let result = parameter.overwritten_by().filter(|&result| schema.parameters[result].is_result());
            let result = result.and_then(|result| arguments[result].operands().first().copied());
            for input in arguments[position].operands_mut() {
                input.overwritten = result.is_some_and(|result| result.coincides_with(input));
            }
        }
        let operands = schema.parameters.iter().zip(&arguments);
        let operands = operands
            .flat_map(|(parameter, argument)| argument.operands().iter().map(move |it| (parameter, it)));
        let operands: Vec<_> = operands.filter(|(_, it)| it.is_present() && !it.overwritten).collect();
        // An implementation sees the temporaries of trial plans too, which may lie beyond this plan's workspace.
        let is_in_bounds =
            |operand: &Operand| operand.place != Place::Workspace || operand.end() <= self.peak as isize;
        let body = self.loops.last_mut().expect("there is always one");
        for (index, &(parameter, operand)) in operands.iter().enumerate() {
            let (ours, iterations) = (operand.iterations, body.iterations);
            ensure!(
                ours == 0 || ours == iterations,
                operand.name,
                "has {ours} iterations, but its loop has {iterations}"
            );
            ensure!(
                operand.plan == self.id && is_in_bounds(operand) && !operand.may_overlap(&workspace),
                operand.name,
                "has outlived its plan"
            );
            if parameter.writes(operand) {
                ensure!(operand.writable && !operand.may_overlap_itself(), operand.name, "can't be written");
                for (_, other) in operands[..index].iter().chain(&operands[index + 1..]) {
                    ensure!(!operand.may_overlap(other), operand.name, "overlaps {}", other.name);
                }
            }
        }
        let reads_scalars = arguments.iter().any(|argument| match argument {
            Argument::Scalar(scalar) | Argument::Number(scalar) => scalar.name.is_some(),
            Argument::Program(program) => !program.checks.is_empty(),
            _ => false,
        });
        body.steps.push(Step { kernel, arguments, workspace, reads_scalars });
        Ok(())
    }
}

type Made = (Box<dyn Kernel>, Vec<Argument>);

/// Refuses an integer that would be cut short when an operator converts it to a size.
fn check_integers(schema: &Schema, arguments: &[Argument]) -> Result<()> {
    for (parameter, argument) in schema.parameters.iter().zip(arguments) {
        let integers = match argument {
            Argument::Attribute(Attribute::Int(integer)) => std::slice::from_ref(integer),
            Argument::Attribute(Attribute::Ints(integers)) => integers,
            _ => continue,
        };
        if let Some(integer) = integers.iter().find(|&&integer| isize::try_from(integer).is_err()) {
            let complaint = format_args!("has {integer}, but sizes have {} bits on this target", isize::BITS);
            return Err(Error::unsupported(parameter.name(), complaint));
        }
    }
    Ok(())
}
