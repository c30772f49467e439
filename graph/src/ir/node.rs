//! One call in a graph.

use polyop_ops::{Access, Activation, Argument, Attribute, NodeName, Op, Operand, Parameter, Schema, Value};

/// An operator with its arguments. Its tensors are symbolic operands, which [`Ir`](super::Ir) resolves.
#[derive(Clone)]
pub(crate) struct Node {
    pub schema: &'static Schema,
    pub arguments: Vec<Argument>,
    /// The recorded call that it came from.
    pub name: NodeName,
    /// The recorded calls that were fused into it.
    pub fused: Vec<NodeName>,
    /// Whether it reads a scalar of the graph's call.
    pub has_scalars: bool,
}

impl Node {
    /// A call of `T` that a pass adds for the recorded call `name`.
    pub(crate) fn new<T: Op>(name: NodeName, problem: T::Problem) -> Self {
        Self {
            schema: T::schema(),
            arguments: T::erased(problem),
            name,
            fused: Vec::new(),
            has_scalars: false,
        }
    }

    /// Whether it is a call of `T`.
    pub(crate) fn is<T: Op>(&self) -> bool {
        self.schema == T::schema()
    }

    /// Its arguments by name, if it is a call of `T`.
    pub(crate) fn problem<T: Op>(&self) -> Option<T::Problem> {
        self.is::<T>().then(|| T::typed(self.arguments.clone()))
    }

    /// Makes it another call, under the same name.
    pub(crate) fn set_problem<T: Op>(&mut self, problem: T::Problem) {
        (self.schema, self.arguments) = (T::schema(), T::erased(problem));
    }

    /// Notes that it now does the work of `other` too.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.fused.extend([other.name].iter().chain(&other.fused));
        self.has_scalars |= other.has_scalars;
    }

    /// The argument called `name`, if the operator has one.
    fn argument(&self, name: &str) -> Option<&Argument> {
        let position = self.schema.parameters().iter().position(|parameter| parameter.name() == name)?;
        Some(&self.arguments[position])
    }

    /// The tensor called `name`, if the operator has one and it is given.
    pub(crate) fn tensor(&self, name: &str) -> Option<Operand> {
        self.argument(name)?.operands().first().copied().filter(|operand| operand.symbol().is_some())
    }

    /// The activation in its epilogue, if the operator has one.
    pub(crate) fn activation(&self) -> Option<Activation> {
        match self.argument("activation")?.value() {
            Value::Attribute(Attribute::Activation(activation)) => Some(activation),
            _ => None,
        }
    }

    /// Replaces the argument called `name`, which the operator must have.
    pub(crate) fn set(&mut self, name: &str, argument: Argument) {
        self.arguments[self.schema.position(name).expect("the pass knows the operator")] = argument;
    }

    /// Its tensors, each with its parameter.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (&'static Parameter, Operand)> {
        let arguments = self.schema.parameters().iter().zip(&self.arguments);
        let operands = arguments
            .flat_map(|(parameter, argument)| argument.operands().iter().map(move |&it| (parameter, it)));
        operands.filter(|(_, operand)| operand.symbol().is_some())
    }

    /// The same, to replace them.
    pub(crate) fn tensors_mut(&mut self) -> impl Iterator<Item = (&'static Parameter, &mut Operand)> {
        let arguments = self.schema.parameters().iter().zip(&mut self.arguments);
        let operands = arguments.flat_map(|(parameter, argument)| {
            argument.operands_mut().iter_mut().map(move |it| (parameter, it))
        });
        operands.filter(|(_, operand)| operand.symbol().is_some())
    }

    /// The tensors that it reads, including those that it updates.
    pub(crate) fn reads(&self) -> impl Iterator<Item = Operand> {
        self.tensors().filter(|(parameter, _)| !parameter.is_result()).map(|(_, operand)| operand)
    }

    /// The tensors that it writes, including those that it updates.
    pub(crate) fn writes(&self) -> impl Iterator<Item = Operand> {
        self.tensors()
            .filter(|(parameter, operand)| is_written(parameter, operand))
            .map(|(_, operand)| operand)
    }
}

/// Whether a checked call writes `operand`.
pub(crate) fn is_written(parameter: &Parameter, operand: &Operand) -> bool {
    parameter.is_result() || (parameter.access() == Some(Access::Update) && !operand.is_only_read())
}
