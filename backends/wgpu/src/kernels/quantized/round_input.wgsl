// Rounds each group of 32 values to 8 bits, with a thread for each. A group becomes 10 words: 8 of codes, its scale, and the scale
// times the sum of its codes.

fn put_word(at: u32, word: u32) {
    store_rounded(at, 0u, Bits(vec4(word), vec4u()));
}

fn round_input() {
    let group = global_thread();
    if group >= args.params.groups {
        return;
    }
    // As integers, the magnitudes have their own order, and a NaN is the largest.
    var bits = 0u;
    for (var index = 0u; index < 32u; index++) {
        bits = max(bits, magnitude(read_input(32u * group + index, 0u)).x);
    }
    let largest = bitcast<f32>(bits);
    // The inverse of a tiny number might overflow.
    let inverse = select(0.0, 127.0 / largest, largest > 1e-36 && bits < INFINITY);
    var sum = 0;
    for (var word = 0u; word < 8u; word++) {
        let at = 32u * group + 4u * word;
        let values = vec4(read_input(at, 0u).x, read_input(at + 1u, 0u).x, read_input(at + 2u, 0u).x, read_input(at + 3u, 0u).x);
        let codes = pack4xI8(vec4i(round(values * inverse)));
        put_word(10u * group + word, codes);
        sum += dot4I8Packed(codes, 0x01010101u);
    }
    let scale = largest / 127.0;
    put_word(10u * group + 8u, bitcast<u32>(scale));
    put_word(10u * group + 9u, bitcast<u32>(scale * f32(sum)));
}
