// What becomes of the terms of one result, in each lane.

const MAX = 0u;
const ARGMAX = 1u;
const MEAN = 2u;
const MAX_GRADIENT = 3u;
const MEAN_GRADIENT = 4u;

const IS_MAXIMUM = MODE == MAX || MODE == ARGMAX;

struct Partial {
    values: vec4f,
    places: vec4u,
}

// `first` is the place of the first term of all, which wins if nothing is larger than −∞.
fn starting_at(first: u32) -> Partial {
    return Partial(from_bits(vec4(select(0u, SIGN | INFINITY, IS_MAXIMUM))), vec4(first));
}

// Integers in the order of the floats, with both zeros alike and every NaN on top.
fn rank(values: vec4f) -> vec4i {
    let size = vec4i(magnitude(values));
    return select(select(size, -size, bitcast<vec4i>(values) < vec4i()), vec4(0x7fffffff), is_nan(values));
}

// The first maximum wins, or else the last NaN.
fn merged(a: Partial, b: Partial) -> Partial {
    if !IS_MAXIMUM {
        return Partial(a.values + b.values, a.places);
    }
    var wins = rank(b.values) > rank(a.values);
    if MODE == ARGMAX {
        wins |= (rank(b.values) == rank(a.values)) & ((b.places > a.places) == is_nan(b.values));
    }
    let bits = select(bitcast<vec4u>(a.values), bitcast<vec4u>(b.values), wins);
    return Partial(bitcast<vec4f>(bits), select(a.places, b.places, wins));
}
