// Decodes GGUF's block formats where they lie in `weight`, to words of 4 signed codes. `polyop-ops` describes the formats.

// A group of 32 weights, each of which is `scale · code + offset`.
struct WeightGroup {
    format: u32,
    // The block's first byte in the binding, and which of its groups this is.
    start: u32,
    group: u32,
}

fn block_bytes(format: u32) -> u32 {
    switch format {
        case FORMAT_Q4_0: { return 18u; }
        case FORMAT_Q4_1: { return 20u; }
        case FORMAT_Q5_0: { return 22u; }
        case FORMAT_Q5_1: { return 24u; }
        case FORMAT_Q8_0: { return 34u; }
        case FORMAT_Q4_K: { return 144u; }
        case FORMAT_Q5_K: { return 176u; }
        case FORMAT_Q6_K: { return 210u; }
        default: { return 17u; }
    }
}

// Group number `index` of the row at the offset `row`.
fn weight_group(format: u32, row: u32, index: u32) -> WeightGroup {
    let per_block = select(1u, 8u, format == FORMAT_Q4_K || format == FORMAT_Q5_K || format == FORMAT_Q6_K);
    return WeightGroup(format, weight_start() + row + index / per_block * block_bytes(format), index % per_block);
}

// `count` bytes of the block from `at` on, in the low bits of a word. They need not be aligned.
fn bytes_at(weights: WeightGroup, at: u32, count: u32) -> u32 {
    let first = weights.start + at;
    let shift = first % 4u * 8u;
    // Two shifts, since one by 32 would do nothing.
    return (whole_word_weight(first / 4u) >> shift) | ((whole_word_weight((first + count - 1u) / 4u) << (31u - shift)) << 1u);
}

fn byte_at(weights: WeightGroup, at: u32) -> u32 {
    return get_weight(weights.start + at).x;
}

fn half_at(weights: WeightGroup, at: u32) -> f32 {
    return decode(vec4(bytes_at(weights, at, 2u) & 0xffffu), DTYPE_F16).x;
}

// Twice the values of four E2M1 floats. The magnitudes are the digits of the constant, from the lowest up.
fn doubled_e2m1(floats: u32) -> u32 {
    let each = vec4(floats) >> vec4(0u, 8u, 16u, 24u);
    let magnitudes = vec4i((vec4(0xc8643210u) >> ((each & vec4(7u)) * 4u)) & vec4(15u));
    return pack4xI8(select(magnitudes, -magnitudes, (each & vec4(8u)) != vec4u()));
}

// The codes of weights `4 · index` and the three after it.
fn codes_at(weights: WeightGroup, index: u32) -> u32 {
    let format = weights.format;
    let group = weights.group;
    let at = 4u * index;
    // The formats of 32 values end in their nibbles.
    var low_at = block_bytes(format) - 16u + at % 16u;
    var is_high = index / 4u;
    var upper_bits = 0u;
    var zero = 0u;
    switch format {
        case FORMAT_Q8_0: {
            return bytes_at(weights, 2u + at, 4u);
        }
        case FORMAT_Q4_0: {
            zero = 8u;
        }
        case FORMAT_Q5_0, FORMAT_Q5_1: {
            // The multiplication spreads 4 fifth bits over the bytes.
            upper_bits = (((bytes_at(weights, block_bytes(format) - 20u, 4u) >> at) & 15u) * 0x00204081u) & 0x01010101u;
            zero = select(0u, 16u, format == FORMAT_Q5_0);
        }
        case FORMAT_Q4_K, FORMAT_Q5_K: {
            low_at = block_bytes(format) - 128u + group / 2u * 32u + at;
            is_high = group % 2u;
            upper_bits = select(0u, (bytes_at(weights, 16u + at, 4u) >> group) & 0x01010101u, format == FORMAT_Q5_K);
        }
        case FORMAT_Q6_K: {
            low_at = group / 4u * 64u + group % 2u * 32u + at;
            is_high = group % 4u / 2u;
            upper_bits = (bytes_at(weights, 128u + group / 4u * 32u + at, 4u) >> (group % 4u * 2u)) & 0x03030303u;
            zero = 32u;
        }
        default: {}
    }
    let codes = ((bytes_at(weights, low_at, 4u) >> (4u * is_high)) & 0x0f0f0f0fu) | (upper_bits << 4u);
    if format == FORMAT_MXFP4 {
        return doubled_e2m1(codes);
    }
    // The top bits keep a borrow from crossing into the next byte.
    return ((codes | 0x80808080u) - zero * 0x01010101u) ^ 0x80808080u;
}

// The scales of the first 16 weights and of the last, and the offset.
fn scales_and_offset(weights: WeightGroup) -> vec3f {
    let group = weights.group;
    switch weights.format {
        case FORMAT_Q4_K, FORMAT_Q5_K: {
            let first = vec2(byte_at(weights, 4u + group % 4u), byte_at(weights, 8u + group % 4u));
            let nibbles = (vec2(byte_at(weights, 8u + group)) >> vec2(0u, 4u)) & vec2(15u);
            let six_bits = vec2f(select(nibbles | ((first >> vec2(6u)) << vec2(4u)), first & vec2(63u), group < 4u));
            return (vec2(half_at(weights, 0u), -half_at(weights, 2u)) * six_bits).xxy;
        }
        case FORMAT_Q6_K: {
            return vec3(half_at(weights, 208u) * vec2f(unpack4xI8(bytes_at(weights, 192u + 2u * group, 2u)).xy), 0.0);
        }
        case FORMAT_MXFP4: {
            let exponent = byte_at(weights, 0u);
            return vec3(vec2(bitcast<f32>(select((exponent - 1u) << 23u, 0x00200000u << exponent, exponent < 2u))), 0.0);
        }
        case FORMAT_Q4_1, FORMAT_Q5_1: {
            return vec2(half_at(weights, 0u), half_at(weights, 2u)).xxy;
        }
        default: {
            return vec3(vec2(half_at(weights, 0u)), 0.0);
        }
    }
}
