//! Make, Call and the cached call.

use std::ffi::c_char;

use polyop::{
    Config, Error, Result, TensorSpec,
    dynamic::{Plan, Problem, Schema},
    extend::ensure,
    registry,
};
use polyop_foreign::{
    Held,
    dlpack::{Dims, DlTensor, dims_of},
};

use crate::{
    arguments::{Raw, bind},
    boundary::{Out, Status, destroy, guard, required, string},
    handle::{Place, hold, on},
};

/// `polyop_instance`.
struct Instance {
    plan: Plan,
    /// Of each tensor of each argument.
    dims: Vec<Vec<Dims>>,
}

/// One call, through the cache or on a made plan.
///
/// # Safety
/// As for [`bind`], with tensors whose memory is live.
unsafe fn call(
    schema: &'static Schema,
    place: Option<&Place>,
    raw: (*const Raw, usize),
    made: Option<&Plan>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let bound = unsafe { bind(schema, raw, |name, tensor| hold(place, name, tensor)) };
    let (arguments, config) = bound.map_err(|error| error.in_operator(schema.name()))?;
    let checked = |plan: &Plan, run: &mut (dyn FnMut() -> Result<()> + Send)| {
        let same = config.implementation().is_none_or(|index| index == plan.implementation().index());
        ensure!(same || made.is_none(), "implementation", "is not the one that the instance was made with");
        arguments.check_overlap(plan.problem()).map_err(|error| error.in_operator(schema.name()))?;
        run()
    };
    // SAFETY: kernels start only after the check for overlap.
    unsafe {
        arguments.with_values(|values| {
            on(place, |handle| match made {
                Some(plan) => checked(plan, &mut || registry().call_plan(plan, handle, values)),
                None => registry().call_through(schema, handle, &config, values, checked),
            })
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_call(
    place: Option<&Place>,
    name: *const c_char,
    first: *const Raw,
    count: usize,
) -> Status {
    // SAFETY: the header asks for it.
    guard(|| unsafe { call(registry().schema(string("name", name)?)?, place, (first, count), None) })
}

/// The problem of arguments whose tensors need have no memory.
///
/// # Safety
/// As for [`bind`].
unsafe fn pose(schema: &'static Schema, raw: (*const Raw, usize)) -> Result<(Problem, Config)> {
    let describe = |name: &str, tensor: &DlTensor| {
        // SAFETY: the caller's promise.
        let (dtype, layout) = unsafe { tensor.form(name) }?;
        let layout =
            layout.map_err(|error| Error::unsupported(name, format_args!("can't be a tensor: {error}")))?;
        // Tensors without an address are told apart by where they are described.
        let first = Some(tensor.first()).filter(|first| !first.is_null());
        let first = first.unwrap_or(std::ptr::from_ref(tensor).cast_mut().cast());
        let spec = TensorSpec::new(dtype, layout).with_device(tensor.device(name)?);
        // SAFETY: no kernel runs.
        Ok(unsafe { Held::described(first, spec) })
    };
    // SAFETY: the caller's promise.
    let (arguments, config) =
        unsafe { bind(schema, raw, describe) }.map_err(|it| it.in_operator(schema.name()))?;
    // SAFETY: no kernel runs.
    Ok((unsafe { arguments.with_values(|values| Problem::of(schema, values)) }?, config))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_make(
    name: *const c_char,
    first: *const Raw,
    count: usize,
    instance: Out<'_, Box<Instance>>,
) -> Status {
    guard(|| {
        // SAFETY: the header asks for such pointers.
        let (problem, config) = unsafe { pose(registry().schema(string("name", name)?)?, (first, count)) }?;
        let (instance, plan) = (required("instance", instance)?, registry().make(&problem, &config)?);
        let arguments = plan.problem().arguments().iter();
        let dims =
            arguments.map(|it| it.operands().iter().map(|it| dims_of(it.layout())).collect()).collect();
        instance.write(Box::new(Instance { plan, dims }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polyop_instance_destroy(instance: Option<Box<Instance>>) {
    destroy(instance);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_instance_call(
    instance: Option<&Instance>,
    place: Option<&Place>,
    first: *const Raw,
    count: usize,
) -> Status {
    guard(|| {
        let plan = &required("instance", instance)?.plan;
        // SAFETY: the header asks for it.
        unsafe { call(plan.problem().schema(), place, (first, count), Some(plan)) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_instance_tensor(
    instance: Option<&Instance>,
    name: *const c_char,
    index: usize,
    tensor: Out<'_, DlTensor>,
) -> Status {
    guard(|| {
        // SAFETY: the header asks for a string.
        let (Instance { plan, dims }, name) =
            (required("instance", instance)?, unsafe { string("name", name) }?);
        let position = plan.problem().schema().position(name)?;
        let all = plan.problem().arguments()[position].operands();
        ensure!(index < all.len(), name, "has {} tensors, and so no number {index}", all.len());
        required("tensor", tensor)?.write(DlTensor::new(
            all[index].spec(),
            std::ptr::null_mut(),
            &dims[position][index],
        ));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polyop_instance_workspace_size(instance: Option<&Instance>, bytes: Out<'_, usize>) -> Status {
    guard(|| {
        required("bytes", bytes)?.write(required("instance", instance)?.plan.workspace_size_in_bytes());
        Ok(())
    })
}
