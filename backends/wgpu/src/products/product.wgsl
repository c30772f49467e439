// out = activation(alpha · Σ left·right + bias + beta·residual), where digits say which elements meet.
// include include/activation.wgsl

struct Digit {
    @align(16) size: u32,
    left: u32,
    right: u32,
    out: u32,
    bias: u32,
    residual: u32,
    axis: u32,
    step: u32,
}

// The first of the outer digits, of a row's and of a term's, and the column's. The first of each is the fastest.
const OUTER = 0u;
const ROW = 8u;
const TERM = 12u;
const COLUMN = 16u;

struct Sizes {
    digits: array<Digit, 17>,
    // Left, right, out and bias; then the residual, and the position.
    starts: array<vec4u, 2>,
    tiles_down: u32,
    tiles_across: u32,
    parts: u32,
    results: u32,
    bounds: vec3u,
    rows: u32,
    depth: u32,
    part: u32,
    function: u32,
    // Which way neighbouring threads go.
    left_by_terms: u32,
    right_by_terms: u32,
    out_by_rows: u32,
    merges: u32,
}

struct Place {
    // The position in each of the three dimensions in which `left` may be padded, and the offset.
    left: vec4u,
    // The offsets in right, out, bias and residual.
    others: vec4u,
}

fn start() -> Place {
    let starts = arguments.sizes.starts;
    return Place(vec4(starts[1].yzw, starts[0].x), vec4(starts[0].yzw, starts[1].x));
}

fn moved(place: Place, digit: u32, count: u32) -> Place {
    let by = arguments.sizes.digits[digit];
    let along = select(vec3u(), vec3(by.step), vec3(by.axis) == vec3(0u, 1u, 2u));
    return Place(place.left + count * vec4(along, by.left), place.others + count * vec4(by.right, by.out, by.bias, by.residual));
}

// `index` is less than the product of the digits' sizes.
fn place_of(first: u32, index: u32, base: Place) -> Place {
    var place = base;
    var rest = index;
    for (var digit = first; rest > 0u; digit++) {
        let size = arguments.sizes.digits[digit].size;
        place = moved(place, digit, rest % size);
        rest /= size;
    }
    return place;
}

// `left` is all ones if it is absent. Positions before the first have wrapped around.
fn left_at(place: vec4u) -> f32 {
    if all(place.xyz < arguments.sizes.bounds) {
        return read_left_or(place.w, 0u, 1.0).x;
    }
    return 0.0;
}

fn finish(sum: f32, at: vec4u) {
    let alpha = arguments.scalars.w;
    let addend = read_bias_or(at.z, 0u, 0.0) + arguments.fifth_scalar * read_residual_or(at.w, 0u, 0.0);
    write_out(at.y, 0u, evaluate(arguments.sizes.function, select(alpha * sum, 0.0, alpha == 0.0) + addend, vec4f()).value);
}
