//! A call without its addresses: the key of the cache, and what Make works from.

mod notation;
mod operand;

pub(crate) use operand::Place;
pub use operand::{Operand, Scalar};
use polyop_handle::{Device, Error, MAX_RANK, Result, TensorSpec, ensure};

use crate::{Access, Attribute, Parameter, Planner, Schema, Type, Value};

/// One argument of a [`Problem`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "tensors are the usual case, and are read at each call")]
pub enum Argument {
    /// Left out.
    #[default]
    None,
    /// One tensor.
    Tensor(Operand),
    /// A list of tensors.
    Tensors(Vec<Operand>),
    /// Anything else that changes the plan.
    Attribute(Attribute),
    /// A number that is read at each call.
    Scalar(Scalar),
}

impl Argument {
    /// Whether it is left out.
    #[inline]
    pub fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    /// Its tensors: none, one or a list.
    pub fn operands(&self) -> &[Operand] {
        match self {
            Self::Tensor(operand) => std::slice::from_ref(operand),
            Self::Tensors(operands) => operands,
            _ => &[],
        }
    }

    pub(crate) fn operands_mut(&mut self) -> &mut [Operand] {
        match self {
            Self::Tensor(operand) => std::slice::from_mut(operand),
            Self::Tensors(operands) => operands,
            _ => &mut [],
        }
    }

    /// The attribute or scalar as the problem was written with it, or [`Value::None`] for anything else.
    pub fn value(&self) -> Value<'static> {
        match self {
            Self::Attribute(attribute) => Value::Attribute(*attribute),
            Self::Scalar(scalar) => Value::Scalar(scalar.value),
            _ => Value::None,
        }
    }

    /// The tensors that a call passes at `position`.
    fn tensors(
        parameter: &Parameter,
        position: usize,
        specs: impl Iterator<Item = TensorSpec>,
        writable: bool,
    ) -> Self {
        let operand =
            |(item, spec)| Operand::new(parameter.name(), spec, Place::Call { position, item }, writable);
        let mut operands = specs.enumerate().map(operand);
        match parameter.ty {
            Type::Tensors(_) => Self::Tensors(operands.collect()),
            _ => operands.next().map_or(Self::None, Self::Tensor),
        }
    }

    /// What `value` adds to a problem, if `parameter` takes it.
    fn of(parameter: &Parameter, position: usize, value: &Value<'_>) -> Result<Self> {
        let tensors =
            || Self::tensors(parameter, position, value.tensors().map(|it| it.spec), value.is_writable());
        Ok(match (parameter.ty, value) {
            (_, Value::None) if parameter.optional || parameter.is_result() => Self::None,
            (Type::Tensor(Access::Read | Access::Overwrite | Access::Update), Value::Input(_))
            | (Type::Tensors(Access::Read), Value::Inputs(_))
            | (Type::Tensors(Access::Write), Value::Outputs(_)) => tensors(),
            (Type::Tensor(access), Value::Output(_)) if access != Access::Read => tensors(),
            (Type::Scalar, &Value::Scalar(value)) => {
                Self::Scalar(Scalar { position: Some(position), value, advance: 0.0 })
            }
            (ty, &Value::Attribute(attribute)) => match (ty, attribute) {
                (Type::Bool, Attribute::Bool(_))
                | (Type::Int, Attribute::Int(_))
                | (Type::Real, Attribute::Real(_))
                | (Type::Activation, Attribute::Activation(_))
                | (Type::Mask, Attribute::Mask(_)) => Self::Attribute(attribute),
                (Type::Ints, Attribute::Ints(ints)) if ints.len() <= MAX_RANK => Self::Attribute(attribute),
                (Type::Ints, Attribute::Ints(_)) => return Err(parameter.refuse("too long")),
                (Type::Choice(names), Attribute::Choice(name)) if names().contains(&name) => {
                    Self::Attribute(attribute)
                }
                _ => return Err(parameter.refuse(format_args!("`{attribute}`"))),
            },
            (_, Value::None) => return Err(parameter.refuse("missing")),
            (_, Value::Input(_)) => return Err(parameter.refuse("a read-only tensor")),
            (_, Value::Output(_)) => return Err(parameter.refuse("a tensor to write")),
            (_, Value::Inputs(_) | Value::Outputs(_)) => return Err(parameter.refuse("another list")),
            (_, Value::Scalar(scalar)) => return Err(parameter.refuse(scalar)),
        })
    }

    #[inline]
    fn fits(&self, value: &Value<'_>) -> bool {
        let same = |operand: &Operand, item| {
            // A constant serves where any tensor would.
            let serves =
                |spec: &TensorSpec| *spec == operand.spec || spec.with_constant(false) == operand.spec;
            value.tensor(item).is_some_and(|it| serves(&it.spec)) && operand.writable == value.is_writable()
        };
        match (self, value) {
            (Self::None, Value::None) | (Self::Scalar(_), Value::Scalar(_)) => true,
            (Self::Attribute(ours), Value::Attribute(theirs)) => ours == theirs,
            (Self::Tensor(operand), Value::Input(_) | Value::Output(_)) => same(operand, 0),
            (Self::Tensors(operands), Value::Inputs(_) | Value::Outputs(_)) => {
                value.tensor(operands.len()).is_none()
                    && operands.iter().zip(0..).all(|(it, item)| same(it, item))
            }
            _ => false,
        }
    }
}

