// Each result from its box of terms: forward the taps of a window, and backward the windows over a place. An average is
// its sum times the first scalar, unless that is 0: then each window has a divisor of its own.
// include include/reduce.wgsl
// include pooling/axis.wgsl
// include pooling/reduction.wgsl

struct Sizes {
    tile: Tile,
    depth: Axis,
    height: Axis,
    width: Axis,
    // The workgroups of one part, and the items at one place.
    groups: u32,
    across: u32,
    // An item is the same lanes at the same place in `repeats` images. There are teams only where that is 1.
    items: u32,
    images: u32,
    repeats: u32,
    parts: u32,
    results: u32,
    counts_padding: u32,
    // The distances between places, between lanes, and between images.
    pixel: u32,
    term_lane: u32,
    result_lane: u32,
    term_image: u32,
    result_image: u32,
}

const BACKWARD = MODE == MAX_GRADIENT || MODE == MEAN_GRADIENT;

// The terms that one thread takes, in every image of its item. Vectors are of depth, height and width.
struct Box {
    first: vec3u,
    count: vec3u,
    step: vec3u,
    // The number of this thread's first term, and how many threads share them.
    mine: vec3u,
    sharers: vec3u,
    // The result's offset in its plane.
    place: u32,
}

fn shuffled(it: Partial, distance: u32) -> Partial {
    return Partial(shuffle_reals(it.values, distance), shuffle_down(it.places, distance));
}

fn terms_along(axis: Axis, at: u32) -> Run {
    if BACKWARD {
        return windows_over(axis, at);
    }
    return taps(axis, at);
}

fn divisor_of(window: vec3u) -> f32 {
    let sizes = &arguments.sizes;
    return counted(sizes.depth, window.x) * counted(sizes.height, window.y) * counted(sizes.width, window.z);
}

fn term_place(at: vec3u) -> u32 {
    let sizes = &arguments.sizes;
    let sides = select(vec2(sizes.height.input, sizes.width.input), vec2(sizes.height.windows, sizes.width.windows), BACKWARD);
    return (at.x * sides.x + at.y) * sides.y + at.z;
}

fn reduce_box(box: Box, base: u32) -> Partial {
    let sizes = &arguments.sizes;
    var total = starting_at(term_place(box.first));
    for (var k = box.mine.x; k < box.count.x; k += box.sharers.x) {
        for (var j = box.mine.y; j < box.count.y; j += box.sharers.y) {
            for (var i = box.mine.z; i < box.count.z; i += box.sharers.z) {
                let at = box.first + vec3(k, j, i) * box.step;
                let offset = base + term_place(at) * sizes.pixel;
                var values = read_terms(offset, sizes.term_lane);
                if MODE == MAX_GRADIENT {
                    let winners = load_indices(offset, sizes.term_lane);
                    values = select(vec4f(), values, (winners.low == vec4(box.place)) & (winners.high == vec4u()));
                } else if MODE == MEAN_GRADIENT && arguments.scalars.x == 0.0 {
                    values /= divisor_of(at);
                }
                total = merged(total, Partial(values, vec4(term_place(at))));
            }
        }
    }
    return total;
}

fn gather() {
    let sizes = &arguments.sizes;
    let part = block / sizes.groups;
    let item = team(block % sizes.groups);
    let channel = min(item, sizes.items - 1u) % sizes.across * LANES;
    let pixel = min(item, sizes.items - 1u) / sizes.across;

    let outputs = vec3(sizes.depth.output, sizes.height.output, sizes.width.output);
    let sides = select(outputs, vec3(sizes.depth.input, sizes.height.input, sizes.width.input), BACKWARD);
    let plane = sides.x * sides.y * sides.z;
    let at = vec3(pixel / sides.z / sides.y, pixel / sides.z, pixel) % sides;
    let z = terms_along(sizes.depth, at.x);
    let y = terms_along(sizes.height, at.y);
    let x = terms_along(sizes.width, at.z);
    let bits = vec3(sizes.depth.member_bits, sizes.height.member_bits, sizes.width.member_bits);
    let sharers = vec3(1u) << bits;
    let mine = (vec3(part * members() + member()) >> vec3(bits.y + bits.z, bits.z, 0u)) & (sharers - 1u);
    let box = Box(
        vec3(z.first, y.first, x.first),
        vec3(z.count, y.count, x.count),
        vec3(z.step, y.step, x.step),
        mine,
        sharers,
        pixel % plane,
    );

    var scale = arguments.scalars.x;
    if scale == 0.0 {
        scale = select(1.0, 1.0 / divisor_of(at), MODE == MEAN);
    }
    for (var repeat = 0u; repeat < sizes.repeats; repeat++) {
        let image = pixel / plane * sizes.repeats + repeat;
        var total = reduce(reduce_box(box, min(image, sizes.images - 1u) * sizes.term_image + channel));
        if MODE == MEAN || MODE == MEAN_GRADIENT {
            total.values *= scale;
        }
        if item < sizes.items && image < sizes.images && member() == 0u {
            let offset = part * sizes.results + image * sizes.result_image + box.place * sizes.pixel + channel;
            write_result(offset, sizes.result_lane, total.values);
            write_part_values(offset, sizes.result_lane, total.values);
            if MODE == ARGMAX && has_part_indices() {
                store_part_indices(offset, sizes.result_lane, Bits(total.places, vec4u()));
            } else if MODE == ARGMAX {
                store_indices(offset, sizes.result_lane, Bits(total.places, vec4u()));
            }
        }
    }
}
