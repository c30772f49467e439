// Reductions over a team. A kernel declares what is reduced: a `Partial`, with the functions `merged` and `shuffled`.
// include include/tile.wgsl

fn shuffle_reals(values: vec4f, distance: u32) -> vec4f {
    return bitcast<vec4f>(shuffle_down(bitcast<vec4u>(values), distance));
}

var<workgroup> handed: array<Partial, THREADS>;

// Gives member 0 the team's values merged, in a fixed order. The whole workgroup calls it, once.
fn reduce(own: Partial) -> Partial {
    let end = arguments.sizes.tile.side_bits + arguments.sizes.tile.member_bits;
    var value = own;
    var bit = arguments.sizes.tile.side_bits;
    for (; bit < min(end, subgroup_bits); bit++) {
        value = merged(value, shuffled(value, 1u << bit));
    }
    // A thread hands its value over once, at its lowest set bit, so one barrier a step is enough.
    for (let lowest = bit; bit < end; bit++) {
        let so_far = thread & ((2u << bit) - (1u << lowest));
        if so_far == 1u << bit {
            handed[thread] = value;
        }
        workgroupBarrier();
        if so_far == 0u {
            value = merged(value, handed[thread + (1u << bit)]);
        }
    }
    return value;
}
