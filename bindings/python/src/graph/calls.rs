//! Records the call of an operator that has a placeholder among its arguments.

use polyop::{
    dynamic::{Parameter, Schema, Type},
    extend::ensure,
};
use polyop_foreign::graph::GraphArgument;
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyDict, PyList, PyTuple},
};

use super::{placeholder::Placeholder, recorder::Graph};
use crate::{
    arguments::Slots,
    attribute::{extract_attribute, is_number, tuple_or_list_items},
    call::as_return_value,
    error::{Outcome, describe_type},
    import::import_tensor,
};

/// The graph of `object`, if it is a placeholder or a list with one.
fn graph_of<'py>(object: &Bound<'py, PyAny>) -> Option<Bound<'py, Graph>> {
    let direct = |object: &Bound<'py, PyAny>| {
        object.cast_exact::<Placeholder>().ok().map(|it| it.get().graph.bind(object.py()).clone())
    };
    if let Ok(list) = object.cast::<PyList>() {
        return list.iter().find_map(|item| direct(&item));
    }
    object
        .cast::<PyTuple>()
        .map_or_else(|_| direct(object), |tuple| tuple.iter().find_map(|item| direct(&item)))
}

/// The graph of the first placeholder among the arguments of a call, if there is one.
pub(crate) fn of_call<'py>(
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> Option<Bound<'py, Graph>> {
    args.iter()
        .chain(kwargs.into_iter().flatten().map(|(_, object)| object))
        .find_map(|object| graph_of(&object))
}

/// `object` as a placeholder, if it is one or a constant.
fn placeholder(
    graph: &Bound<'_, Graph>,
    name: &str,
    object: &Bound<'_, PyAny>,
) -> Outcome<polyop::Placeholder> {
    if let Ok(placeholder) = object.cast_exact::<Placeholder>() {
        return Ok(placeholder.get().inner);
    }
    let tensor = import_tensor(name, object)?.tensor;
    Ok(polyop_foreign::graph::constant(&graph.get().lock(graph.py()), name, &tensor)?)
}

fn argument(
    graph: &Bound<'_, Graph>,
    parameter: &Parameter,
    object: Option<Bound<'_, PyAny>>,
) -> Outcome<GraphArgument> {
    let Some(object) = object.filter(|object| !object.is_none()) else {
        return Ok(GraphArgument::Value(parameter.default()));
    };
    let items = match parameter.ty() {
        Type::Tensors(_) => {
            tuple_or_list_items(&object).ok_or_else(|| parameter.refuse(describe_type(&object)))?
        }
        Type::Tensor(_) if !(parameter.takes_numbers() && is_number(&object)) => vec![object],
        _ if object.is_exact_instance_of::<Placeholder>() => vec![object],
        _ => return extract_attribute(parameter, &object).map(GraphArgument::Value),
    };
    items
        .iter()
        .map(|item| placeholder(graph, parameter.name(), item))
        .collect::<Outcome<_>>()
        .map(GraphArgument::Placeholders)
}

/// Returns placeholders, in the form in which the call would return tensors.
pub(crate) fn record<'py>(
    graph: &Bound<'py, Graph>,
    schema: &'static Schema,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> Outcome<Bound<'py, PyAny>> {
    let (py, node) = (graph.py(), graph.get().lock(graph.py()).next_node());
    let bind = || {
        let Slots { objects, implementation } = Slots::new(schema, args, kwargs)?;
        ensure!(implementation.is_none(), "implementation", "can't be chosen for one node of a graph");
        schema
            .parameters()
            .iter()
            .zip(objects)
            .map(|(parameter, object)| argument(graph, parameter, object))
            .collect::<Outcome<Vec<_>>>()
    };
    let arguments = bind().map_err(|failure| failure.map(|error| error.in_node(node, schema.name())))?;
    let recorded = polyop_foreign::graph::record(&graph.get().lock(py), schema, arguments)?;

    let to_python = |inner| Placeholder { graph: graph.clone().unbind(), inner }.into_bound_py_any(py);
    let results = recorded.into_iter().map(|(parameter, placeholders)| {
        Ok((parameter, placeholders.into_iter().map(to_python).collect::<PyResult<_>>()?))
    });
    Ok(as_return_value(py, results)?)
}
