//! Runs one call on bound arguments, and returns its results to Python.

use polyop::{
    Config, Handle,
    dynamic::{Parameter, Plan, Problem, Type, Value},
    registry,
};
use polyop_foreign::SharedTensor;
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyList, PyTuple},
};

use crate::{arguments::Arguments, error::Outcome, handle::with_handle, tensor::Tensor};

/// A call on fewer bytes than this keeps the GIL, since it ends before another thread could have made use of it.
const MIN_BYTES_TO_RELEASE_GIL: usize = 256 << 10;

/// Whether `plan` runs long enough to release the GIL for. The reference is slow at any size.
fn is_long_running(plan: &Plan) -> bool {
    let operands = plan.problem().arguments().iter().flat_map(|argument| argument.operands());
    let bytes = operands.map(|operand| operand.size_in_bytes()).fold(0, usize::saturating_add);
    bytes >= MIN_BYTES_TO_RELEASE_GIL || plan.implementation().index() == Config::REFERENCE
}

/// Runs `instance_plan`, or without one the plan that the cache has or makes for the arguments. Results that the caller
/// left out are allocated.
pub(crate) fn call<'py>(
    py: Python<'py>,
    arguments: &Arguments<'py>,
    instance_plan: Option<&Plan>,
) -> Outcome<Bound<'py, PyAny>> {
    let allocated = run(py, arguments, instance_plan, !arguments.has_all_results())?;
    Ok(return_value(py, arguments, allocated)?)
}

/// Runs the call. If it `allocates`, it gives the new tensors of each result that was not passed. Otherwise those are not computed.
pub(crate) fn run(
    py: Python<'_>,
    arguments: &Arguments<'_>,
    instance_plan: Option<&Plan>,
    allocates: bool,
) -> Outcome<Vec<Vec<polyop::Tensor>>> {
    let schema = arguments.schema;
    let config = arguments.config()?;
    // The tensors that are copies of the caller's buffers and that the plan writes.
    let mut written_copies = Vec::new();

    let mut run = |handle: &Handle, values: &mut [Value<'_>]| {
        let mut check_and_run =
            |plan: &Plan, run_kernels: &mut (dyn FnMut() -> polyop::Result<()> + Send)| {
                let copies =
                    arguments.tensors.iter().filter(|argument| argument.source.copied_from.is_some());
                written_copies = copies.filter(|copy| plan.problem().writes(copy.position)).collect();
                arguments.check_overlap(plan.problem())?;
                if is_long_running(plan) { py.detach(run_kernels) } else { run_kernels() }
            };
        match instance_plan {
            Some(plan) => check_and_run(plan, &mut || registry().call_plan(plan, handle, values)),
            None => registry().call_through(schema, handle, &config, values, check_and_run),
        }
    };
    let allocate_and_run = |values: &mut [Value<'_>]| {
        with_handle(py, arguments.device(), |handle| {
            if !allocates {
                return run(handle, values).map(|()| Vec::new());
            }
            let problem = match instance_plan {
                Some(plan) => plan.problem(),
                None => &Problem::of(schema, values)?.with_results(true)?,
            };
            registry().returning(problem, handle, values, |values| run(handle, values))
        })
    };
    // SAFETY: kernels start only in `check_and_run`, after the check for overlap.
    let allocated = unsafe { arguments.with_values(allocate_and_run) }?;

    for copy in written_copies {
        if let Some(buffer) = &copy.source.copied_from {
            buffer.write_back(py, &copy.tensor)?;
        }
    }
    Ok(allocated)
}

/// What a call returns: its only result, or a tuple of several. Each is a tensor, a list of tensors or `None`.
/// `allocated` has the new tensors of each parameter, or is empty if the caller passed every result.
fn return_value<'py>(
    py: Python<'py>,
    arguments: &Arguments<'py>,
    mut allocated: Vec<Vec<polyop::Tensor>>,
) -> PyResult<Bound<'py, PyAny>> {
    let to_python = |tensor: SharedTensor| Tensor::new(tensor).into_bound_py_any(py);
    let mut results = Vec::new();
    for (position, parameter) in arguments.schema.parameters().iter().enumerate() {
        if !parameter.is_result() {
            continue;
        }
        // A `polyop.Tensor` that was passed in `out=` is returned itself, and any other array is wrapped in one.
        let passed =
            arguments.tensors.iter().filter(|argument| argument.position == position).map(|argument| {
                let object = &argument.source.object;
                if object.is_instance_of::<Tensor>() {
                    Ok(object.clone())
                } else {
                    to_python(argument.tensor.clone())
                }
            });
        let new = allocated.get_mut(position).map(std::mem::take).unwrap_or_default();
        let tensors = passed.chain(new.into_iter().map(|tensor| to_python(tensor.into())));
        results.push(tensors.collect::<PyResult<_>>().map(|tensors| (parameter, tensors)));
    }
    as_return_value(py, results)
}

/// The objects of each result as a call returns them: a list for a list, `None` for one that is masked off, and a tuple of several.
pub(crate) fn as_return_value<'py>(
    py: Python<'py>,
    results: impl IntoIterator<Item = PyResult<(&'static Parameter, Vec<Bound<'py, PyAny>>)>>,
) -> PyResult<Bound<'py, PyAny>> {
    let object = |result: PyResult<(&Parameter, Vec<Bound<'py, PyAny>>)>| match result? {
        (parameter, objects) if matches!(parameter.ty(), Type::Tensors(_)) => {
            Ok(PyList::new(py, objects)?.into_any())
        }
        (_, mut objects) => objects.pop().into_bound_py_any(py),
    };
    let mut objects = results.into_iter().map(object).collect::<PyResult<Vec<_>>>()?;
    match objects.len() {
        0 | 1 => objects.pop().into_bound_py_any(py),
        _ => Ok(PyTuple::new(py, objects)?.into_any()),
    }
}
