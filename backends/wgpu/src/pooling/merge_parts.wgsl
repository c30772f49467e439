// Each result from the parts that several workgroups of `gather` left.
// include pooling/reduction.wgsl

struct Sizes {
    results: u32,
    parts: u32,
}

fn part_at(offset: u32) -> Partial {
    var part = Partial(read_part_values(offset, 1u), vec4u());
    if MODE == ARGMAX {
        part.places = load_part_indices(offset, 1u).low;
    }
    return part;
}

fn merge_parts() {
    let item = block * THREADS + thread;
    if item >= arguments.sizes.results {
        return;
    }
    var total = part_at(item);
    for (var part = 1u; part < arguments.sizes.parts; part++) {
        total = merged(total, part_at(part * arguments.sizes.results + item));
    }
    write_result(item, 1u, total.values);
    if MODE == ARGMAX {
        store_indices(item, 1u, Bits(total.places, vec4u()));
    }
}
