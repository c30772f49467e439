//! `polyop_instance`: an operator that is planned once for one problem, and then called or queried.

use std::ffi::c_char;

use dlpark::ffi::DLTensor;
use polyop::{
    Result,
    dynamic::{Argument, Plan, Problem},
    extend::ensure,
    registry,
};
use polyop_foreign::{SharedTensor, dlpack};

use crate::{
    arguments::{CArgument, bind},
    call::call,
    descriptor::Descriptor,
    handle::CHandle,
    pointers::{OutPointer, non_null, read_str},
    status::{Status, catch_errors, destroy},
};

/// `polyop_instance`.
struct Instance {
    plan: Plan,
    /// What the `DLTensor`s of `polyop_instance_tensor` point to: for each parameter, one for each of its tensors.
    descriptors: Vec<Vec<Descriptor>>,
}

/// Converts a tensor of `polyop_make`, whose data may be null.
///
/// # Safety
/// As for [`dlpack::spec_of`], and no kernel may run on the result.
unsafe fn import_placeholder(name: &str, tensor: &DLTensor) -> Result<SharedTensor> {
    let mut data = dlpack::data_of(tensor);
    if data.is_null() {
        // The descriptor's own address stands in. It is aligned, and it is the same only for a tensor that is passed in place.
        data = std::ptr::from_ref(tensor).cast_mut().cast();
    }
    // SAFETY: the caller guarantees the shape and the strides, and that the elements are never used.
    Ok(unsafe { SharedTensor::placeholder(data, dlpack::spec_of(name, tensor)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_make(
    name: *const c_char,
    arguments: *const CArgument,
    count: usize,
    instance: OutPointer<'_, Box<Instance>>,
) -> Status {
    catch_errors(|| {
        // SAFETY: the header requires a C string.
        let schema = registry().schema(unsafe { read_str("name", name) }?)?;
        // SAFETY: the header requires valid arguments, and no kernel runs here.
        let bound =
            unsafe { bind(schema, arguments, count, |name, tensor| import_placeholder(name, tensor)) };
        let (arguments, config) = bound.map_err(|error| error.in_operator(schema.name()))?;
        // SAFETY: no kernel runs here.
        let problem = unsafe { arguments.with_values(|values| Problem::of(schema, values)) }?;

        let instance = non_null("instance", instance)?;
        let plan = registry().make(&problem, &config)?;
        let describe = |argument: &Argument| {
            argument.operands().iter().map(|operand| Descriptor::new(*operand.spec())).collect()
        };
        let descriptors = plan.problem().arguments().iter().map(describe).collect();
        instance.write(Box::new(Instance { plan, descriptors }));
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
    handle: Option<&CHandle>,
    arguments: *const CArgument,
    count: usize,
) -> Status {
    catch_errors(|| {
        let plan = &non_null("instance", instance)?.plan;
        // SAFETY: the header requires valid arguments and tensors.
        unsafe { call(plan.problem().schema(), handle, arguments, count, Some(plan)) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_instance_tensor(
    instance: Option<&Instance>,
    name: *const c_char,
    index: usize,
    tensor: OutPointer<'_, DLTensor>,
) -> Status {
    catch_errors(|| {
        let Instance { plan, descriptors } = non_null("instance", instance)?;
        // SAFETY: the header requires a C string.
        let name = unsafe { read_str("name", name) }?;
        let position = plan.problem().schema().position(name)?;
        let all = &descriptors[position];
        ensure!(index < all.len(), name, "has {} tensors, and so no number {index}", all.len());
        non_null("tensor", tensor)?.write(all[index].to_dl_tensor());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polyop_instance_workspace_size(
    instance: Option<&Instance>,
    bytes: OutPointer<'_, usize>,
) -> Status {
    catch_errors(|| {
        non_null("bytes", bytes)?.write(non_null("instance", instance)?.plan.workspace_size_in_bytes());
        Ok(())
    })
}
