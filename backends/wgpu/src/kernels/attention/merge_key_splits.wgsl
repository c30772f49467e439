// The second pass of Flash-Decoding: a thread merges the splits of one output element, in order, by the online softmax's rule.
// include attention/queries.wgsl

fn merge_key_splits() {
    let features = args.params.value_features;
    if global_thread() >= args.params.elements {
        return;
    }
    let feature = global_thread() % features;
    let index = global_thread() / features;

    var maximum = LOWEST;
    var sum = vec4f();
    var accumulator = vec4f();
    for (var split = 0u; split < args.params.splits; split++) {
        let partials = partials_offset(index, split);
        let split_maximum = read_partials(partials + features, 0u);
        let new_maximum = max(maximum, split_maximum);
        let rescale = relative_exponential(maximum, new_maximum);
        let weight = relative_exponential(split_maximum, new_maximum);
        maximum = new_maximum;
        sum = sum * rescale + weight * read_partials(partials + features + 1u, 0u);
        accumulator = accumulator * rescale + weight * read_partials(partials + feature, 0u);
    }
    write_out(query_at(index).out + feature, 0u, accumulator * softmax_normalizer(sum));
}
