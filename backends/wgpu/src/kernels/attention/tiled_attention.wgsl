// FlashAttention-2's forward pass.
//
//   for each head, tile of 32 queries, and 128 features of the output      workgroups of 64 threads
//     for each tile of 32 keys that the causal mask leaves
//       S = scale·Q·Kᵀ + mask                                              see tiles.wgsl
//       raise each row's maximum, and rescale its sum and its output
//       O += exp(S − maximum)·V
//     O /= sum
// include attention/tiles.wgsl

const FEATURE_TILES = 4u;

var<workgroup> exchanged: array<vec4f, THREADS>;

fn read_rows(tensor: u32, offset: u32) -> vec4f {
    if tensor == QUERY {
        return read_query(offset, 1u);
    } else if tensor == KEY {
        return read_key(offset, 1u);
    }
    return read_value(offset, 1u);
}

// The maximum or the sum of each of a thread's rows, over the 8 threads that share it. A barrier must lie between two calls.
fn across_rows(own: vec4f, takes_maximum: bool) -> vec4f {
    exchanged[thread] = own;
    workgroupBarrier();
    var total = exchanged[thread / 8u * 8u];
    for (var other = 1u; other < 8u; other++) {
        let theirs = exchanged[thread / 8u * 8u + other];
        total = select(total + theirs, max(total, theirs), takes_maximum);
    }
    return total;
}

fn tiled_attention() {
    let params = &args.params;
    let head = own_head(false);
    let first_feature = head.feature_tile * FEATURE_TILES * TILE;
    let queries = head.first_row + own_rows();

    var accumulators: array<mat4x4f, FEATURE_TILES>;
    var maximum = LOWEST;
    // This thread's share, for each of its rows.
    var sums = vec4f();
    for (var first_key = 0u; first_key < visible_keys(head); first_key += TILE) {
        let dots = dot_products(rows_of(head, QUERY), head.first_row, rows_of(head, KEY), first_key);
        var scores: array<Scores, 4>;
        var own_maximum = maximum;
        for (var i = 0u; i < 4u; i++) {
            scores[i] = scores_of(head, dots[i], vec4(queries[i]), first_key + own_columns(), 8u * params.mask_key_stride);
            let pairs = max(scores[i].values.xy, scores[i].values.zw);
            own_maximum[i] = max(own_maximum[i], max(pairs.x, pairs.y));
        }
        let new_maximum = across_rows(own_maximum, true);
        let rescale = relative_exponential(maximum, new_maximum);
        var weights = mat4x4f();
        for (var i = 0u; i < 4u; i++) {
            weights[i] = weights_of(scores[i], vec4(new_maximum[i]));
        }
        maximum = new_maximum;
        sums = sums * rescale + vec4(1.0) * weights;
        for (var tile = 0u; tile < FEATURE_TILES; tile++) {
            let rescaled = scale_rows(accumulators[tile], rescale);
            accumulators[tile] = add_weighted_rows(rescaled, weights, rows_of(head, VALUE), first_key, first_feature + tile * TILE);
        }
    }

    sums = across_rows(sums, false);
    let logsumexp = maximum + logarithm(sums);
    // This loop indexes at run time. It takes a copy, which leaves the accumulators in registers.
    var out = accumulators;
    for (var number = args.zero; number < 4u * FEATURE_TILES; number++) {
        let i = number % 4u;
        let feature = first_feature + number / 4u * TILE + thread % 8u * LANES;
        if queries[i] < params.queries && feature < params.value_features {
            let offset = head_offset(head, params.output) + queries[i] * params.output.row + feature;
            write_out(offset, 1u, out[number / 4u][i] * softmax_normalizer(sums)[i]);
            if feature == 0u {
                write_logsumexp(first_query(head) + queries[i], 0u, vec4(logsumexp[i]));
            }
        }
    }
}
