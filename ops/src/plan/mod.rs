//! A made problem: kernels in order, each with the places of its tensors. Running it plans and allocates nothing.

mod graph;
mod planner;
mod staging;

pub use graph::{Boundary, BoundaryTensor, GraphPlan, NodeName, Storage};
pub use planner::{CoreCall, Planner};
use polyop_handle::{
    DType, Device, Error, Handle, Layout, Memory, RawTensor, Result, Stream, TensorSpec, ViewMut, ensure,
    with_default_float_mode,
};

use crate::{
    Activation, Argument, Attribute, Context, Implementation, Number, Operand, Parameter, Problem, Registry,
    Scalar, Value,
    operator::Kernel,
    problem::{Place, heap_size},
};

/// The alignment of everything in the workspace: the strictest that a device asks of a bound buffer.
pub const ALIGNMENT: usize = 256;

/// One kernel, with operands that the planner has checked.
struct Step {
    kernel: Box<dyn Kernel>,
    arguments: Vec<Argument>,
    workspace: Operand,
    /// Whether an argument is a scalar that the caller gave, and that may be out of range.
    reads_scalars: bool,
}

/// Steps that run `iterations` times over.
struct Loop {
    steps: Vec<Step>,
    iterations: usize,
}

impl Loop {
    /// Its steps, unless it never runs.
    #[inline]
    fn running_steps(&self) -> &[Step] {
        if self.iterations > 0 { &self.steps } else { &[] }
    }

    /// # Safety
    /// `frame` must have the tensors that the steps were planned for, borrowed as their operands need, and all of the workspace.
    #[inline]
    unsafe fn run(&self, frame: &Frame<'_>, stream: Option<&dyn Stream>) -> Result<()> {
        for iteration in 0..self.iterations {
            let frame = Frame { iteration, ..*frame };
            for step in &self.steps {
                // SAFETY: the caller vouches for the frame. The planner gave the step's scratch memory to none of its operands.
                unsafe {
                    let workspace = ViewMut::from_raw(frame.locate(&step.workspace));
                    step.kernel.call(&step.arguments, &frame, Context { stream, workspace })?;
                }
            }
        }
        Ok(())
    }
}

/// Refuses a scalar that any of `steps` would refuse, so that the steps before that one need not have written anything.
///
/// # Safety
/// As for [`Loop::run`].
#[inline]
unsafe fn check_scalars<'a>(steps: impl Iterator<Item = &'a Step>, frame: &Frame<'_>) -> Result<()> {
    // SAFETY: the caller vouches for the frame.
    steps
        .filter(|step| step.reads_scalars)
        .try_for_each(|step| unsafe { step.kernel.check_scalars(&step.arguments, frame) })
}

/// What a call needs at any alignment, if its plan uses so many bytes of an aligned workspace.
fn with_slack(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { bytes + ALIGNMENT }
}

/// Does `run` in the default floating-point mode, with the start of `bytes` of the handle's workspace, aligned.
#[inline]
fn with_workspace(
    registry: &Registry,
    handle: &Handle,
    device: Device,
    bytes: usize,
    run: impl FnOnce(Memory) -> Result<()>,
) -> Result<()> {
    if let Some(other) = handle.stream().map(|stream| stream.device()) {
        ensure!(other == device, "the handle", "is on {other}, but the tensors are on {device}");
    }
    with_default_float_mode(|| match with_slack(bytes) {
        0 => run(Memory::at(std::ptr::null_mut())),
        bytes => {
            let allocate =
                |bytes| registry.allocate_for_writing(handle, &bytes_spec(bytes)?.with_device(device));
            handle.lend_workspace(device, bytes, allocate, |workspace| {
                let start = workspace.as_raw().memory;
                run(start.offset((start.address().addr().wrapping_neg() % ALIGNMENT) as isize))
            })
        }
    })
}

/// An operator made for one problem, with its types erased.
pub struct Plan {
    problem: Problem,
    implementation: Implementation,
    loops: Vec<Loop>,
    /// Without the slack for alignment.
    workspace_bytes: usize,
    /// Whether it is an element-wise activation whose kernel takes the function's parameters from each call. An outside kernel
    /// may have built them in at Make.
    pub(crate) reads_activation: bool,
}

impl Plan {
    /// What it was made for.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The implementation that serves it.
    pub fn implementation(&self) -> Implementation {
        self.implementation
    }

    /// The workspace that a call needs, at any alignment.
    pub fn workspace_size_in_bytes(&self) -> usize {
        with_slack(self.workspace_bytes)
    }