/// An operator with the shapes, strides, dtypes, device and attributes of a call, but no addresses.
///
/// Each argument has its parameter's type; whether they agree with each other is for Make to find. It displays
/// as one line of the problem notation.
#[derive(Clone, Debug)]
pub struct Problem {
    schema: &'static Schema,
    arguments: Vec<Argument>,
    device: Device,
}

impl Problem {
    /// The problem that a call poses.
    pub fn of(schema: &'static Schema, values: &[Value<'_>]) -> Result<Self> {
        let (given, wanted) = (values.len(), schema.parameters.len());
        let arguments = || {
            ensure!(given == wanted, "the call", "has {given} values, but there are {wanted} parameters");
            let pairs = schema.parameters.iter().zip(values).enumerate();
            pairs.map(|(position, (parameter, value))| Argument::of(parameter, position, value)).collect()
        };
        arguments().and_then(|all| Self::new(schema, all)).map_err(|error| error.in_operator(schema.name))
    }

    fn new(schema: &'static Schema, arguments: Vec<Argument>) -> Result<Self> {
        let mut operands = arguments.iter().flat_map(Argument::operands);
        let first = operands.next();
        let device = first.map_or(Device::Cpu, |first| first.device());
        if let Some((first, other)) = first.zip(operands.find(|other| other.device() != device)) {
            let complaint = format_args!("is on {}, but {} is on {device}", other.device(), first.name);
            return Err(Error::invalid(other.name, complaint));
        }
        let problem = Self { schema, arguments, device };
        for (result, argument) in problem.arguments.iter().enumerate() {
            if let Some((input, given)) = problem.overwritten_by(result).zip(argument.operands().first()) {
                return Err(Error::invalid(
                    given.name,
                    format_args!("is given, but {} is in place", input.name),
                ));
            }
        }
        Ok(problem)
    }

    /// The operator.
    pub fn schema(&self) -> &'static Schema {
        self.schema
    }

    /// One argument for each of the schema's parameters.
    pub fn arguments(&self) -> &[Argument] {
        &self.arguments
    }

    /// The argument called `name`.
    pub fn argument(&self, name: &str) -> Result<&Argument> {
        Ok(&self.arguments[self.schema.position(name)?])
    }

    /// The device of all its tensors.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The same problem with its tensors on `device`.
    #[must_use]
    pub fn with_device(mut self, device: Device) -> Self {
        for operand in self.arguments.iter_mut().flat_map(Argument::operands_mut) {
            operand.spec = operand.with_device(device);
        }
        Self { device, ..self }
    }

    /// The input that the result at `position` replaces, if the problem is in place.
    pub fn overwritten_by(&self, position: usize) -> Option<&Operand> {
        let inputs = self.schema.parameters.iter().zip(&self.arguments);
        let mut inputs = inputs.filter(|(parameter, _)| parameter.overwritten_by() == Some(position));
        inputs.find_map(|(_, argument)| argument.operands().first().filter(|input| input.writable))
    }

    /// Validates the problem, and describes the results that it leaves out as polyop would allocate them.
    /// Auxiliary results are added only if `auxiliary`.
    pub fn with_results(&self, auxiliary: bool) -> Result<Self> {
        let resolved = Planner::validate(self)?;
        let mut problem = self.clone().noting_reads(&resolved);
        for (position, (parameter, resolved)) in self.schema.parameters.iter().zip(resolved).enumerate() {
            let wanted = auxiliary || parameter.access() != Some(Access::Auxiliary);
            if wanted && resolved.operands().iter().any(|result| !result.is_present()) {
                let specs = resolved.operands().iter().map(|result| result.with_device(self.device));
                problem.arguments[position] = Argument::tensors(parameter, position, specs, true);
            }
        }
        Ok(problem)
    }

    /// [`Self::with_results`], with the auxiliary ones if the problem has no result at all.
    pub fn completed(&self) -> Result<Self> {
        let given =
            |position: usize| !self.arguments[position].is_none() || self.overwritten_by(position).is_some();
        let parameters = self.schema.parameters;
        self.with_results(
            !(0..parameters.len()).any(|position| parameters[position].is_result() && given(position)),
        )
    }

    /// Takes over from the operator's own verdict which tensors it only reads.
    pub(crate) fn noting_reads(mut self, resolved: &[Argument]) -> Self {
        for (argument, resolved) in self.arguments.iter_mut().zip(resolved) {
            for (operand, resolved) in argument.operands_mut().iter_mut().zip(resolved.operands()) {
                operand.only_read = resolved.only_read;
            }
        }
        self
    }

    /// Whether a call writes the argument at `position`: a result, an input in place, or a tensor that is updated.
    /// The last is exact once the problem has been made or completed.
    pub fn writes(&self, position: usize) -> bool {
        self.arguments[position].operands().iter().any(|operand| operand.writable && !operand.only_read)
    }

    /// The position of the first value that is not what this problem has, if there is one.
    #[inline]
    pub(crate) fn first_misfit(&self, values: &[Value<'_>]) -> Option<usize> {
        let misfit = self.arguments.iter().zip(values).position(|(argument, value)| !argument.fits(value));
        misfit.or((values.len() != self.arguments.len()).then_some(0))
    }

    /// The arguments as the operator's own code sees them, with a stand-in for each result that is left out.
    pub(crate) fn open_arguments(&self, plan: u64) -> Vec<Argument> {
        let mut arguments = self.arguments.clone();
        for (position, (parameter, argument)) in self.schema.parameters.iter().zip(&mut arguments).enumerate()
        {
            if parameter.is_result() && argument.is_none() {
                *argument = match (parameter.ty, self.overwritten_by(position)) {
                    (Type::Tensors(_), _) => Argument::Tensors(Vec::new()),
                    (_, Some(input)) => Argument::Tensor(*input),
                    (_, None) => Argument::Tensor(Operand::undescribed(parameter.name())),
                };
            }
            for operand in argument.operands_mut() {
                (operand.plan, operand.spec) = (plan, operand.with_device(self.device));
            }
        }
        arguments
    }
}

/// The memory that a list of arguments holds.
pub(crate) fn heap_size(arguments: &[Argument]) -> usize {
    let lists = arguments.iter().filter(|argument| matches!(argument, Argument::Tensors(_)));
    size_of_val(arguments) + lists.map(|list| size_of_val(list.operands())).sum::<usize>()
}
