// A barrier may stand only in control flow that the compiler knows to be the same for the whole workgroup.

var<workgroup> uniform_slot: u32;

// Thread 0's `value`, in a form that the compiler knows to be uniform. The whole workgroup calls it.
fn as_uniform(value: u32) -> u32 {
    if thread == 0u {
        uniform_slot = value;
    }
    return workgroupUniformLoad(&uniform_slot);
}