    /// The memory that the plan itself takes.
    #[doc(hidden)]
    pub fn size_in_bytes(&self) -> usize {
        let step = |step: &Step| size_of::<Step>() + step.kernel.size_in_bytes() + heap_size(&step.arguments);
        size_of::<Self>() + heap_size(self.problem.arguments()) + self.steps().map(step).sum::<usize>()
    }

    /// Those that run at all.
    #[inline]
    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.loops.iter().flat_map(Loop::running_steps)
    }

    /// Runs on `values`, which must pose the plan's problem.
    #[inline]
    pub(crate) fn call(&self, registry: &Registry, handle: &Handle, values: &mut [Value<'_>]) -> Result<()> {
        match self.first_misfit(values) {
            // SAFETY: the values fit.
            None => unsafe { self.run(registry, handle, values) },
            Some(position) => Err(self.misfit(values, position)),
        }
    }

    /// The position of the first value that this plan does not serve, if there is one.
    #[inline]
    pub(crate) fn first_misfit(&self, values: &[Value<'_>]) -> Option<usize> {
        self.problem.first_misfit(values, self.reads_activation)
    }

    #[cold]
    fn misfit(&self, values: &[Value<'_>], position: usize) -> Error {
        let schema = self.problem.schema();
        let parameter = &schema.parameters[position];
        let describe = |problem: &Problem| match problem.arguments()[position].text(parameter) {
            text if problem.device() == self.problem.device() && problem.device() == Default::default() => {
                text
            }
            text => format!("{text} on {}", problem.device()),
        };
        Problem::of(schema, values).map_or_else(std::convert::identity, |posed| {
            let complaint =
                format!("is {}, but the instance was made for {}", describe(&posed), describe(&self.problem));
            Error::invalid(parameter.name(), complaint).in_operator(schema.name)
        })
    }

    /// # Safety
    /// `values` must fit the plan's problem.
    pub(crate) unsafe fn run(
        &self,
        registry: &Registry,
        handle: &Handle,
        values: &mut [Value<'_>],
    ) -> Result<()> {
        let activation_parameters =
            if self.reads_activation { self.problem.schema().parameters } else { &[] };
        let result =
            with_workspace(registry, handle, self.problem.device(), self.workspace_bytes, |workspace| {
                let frame = Frame { values, activation_parameters, workspace, iteration: 0 };
                // SAFETY: the values fit, and the frame has all of the workspace. The first step checks its own scalars.
                unsafe {
                    check_scalars(self.steps().skip(1), &frame)?;
                    self.loops.iter().try_for_each(|body| body.run(&frame, handle.stream()))
                }
            });
        result.map_err(|error| error.in_operator(self.problem.schema().name))
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Plan({} by {})", self.problem, self.implementation.name())
    }
}

fn bytes_spec(bytes: usize) -> Result<TensorSpec> {
    Ok(TensorSpec::new(DType::U8, Layout::contiguous(&[bytes])?))
}

/// What a running plan's places stand for.
#[doc(hidden)]
pub struct Frame<'a> {
    values: &'a [Value<'a>],
    /// The operator's parameters if some of them shape the activation of this call, and otherwise none.
    activation_parameters: &'static [Parameter],
    workspace: Memory,
    iteration: usize,
}

impl Frame<'_> {
    #[inline]
    pub(crate) fn locate(&self, operand: &Operand) -> RawTensor {
        let memory = match operand.place {
            Place::Call { position, item } => {
                self.values[position].tensor(item).expect("the values fit").memory
            }
            _ => self.workspace,
        };
        RawTensor::new(
            memory.offset(operand.offset + operand.advance * self.iteration as isize),
            operand.spec,
        )
    }

    /// The activation that was `planned`, with the parameters that it has in this call.
    #[inline]
    pub(crate) fn activation(&self, planned: Activation) -> Activation {
        let given = self
            .activation_parameters
            .iter()
            .zip(self.values)
            .filter(|(parameter, _)| parameter.shapes_activation);
        given.enumerate().fold(planned, |activation, (index, (_, value))| match *value {
            Value::Attribute(Attribute::Activation(whole)) => whole,
            Value::Attribute(Attribute::Real(real)) => activation.with_parameter(index, real),
            _ => activation,
        })
    }

    #[inline]
    pub(crate) fn number(&self, scalar: &Scalar) -> Number {
        match scalar.position.and_then(|position| self.values.get(position)) {
            Some(&Value::Scalar(value)) => Number::Float(value),
            Some(&Value::Number(number)) => number,
            Some(&Value::Numbers(numbers)) => numbers[scalar.item],
            _ if scalar.advance == 0.0 => scalar.value,
            _ => Number::Float(scalar.value.to_f64() + scalar.advance * self.iteration as f64),
        }
    }
}
