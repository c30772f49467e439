// Attention with an online softmax, as in Flash-Decoding, for any layout and any number of features.
//
//   for each query, split of its keys, and tile of 256 output features      blocks of 64 threads
//     for each tile of 64 keys
//       each thread scores one key, as a dot product with the query
//       all rescale their accumulators to the new maximum
//       each thread adds the tile's weighted values to its 4 features
// include attention/cache.wgsl
// include include/uniform.wgsl

const KEY_TILE = THREADS;

var<workgroup> scores: array<f32, KEY_TILE>;
var<workgroup> weights: array<f32, KEY_TILE>;
var<workgroup> cache_rows: array<CacheRow, KEY_TILE>;

// Scores one key, and notes where its value lies.
fn score_key(query: Query, key: u32) -> Scores {
    let params = &args.params;
    let row = cache_row(query, key);
    cache_rows[thread] = row;
    var score = 0.0;
    for (var d = 0u; d < select(0u, params.key_features, row.exists); d++) {
        score += read_query(query.query + d, 0u).x * read_key(row.key + d * params.key.feature, 0u).x;
    }
    return masked(vec4(score * args.scale), read_mask_or(query.mask + key * params.mask_key_stride, 0u, 0.0), vec4(true));
}

fn attention() {
    let params = &args.params;
    let features = (block % params.tiles * 4u + vec4(0u, 1u, 2u, 3u)) * KEY_TILE + thread;
    let feature_offsets = min(features, vec4(params.value_features - 1u)) * params.value.feature;
    let split = block / params.tiles % params.splits;
    let index = block / params.tiles / params.splits;
    let query = query_at(index);

    let keys = min(sequence_length(query), select(params.keys, query.position + 1u, params.is_causal != 0u));
    let seen = min(keys, params.window);
    let split_length = ceil_div(seen, params.splits);
    let first = keys - seen + min(seen, split * split_length);
    let count = as_uniform(min(keys - first, split_length));

    var maximum = LOWEST.x;
    var sum = 0.0;
    var accumulators = vec4f();
    for (var done = 0u; done < count; done += KEY_TILE) {
        var score = Scores(LOWEST, vec4(false));
        if done + thread < count {
            score = score_key(query, first + done + thread);
        }
        scores[thread] = score.values.x;
        workgroupBarrier();

        var new_maximum = maximum;
        for (var key = 0u; key < KEY_TILE; key++) {
            new_maximum = max(new_maximum, scores[key]);
        }
        weights[thread] = weights_of(score, vec4(new_maximum)).x;
        workgroupBarrier();

        var tile_sum = 0.0;
        var tile_values = vec4f();
        for (var key = 0u; key < KEY_TILE && done + key < count; key++) {
            tile_sum += weights[key];
            if cache_rows[key].exists {
                let at = cache_rows[key].value + feature_offsets;
                let values = vec4(read_value(at.x, 0u).x, read_value(at.y, 0u).x, read_value(at.z, 0u).x, read_value(at.w, 0u).x);
                tile_values += weights[key] * values;
            }
        }
        let rescale = relative_exponential(vec4(maximum), vec4(new_maximum)).x;
        sum = sum * rescale + tile_sum;
        accumulators = accumulators * rescale + tile_values;
        maximum = new_maximum;
        workgroupBarrier();
    }

    let partials = partials_offset(index, split);
    if params.splits > 1u && features.x == 0u {
        write_partials(partials + params.value_features, 0u, vec4(maximum));
        write_partials(partials + params.value_features + 1u, 0u, vec4(sum));
    }
    for (var n = 0u; n < 4u && features[n] < params.value_features; n++) {
        if params.splits > 1u {
            write_partials(partials + features[n], 0u, vec4(accumulators[n]));
        } else {
            write_out(query.out + features[n], 0u, accumulators[n] * softmax_normalizer(vec4(sum)));
        }
    }
}
