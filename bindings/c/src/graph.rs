//! `polyop_graph`: records calls on placeholders.

use std::ffi::c_char;

use dlpark::ffi::{DLDevice, DLTensor};
use polyop::{DType, Error, Graph, Placeholder, Result, TensorSpec, dynamic::Type, extend::ensure, registry};
use polyop_foreign::{SharedTensor, dlpack};

use crate::{
    arguments::{CArgument, CPlaceholder, bind_for_graph},
    pointers::{OutPointer, non_null, read_slice, read_str},
    status::{Status, catch_errors, destroy},
};

/// Writes the placeholder that `add` gives to `result`.
fn adding(
    graph: Option<&mut Graph>,
    result: OutPointer<'_, CPlaceholder>,
    add: impl FnOnce(&Graph) -> Result<Placeholder>,
) -> Status {
    catch_errors(|| {
        let result = non_null("placeholder", result)?;
        result.write(add(non_null("graph", graph)?)?.into());
        Ok(())
    })
}

/// # Safety
/// The shape and the strides must be valid.
unsafe fn spec_on(graph: &Graph, like: Option<&DLTensor>) -> Result<TensorSpec> {
    // SAFETY: the caller guarantees both arrays.
    let spec = unsafe { dlpack::spec_of("like", non_null("like", like)?) }?;
    ensure!(
        spec.device() == graph.device(),
        "like",
        "is on {}, but the graph is on {}",
        spec.device(),
        graph.device()
    );
    Ok(spec)
}

#[unsafe(no_mangle)]
extern "C" fn polyop_graph_create(device: DLDevice, graph: OutPointer<'_, Box<Graph>>) -> Status {
    catch_errors(|| {
        let device = dlpack::from_dl_device(device)
            .ok_or_else(|| Error::unsupported("device", "is none that polyop can use"))?;
        non_null("graph", graph)?.write(Box::new(Graph::new(device)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polyop_graph_destroy(graph: Option<Box<Graph>>) {
    destroy(graph);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_graph_input(
    graph: Option<&mut Graph>,
    like: Option<&DLTensor>,
    result: OutPointer<'_, CPlaceholder>,
) -> Status {
    adding(graph, result, |graph| {
        // SAFETY: the header requires a valid shape and valid strides.
        unsafe { spec_on(graph, like) }.map(|spec| graph.input(spec.dtype(), *spec.layout()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_graph_state(
    graph: Option<&mut Graph>,
    like: Option<&DLTensor>,
    result: OutPointer<'_, CPlaceholder>,
) -> Status {
    adding(graph, result, |graph| {
        // SAFETY: the header requires a valid shape and valid strides.
        unsafe { spec_on(graph, like) }.and_then(|spec| graph.state(spec.dtype(), *spec.layout()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn polyop_graph_scalar(
    graph: Option<&mut Graph>,
    is_integer: i32,
    result: OutPointer<'_, CPlaceholder>,
) -> Status {
    adding(graph, result, |graph| Ok(graph.scalar(if is_integer == 0 { DType::F64 } else { DType::I64 })))
}

#[unsafe(no_mangle)]
extern "C" fn polyop_graph_constant(
    graph: Option<&mut Graph>,
    constant: Option<&SharedTensor>,
    result: OutPointer<'_, CPlaceholder>,
) -> Status {
    adding(graph, result, |graph| {
        polyop_foreign::graph::constant(graph, "constant", non_null("constant", constant)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_graph_view(
    graph: Option<&mut Graph>,
    tensor: CPlaceholder,
    name: *const c_char,
    values: *const i64,
    count: usize,
    result: OutPointer<'_, CPlaceholder>,
) -> Status {
    adding(graph, result, |graph| {
        // SAFETY: the header requires a C string and an array.
        let (name, values) = unsafe { (read_str("name", name)?, read_slice("values", values, count)?) };
        let sizes = values.iter().map(|&value| usize::try_from(value)).collect::<Result<Vec<_>, _>>();
        let sizes = sizes.map_err(|_| {
            Error::invalid("values", format_args!("are {values:?}, but must not be negative"))
        })?;
        let tensor = tensor.resolve(graph, "tensor")?;
        match (name, &sizes[..]) {
            ("permute", order) => graph.permute(tensor, order),
            ("reshape", shape) => graph.reshape(tensor, shape),
            ("broadcast_to", shape) => graph.broadcast_to(tensor, shape),
            ("slice", &[dim, start, stop, step]) => graph.slice(tensor, dim, start..stop, step),
            ("select", &[dim, index]) => graph.select(tensor, dim, index),
            ("flip", &[dim]) => graph.flip(tensor, dim),
            ("unsqueeze", &[dim]) => graph.unsqueeze(tensor, dim),
            _ => Err(Error::invalid(
                "name",
                format_args!("is `{name}`, which is no view that takes {count} values"),
            )),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_graph_add(
    graph: Option<&mut Graph>,
    name: *const c_char,
    arguments: *const CArgument,
    count: usize,
    results: *mut CPlaceholder,
    capacity: usize,
) -> Status {
    catch_errors(|| {
        let graph = &*non_null("graph", graph)?;
        // SAFETY: the header requires a C string.
        let schema = registry().schema(unsafe { read_str("name", name) }?)?;
        ensure!(!results.is_null() || capacity == 0, "results", "is NULL");
        // SAFETY: the header requires valid arguments.
        let bound = unsafe { bind_for_graph(graph, schema, arguments, count) };
        let bound = bound.map_err(|error| error.in_node(graph.next_node(), schema.name()))?;
        let entries = polyop_foreign::graph::record(graph, schema, bound)?.into_iter().flat_map(
            |(parameter, placeholders)| {
                let is_masked_off = placeholders.is_empty() && matches!(parameter.ty(), Type::Tensor(_));
                placeholders
                    .into_iter()
                    .map(CPlaceholder::from)
                    .chain(is_masked_off.then(CPlaceholder::default))
            },
        );
        for (index, entry) in entries.take(capacity).enumerate() {
            // SAFETY: the header requires room for `capacity` placeholders.
            unsafe { results.add(index).write(entry) };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_graph_output(
    graph: Option<&mut Graph>,
    value: CPlaceholder,
    like: Option<&DLTensor>,
) -> Status {
    catch_errors(|| {
        let graph = &*non_null("graph", graph)?;
        let value = value.resolve(graph, "value")?;
        if like.is_none() {
            return graph.output(value);
        }
        // SAFETY: the header requires a valid shape and valid strides.
        let spec = unsafe { spec_on(graph, like) }?;
        ensure!(
            spec.dtype() == value.dtype(),
            "like",
            "is {}, but the value is {}",
            spec.dtype(),
            value.dtype()
        );
        graph.output_as(value, *spec.layout())
    })
}
