// For kernels whose numbers are f32 or i64. A number is two words, the low one first, and an f32 has only that one.
// The kernel declares `DTYPE`, the dtype of its elements.

const IS_INTEGER = DTYPE == DTYPE_I64;

fn to_float(number: vec2u) -> f32 {
    return bitcast<f32>(number.x);
}

fn of_float(value: f32) -> vec2u {
    return vec2(bitcast<u32>(value), 0u);
}

fn of_flag(flag: bool) -> vec2u {
    return select(vec2u(), select(of_float(1.0), vec2(1u, 0u), IS_INTEGER), flag);
}

fn words_of(bits: Bits) -> vec2u {
    return vec2(bits.low.x, bits.high.x);
}

fn bits_of(words: vec2u) -> Bits {
    return Bits(words.xxxx, words.yyyy);
}

// One lane of several, as the first.
fn in_lane(elements: Bits, lane: u32) -> Bits {
    return bits_of(vec2(elements.low[lane], elements.high[lane]));
}

// An element as a number, and back.
fn widened(element: Bits) -> vec2u {
    return select(of_float(decode(element.low, DTYPE).x), words_of(element), IS_INTEGER);
}

fn narrowed(number: vec2u) -> Bits {
    return bits_of(vec2(encode(bitcast<vec4f>(number.xxxx), DTYPE).x, number.y));
}

fn add_64(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

fn negate_64(a: vec2u) -> vec2u {
    return add_64(~a, vec2(1u, 0u));
}

// The whole product of two words, from the products of their halves.
fn multiply_wide(a: u32, b: u32) -> vec2u {
    let low = vec2(a, b) & vec2(0xffffu);
    let high = vec2(a, b) >> vec2(16u);
    let first = low.x * high.y + ((low.x * low.y) >> 16u);
    let second = high.x * low.y + (first & 0xffffu);
    return vec2(a * b, high.x * high.y + (first >> 16u) + (second >> 16u));
}

fn multiply_64(a: vec2u, b: vec2u) -> vec2u {
    return multiply_wide(a.x, b.x) + vec2(0u, a.x * b.y + a.y * b.x);
}

// Integers wrap around.
fn plus(a: vec2u, b: vec2u) -> vec2u {
    return select(of_float(to_float(a) + to_float(b)), add_64(a, b), IS_INTEGER);
}

fn times(a: vec2u, b: vec2u) -> vec2u {
    return select(of_float(to_float(a) * to_float(b)), multiply_64(a, b), IS_INTEGER);
}

fn is_not_a_number(a: vec2u) -> bool {
    return !IS_INTEGER && (a.x & ~SIGN) > INFINITY;
}

// An i64 that is ordered as the numbers are. NaN is the largest, and both zeros are 0. No driver flushes a denormal in it.
fn key_of(a: vec2u) -> vec2u {
    let size = i32(min(a.x & ~SIGN, INFINITY + 1u));
    return select(vec2(0u, bitcast<u32>(select(size, -size, a.x >= SIGN && !is_not_a_number(a)))), a, IS_INTEGER);
}

// Whether `a` is less than `b`, where NaN is the largest value.
fn is_less(a: vec2u, b: vec2u) -> bool {
    let ours = key_of(a);
    let theirs = key_of(b);
    return select(bitcast<i32>(ours.y) < bitcast<i32>(theirs.y), ours.x < theirs.x, ours.y == theirs.y);
}

fn is_nonzero(a: vec2u) -> bool {
    return any(key_of(a) != vec2u());
}
