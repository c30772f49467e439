// Copies along the output's innermost dimension.
// include copy/converted.wgsl

struct Sizes {
    all: Dims,
}

const BATCH = 4u;

fn strided() {
    let first = block * BATCH * THREADS + thread;
    var values: array<Bits, BATCH>;
    var places: array<u32, BATCH>;
    for (var k = 0u; k < BATCH; k++) {
        let at = offsets(min(first + k * THREADS, arguments.sizes.all.items - 1u));
        values[k] = load_source(at.x, 1u);
        places[k] = at.y;
    }
    for (var k = 0u; k < BATCH; k++) {
        if first + k * THREADS < arguments.sizes.all.items {
            store_destination(places[k], 1u, converted(values[k]));
        }
    }
}
