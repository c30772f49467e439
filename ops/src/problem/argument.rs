//! What one value of a call adds to its problem.

use std::sync::Arc;

use polyop_handle::{MAX_RANK, Result, TensorSpec};

use super::{Operand, Place, Scalar};
use crate::{Access, Attribute, Number, Parameter, Schema, Type, Value, program::Program};

/// One argument of a [`Problem`](super::Problem).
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
    /// The same with its category, which is part of the problem.
    Number(Scalar),
    /// What the `Map` core computes.
    #[doc(hidden)]
    Program(Arc<Program>),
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

    #[doc(hidden)]
    pub fn operands_mut(&mut self) -> &mut [Operand] {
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
            Self::Scalar(scalar) => Value::Scalar(scalar.value.to_f64()),
            Self::Number(number) => Value::Number(number.value),
            _ => Value::None,
        }
    }

    /// What an operator's own code sees where nothing is passed: a default, or a stand-in for a result.
    #[doc(hidden)]
    pub fn left_out(parameter: &Parameter) -> Self {
        match (parameter.ty, parameter.default()) {
            (Type::Tensors(_), _) if parameter.is_result() => Self::Tensors(Vec::new()),
            _ if parameter.is_result() => Self::Tensor(Operand::undescribed(parameter.name())),
            (_, Value::Attribute(attribute)) => Self::Attribute(attribute),
            (_, Value::Scalar(value)) => Self::Scalar(Scalar::fixed(value)),
            (_, Value::Number(value)) => Self::Number(Scalar::of(value)),
            _ => Self::None,
        }
    }

    /// The tensors that a call passes at `position`.
    pub(super) fn tensors(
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
    pub(super) fn of(parameter: &Parameter, position: usize, value: &Value<'_>) -> Result<Self> {
        let tensors =
            || Self::tensors(parameter, position, value.tensors().map(|it| it.spec), value.is_writable());
        let scalar =
            |value| Scalar { position: Some(position), name: Some(parameter.name()), ..Scalar::of(value) };
        Ok(match (parameter.ty, value) {
            (_, Value::None) if parameter.optional || parameter.is_result() => Self::None,
            (Type::Tensor(Access::Read | Access::Overwrite | Access::Update), Value::Input(_))
            | (Type::Tensors(Access::Read), Value::Inputs(_))
            | (Type::Tensors(Access::Write | Access::Update), Value::Outputs(_)) => tensors(),
            (Type::Tensors(Access::Update), Value::Inputs([])) => tensors(),
            (Type::Tensor(access), Value::Output(_)) if access != Access::Read => tensors(),
            (Type::Scalar, &Value::Scalar(value)) => Self::Scalar(scalar(Number::Float(value))),
            (ty, &Value::Number(value)) if parameter.takes_numbers || matches!(ty, Type::Number) => {
                Self::Number(scalar(value))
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
            (_, Value::Inputs(_) | Value::Outputs(_) | Value::Constants(_) | Value::Numbers(_)) => {
                return Err(parameter.refuse("another list"));
            }
            (_, Value::Placeholder(_) | Value::Placeholders(_)) => {
                return Err(parameter.refuse("a placeholder of a graph"));
            }
            (_, Value::Scalar(scalar)) => return Err(parameter.refuse(scalar)),
            (_, Value::Number(number)) => return Err(parameter.refuse(number)),
        })
    }

    /// What a value without tensors adds to a graph, in which a scalar keeps the value that it was recorded with.
    #[doc(hidden)]
    pub fn recorded(parameter: &Parameter, value: &Value<'_>) -> Result<Self> {
        let mut argument = Self::of(parameter, 0, value)?;
        if let Self::Scalar(scalar) | Self::Number(scalar) = &mut argument {
            scalar.position = None;
        }
        Ok(if parameter.is_result() && argument.is_none() { Self::left_out(parameter) } else { argument })
    }

    /// Whether `value` differs from this activation, or from this parameter of one, in numbers alone.
    pub(super) fn has_function_of(&self, value: &Value<'_>) -> bool {
        match (self.value(), value) {
            (
                Value::Attribute(Attribute::Activation(ours)),
                Value::Attribute(Attribute::Activation(theirs)),
            ) => ours.function() == theirs.function(),
            (Value::Attribute(Attribute::Real(_)), Value::Attribute(Attribute::Real(_))) => true,
            _ => false,
        }
    }

    #[inline]
    pub(super) fn fits(&self, value: &Value<'_>) -> bool {
        let same = |operand: &Operand, item| {
            // A constant serves where any tensor would.
            let serves =
                |spec: &TensorSpec| *spec == operand.spec || spec.with_constant(false) == operand.spec;
            value.tensor(item).is_some_and(|it| serves(&it.spec)) && operand.writable == value.is_writable()
        };
        match (self, value) {
            (Self::None, Value::None) | (Self::Scalar(_), Value::Scalar(_)) => true,
            (Self::Number(ours), Value::Number(theirs)) => ours.value.dtype() == theirs.dtype(),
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

/// The arguments of a problem to which nothing has been passed yet.
pub fn left_out(schema: &Schema) -> Vec<Argument> {
    schema.parameters.iter().map(Argument::left_out).collect()
}

/// The memory that a list of arguments holds.
pub(crate) fn heap_size(arguments: &[Argument]) -> usize {
    let lists = arguments.iter().filter(|argument| matches!(argument, Argument::Tensors(_)));
    size_of_val(arguments) + lists.map(|list| size_of_val(list.operands())).sum::<usize>()
}
