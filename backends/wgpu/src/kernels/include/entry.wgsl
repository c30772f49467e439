// The entry point without subgroups. `$` is the kernel.

const subgroup_bits = 0u;

fn shuffle_down(values: vec4u, distance: u32) -> vec4u {
    return values;
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) index: u32,
) {
    block = args.first_block + id.y * grid.x + id.x;
    thread = index;
    if args.first_block + id.y * grid.x + id.x < args.end_block {
        $();
    }
}
