// The entry point on a device with subgroups, of any size. `$` is the kernel.

// How many of the lowest bits of `thread` count within its subgroup.
var<private> subgroup_bits: u32;

fn shuffle_down(values: vec4u, distance: u32) -> vec4u {
    return subgroupShuffleDown(values, distance);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) index: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    // Nothing promises how invocations fall into subgroups, so threads are numbered by those, if they are all full.
    let are_full = subgroups * size == THREADS;
    block = args.first_block + id.y * grid.x + id.x;
    thread = select(index, subgroup * size + lane, are_full);
    subgroup_bits = select(0u, firstTrailingBit(size), are_full);
    if args.first_block + id.y * grid.x + id.x < args.end_block {
        $();
    }
}
