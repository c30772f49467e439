//! Records and calls graphs for a binding.

use polyop::{
    Error, Graph, GraphArgs, GraphInstance, Handle, Number, Placeholder, Result, ViewMut,
    dynamic::{Parameter, Schema, Type, Value},
    extend::ensure,
};

use crate::{overlap::first_overlap, tensor::SharedTensor};

/// One argument of a call that is recorded.
pub enum GraphArgument {
    /// An attribute, a number or nothing.
    Value(Value<'static>),
    /// One placeholder or a list, as the parameter takes it.
    Placeholders(Vec<Placeholder>),
}

impl GraphArgument {
    fn value(&mut self, parameter: &Parameter) -> Value<'_> {
        match self {
            Self::Value(value) => value.reborrow(),
            Self::Placeholders(list) => match (parameter.ty(), &list[..]) {
                (Type::Tensors(_), list) | (_, list @ [_, _, ..]) => Value::Placeholders(list),
                (_, [only]) => Value::Placeholder(only.id()),
                (_, []) => parameter.default(),
            },
        }
    }
}

/// Records a call with one argument for each parameter. Returns the placeholders of each result.
pub fn record(
    graph: &Graph,
    schema: &'static Schema,
    mut arguments: Vec<GraphArgument>,
) -> Result<Vec<(&'static Parameter, Vec<Placeholder>)>> {
    let parameters = schema.parameters();
    let values = Vec::from_iter(
        arguments.iter_mut().zip(parameters).map(|(argument, parameter)| argument.value(parameter)),
    );
    let results = parameters.iter().zip(graph.add_values(schema, &values)?);
    Ok(results.filter(|(parameter, _)| parameter.is_result()).collect())
}

/// A placeholder for `tensor`, which must be a constant on the graph's device.
pub fn constant(graph: &Graph, name: &str, tensor: &SharedTensor) -> Result<Placeholder> {
    graph.constant(&tensor.view()).map_err(|error| error.about(name))
}

/// The tensors and scalars of a graph's call.
#[derive(Default)]
#[expect(missing_docs, reason = "`GraphArgs` describes them")]
pub struct GraphTensors {
    pub inputs: Vec<SharedTensor>,
    pub states: Vec<SharedTensor>,
    pub outputs: Vec<SharedTensor>,
    pub scalars: Vec<Number>,
}

impl GraphTensors {
    /// Calls `instance`, once it is clear that the states and the outputs can be written and share memory with nothing else.
    pub fn call(&self, instance: &GraphInstance, handle: &Handle) -> Result<()> {
        let lists =
            [("input", &self.inputs, false), ("state", &self.states, true), ("output", &self.outputs, true)];
        let tensors = lists.into_iter().flat_map(|(role, list, is_written)| {
            list.iter().enumerate().map(move |(index, tensor)| (tensor, is_written, (role, index)))
        });
        for (tensor, is_written, (role, index)) in tensors.clone() {
            ensure!(
                tensor.is_writable() || !is_written,
                &format!("{role} {index}"),
                "can't be written: it is read-only or overlaps itself"
            );
        }
        if let Some(((role, index), (other_role, other_index))) = first_overlap(tensors) {
            return Err(Error::invalid(
                &format!("{role} {index}"),
                format_args!("is written, but overlaps {other_role} {other_index}"),
            ));
        }
        let inputs = Vec::from_iter(self.inputs.iter().map(SharedTensor::view));
        let [mut states, mut outputs] = [&self.states, &self.outputs].map(|list| {
            // SAFETY: the tensors are alive and writable, and none overlaps another argument.
            Vec::from_iter(list.iter().map(|tensor| unsafe { ViewMut::from_raw(*tensor.as_raw()) }))
        });
        instance.call_with(
            handle,
            GraphArgs::new(&inputs).states(&mut states).scalars(&self.scalars).outputs(&mut outputs),
        )
    }
}
