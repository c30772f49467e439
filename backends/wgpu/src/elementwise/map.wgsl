// out = activation(a ∘ alpha·b). An input that is broadcast along the lanes comes as `a_each` or `b_each`.
// include include/activation.wgsl
// include include/dims.wgsl

struct Sizes {
    all: Dims,
    algorithm: u32,
    function: u32,
}

const BATCH = 2u;

// For the activation's gradient, `a` is dy and `b` is x.
const GRADIENT = 6u;

// The cases are numbered as `BinaryAlgorithm` lists them.
fn combined(a: vec4f, b: vec4f) -> vec4f {
    switch arguments.sizes.algorithm {
        case 0u: { return a + b; }
        case 1u: { return a - b; }
        case 2u: { return a * b; }
        case 3u: { return a / b; }
        case 4u: { return keeping_nan(keeping_nan(max(a, b), a), b); }
        case 5u: { return keeping_nan(keeping_nan(min(a, b), a), b); }
        case GRADIENT: { return b; }
        default: { return a; }
    }
}

fn map() {
    let end = min(arguments.sizes.all.items, (block + 1u) * BATCH * THREADS);
    for (var item = block * BATCH * THREADS + thread; item < end; item += THREADS) {
        let at = offsets(item);
        let a = select(read_a_each_or(at.x, 0u, 0.0), read_a_or(at.x, 1u, 0.0), has_a());
        let b = select(read_b_each_or(at.y, 0u, 0.0), read_b_or(at.y, 1u, 0.0), has_b());
        let it = evaluate(arguments.sizes.function, combined(a, arguments.scalars.w * b), a);
        write_out(item * LANES, 1u, select(it.value, it.gradient, arguments.sizes.algorithm == GRADIENT));
    }
}
