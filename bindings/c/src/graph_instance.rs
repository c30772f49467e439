//! `polyop_graph_instance`: a made graph, which is then called or queried.

use std::ffi::{CString, c_char};

use dlpark::ffi::DLTensor;
use polyop::{Config, Error, Graph, GraphInstance, Number, Result};
use polyop_foreign::graph::GraphTensors;

use crate::{
    descriptor::Descriptor,
    handle::{CHandle, import_tensor, with_handle},
    pointers::{OutPointer, non_null, read_slice},
    status::{Status, catch_errors, destroy},
};

struct Instance {
    inner: GraphInstance,
    outputs: Vec<Descriptor>,
    steps: CString,
}

/// `polyop_graph_arguments`.
#[repr(C)]
struct CGraphArguments {
    inputs: *const DLTensor,
    input_count: usize,
    outputs: *const DLTensor,
    output_count: usize,
    states: *const DLTensor,
    state_count: usize,
    scalars: *const f64,
    scalar_count: usize,
}

#[unsafe(no_mangle)]
extern "C" fn polyop_graph_make(
    graph: Option<&mut Graph>,
    handle: Option<&CHandle>,
    instance: OutPointer<'_, Box<Instance>>,
) -> Status {
    catch_errors(|| {
        let (graph, instance) = (non_null("graph", graph)?, non_null("instance", instance)?);
        let inner = with_handle(handle, |handle| graph.make_with(handle, &Config::new()))?;
        let (outputs, steps) = (
            inner.outputs().map(Descriptor::new).collect(),
            CString::new(inner.to_string()).unwrap_or_default(),
        );
        instance.write(Box::new(Instance { inner, outputs, steps }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polyop_graph_instance_destroy(instance: Option<Box<Instance>>) {
    destroy(instance);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_graph_instance_call(
    instance: Option<&Instance>,
    handle: Option<&CHandle>,
    arguments: Option<&CGraphArguments>,
) -> Status {
    catch_errors(|| {
        let (instance, arguments) = (non_null("instance", instance)?, non_null("arguments", arguments)?);
        let import = |name, tensors, count| -> Result<Vec<_>> {
            // SAFETY: the header requires valid arrays, and the tensors' memory for the length of this call.
            unsafe {
                read_slice(name, tensors, count)?
                    .iter()
                    .map(|tensor| import_tensor(handle, name, tensor))
                    .collect()
            }
        };
        // SAFETY: as above.
        let scalars = unsafe { read_slice("scalars", arguments.scalars, arguments.scalar_count) }?;
        let tensors = GraphTensors {
            inputs: import("inputs", arguments.inputs, arguments.input_count)?,
            states: import("states", arguments.states, arguments.state_count)?,
            outputs: import("outputs", arguments.outputs, arguments.output_count)?,
            scalars: scalars.iter().copied().map(Number::Float).collect(),
        };
        with_handle(handle, |handle| tensors.call(&instance.inner, handle))
    })
}

#[unsafe(no_mangle)]
extern "C" fn polyop_graph_instance_output(
    instance: Option<&Instance>,
    index: usize,
    tensor: OutPointer<'_, DLTensor>,
) -> Status {
    catch_errors(|| {
        let outputs = &non_null("instance", instance)?.outputs;
        let refused = || {
            Error::invalid("index", format_args!("is {index}, but the graph has {} outputs", outputs.len()))
        };
        let output = outputs.get(index).ok_or_else(refused)?;
        non_null("tensor", tensor)?.write(output.to_dl_tensor());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polyop_graph_instance_workspace_size(
    instance: Option<&Instance>,
    bytes: OutPointer<'_, usize>,
) -> Status {
    catch_errors(|| {
        non_null("bytes", bytes)?.write(non_null("instance", instance)?.inner.workspace_size_in_bytes());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polyop_graph_instance_steps(instance: Option<&Instance>) -> *const c_char {
    instance.map_or(c"", |instance| &instance.steps).as_ptr()
}
