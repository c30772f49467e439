// Dequantization, with a thread for each 4 values of the result. An index that is out of range gives zeros.
// include quantized/formats.wgsl

fn dequantize_rows() {
    let params = args.params;
    let index = global_thread();
    if index >= params.words {
        return;
    }
    let word = index % params.words_per_row;
    var named = Bits(vec4(index / params.words_per_row), vec4u());
    if has_indices() {
        named = load_indices(named.low.x, 0u);
    }
    let row = named.low.x - params.first_row;
    var values = vec4f();
    if named.high.x == 0u && row < params.rows {
        let weights = weight_group(params.format, row * params.row_stride, word / 8u);
        let terms = scales_and_offset(weights);
        values = terms[word % 8u / 4u] * vec4f(unpack4xI8(codes_at(weights, word % 8u))) + terms.z;
    } else if params.first_row != 0u {
        return;
    }
    for (var lane = 0u; lane < 4u; lane++) {
        write_out(4u * index + lane, 0u, vec4(values[lane]));
    }
}
