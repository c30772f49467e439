// The second pass of split-K: a thread sums the splits of one result in order, and applies the epilogue.
// include products/epilogue.wgsl

fn merge_split_k() {
    let params = &args.params;
    let result = global_thread();
    if result >= params.results {
        return;
    }
    var sum = 0.0;
    for (var split = 0u; split < params.splits; split++) {
        sum += read_partials(split * params.results + result, 0u).x;
    }
    epilogue(vec4(sum), position_of(OUTER_MODES, result, params.origin), false);
}
