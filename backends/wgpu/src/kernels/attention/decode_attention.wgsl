// Attention for a few tokens, as in Flash-Decoding. It is bound by reading the cache, so a workgroup reads each key and each value
// once, in vectors, for 4 or 8 queries of the heads that share them.
//
//   for each KV head, split of its keys, and tile of queries      workgroups of 64 threads
//     for each tile of 64 keys
//       score the keys                  4 threads share the features of a key, and each has 4 keys in flight
//       the online softmax              a thread has one key
//       add the weighted values         a thread has one vector of features, and takes every few keys
//     sum the accumulators of the threads that have the same features
//
// Whatever there is one of for each query is kept in quads of 4 queries.
// include attention/cache.wgsl
// include include/matrices.wgsl
// include include/uniform.wgsl

const KEY_TILE = 64u;
const QUADS = select(1u, 2u, HAS_EIGHT_ROWS);
const ROWS = 4u * QUADS;

// As lanes × quads × vectors of the features, so that the threads of a key read different banks.
var<workgroup> queries: array<vec4f, 256>;
// The four parts of each key's dot product. The padding likewise spreads them over the banks.
var<workgroup> parts: array<array<vec4f, KEY_TILE + 2u>, 4u * QUADS>;
// A tile's scores, and then its weights.
var<workgroup> weights: array<array<vec4f, KEY_TILE>, QUADS>;
// The maxima of every eighth score.
var<workgroup> maxima: array<array<vec4f, 8>, QUADS>;
var<workgroup> cache_rows: array<CacheRow, KEY_TILE>;

// Each query's position in its sequence, and the offset of its row in the mask.
var<private> positions: array<vec4u, QUADS>;
var<private> mask_offsets: array<vec4u, QUADS>;
// The online softmax. The sums are this thread's share.
var<private> maximum: array<vec4f, QUADS>;
var<private> sums: array<vec4f, QUADS>;
// Four features of each query.
var<private> accumulators: array<mat4x4f, QUADS>;

fn query_slot(lane: u32, quad: u32, vector: u32) -> u32 {
    return (lane * QUADS + quad) * (args.params.key_features / LANES) + vector;
}

// The quad has the queries with these indices among those of all heads.
fn load_queries(quad: u32, indices: vec4u) {
    var features = mat4x4f();
    let has_vector = thread * LANES < args.params.key_features;
    for (var index = 0u; index < 4u; index++) {
        let query = query_at(indices[index]);
        positions[quad][index] = query.position;
        mask_offsets[quad][index] = query.mask;
        features[index] = read_query(query.query + select(0u, thread * LANES, has_vector), 1u);
    }
    features = transpose(features);
    for (var lane = 0u; lane < LANES && has_vector; lane++) {
        queries[query_slot(lane, quad, thread)] = features[lane];
    }
}

fn key_vector(key: u32, vector: u32) -> vec4f {
    if cache_rows[key].exists {
        return read_key(cache_rows[key].key + vector * LANES, 1u);
    }
    return vec4f();
}

fn value_vector(key: u32, feature: u32) -> vec4f {
    if cache_rows[key].exists && feature < args.params.value_features {
        return read_value(cache_rows[key].value + feature, 1u);
    }
    return vec4f();
}

fn multiply_keys() {
    let own = thread / 4u + vec4(0u, 16u, 32u, 48u);
    var dots: array<mat4x4f, QUADS>;
    for (var vector = thread % 4u; vector * LANES < args.params.key_features; vector += 4u) {
        let keys = mat4x4(key_vector(own.x, vector), key_vector(own.y, vector), key_vector(own.z, vector), key_vector(own.w, vector));
        for (var quad = 0u; quad < QUADS; quad++) {
            let at = vec4(query_slot(0u, quad, vector), query_slot(1u, quad, vector), query_slot(2u, quad, vector), query_slot(3u, quad, vector));
            dots[quad] = add_product(dots[quad], keys, mat4x4(queries[at.x], queries[at.y], queries[at.z], queries[at.w]));
        }
    }
    for (var index = 0u; index < ROWS; index++) {
        parts[index / 4u * 4u + thread % 4u][own[index % 4u]] = dots[index / 4u][index % 4u];
    }
}

// The scores of this thread's key, whose index in the sequence is `key`.
fn scores_of(quad: u32, key: u32, end: u32) -> Scores {
    let dots = parts[4u * quad][thread] + parts[4u * quad + 1u][thread] + parts[4u * quad + 2u][thread] + parts[4u * quad + 3u][thread];
    var mask = vec4f();
    if has_mask() && key < end {
        let at = mask_offsets[quad] + key * args.params.mask_key_stride;
        mask = vec4(read_mask(at.x, 0u).x, read_mask(at.y, 0u).x, read_mask(at.z, 0u).x, read_mask(at.w, 0u).x);
    }
    return masked(dots * args.scale, mask, vec4(key < end) & (vec4(args.params.is_causal == 0u) | (vec4(key) <= positions[quad])));
}

// Turns the dot products into weights, and rescales the accumulators to the new maxima.
fn softmax(key: u32, end: u32) {
    var scores: array<Scores, QUADS>;
    for (var quad = 0u; quad < QUADS; quad++) {
        scores[quad] = scores_of(quad, key, end);
        weights[quad][thread] = scores[quad].values;
    }
    workgroupBarrier();
    if thread < 8u * QUADS {
        var largest = LOWEST;
        for (var other = thread % 8u; other < KEY_TILE; other += 8u) {
            largest = max(largest, weights[thread / 8u][other]);
        }
        maxima[thread / 8u][thread % 8u] = largest;
    }
    workgroupBarrier();
    for (var quad = 0u; quad < QUADS; quad++) {
        var new_maximum = maximum[quad];
        for (var index = 0u; index < 8u; index++) {
            new_maximum = max(new_maximum, maxima[quad][index]);
        }
        let rescale = relative_exponential(maximum[quad], new_maximum);
        let own = weights_of(scores[quad], new_maximum);
        maximum[quad] = new_maximum;
        sums[quad] = sums[quad] * rescale + own;
        accumulators[quad] = scale_rows(accumulators[quad], rescale);
        weights[quad][thread] = own;
    }
}

// `value_threads` threads cover a value's features.
fn add_values(value_threads: u32) {
    let feature = thread % value_threads * LANES;
    let distance = KEY_TILE / value_threads;
    for (var key = thread / value_threads; key < KEY_TILE; key += 4u * distance) {
        let at = key + vec4(0u, 1u, 2u, 3u) * distance;
        let values = mat4x4(value_vector(at.x, feature), value_vector(at.y, feature), value_vector(at.z, feature), value_vector(at.w, feature));
        for (var quad = 0u; quad < QUADS; quad++) {
            let of_keys = mat4x4(weights[quad][at.x], weights[quad][at.y], weights[quad][at.z], weights[quad][at.w]);
            accumulators[quad] = add_product(accumulators[quad], transpose(of_keys), values);
        }
    }
}

// The sum of `own` over all threads that are a multiple of `stride` apart.
fn all_reduce(own: vec4f, stride: u32) -> vec4f {
    workgroupBarrier();
    weights[0][thread] = own;
    workgroupBarrier();
    var total = vec4f();
    for (var other = thread % stride; other < KEY_TILE; other += stride) {
        total += weights[0][other];
    }
    return total;
}

// `index` counts the queries of all heads.
fn store_row(index: u32, split: u32, accumulated: vec4f, largest: f32, sum: f32) {
    let features = args.params.value_features;
    if thread * LANES >= features {
        return;
    }
    if args.params.splits == 1u {
        write_out(query_at(index).out + thread * LANES, 1u, accumulated * softmax_normalizer(vec4(sum)));
        return;
    }
    let partials = partials_offset(index, split);
    write_partials(partials + thread * LANES, 1u, accumulated);
    if thread == 0u {
        write_partials(partials + features, 0u, vec4(largest));
        write_partials(partials + features + 1u, 0u, vec4(sum));
    }
}

fn decode_attention() {
    let params = &args.params;
    let queries_per_head = params.group.size * params.position.size;
    let first_row = block % params.tiles * ROWS;
    let rows = min(ROWS, queries_per_head - first_row);
    let split = block / params.tiles % params.splits;
    let first_query = block / params.tiles / params.splits * queries_per_head + first_row;
    for (var quad = 0u; quad < QUADS; quad++) {
        // Rows beyond the last query repeat it.
        load_queries(quad, first_query + min(4u * quad + vec4(0u, 1u, 2u, 3u), vec4(rows - 1u)));
        maximum[quad] = LOWEST;
    }

    let query = query_at(first_query);
    let keys = min(sequence_length(query), select(params.keys, params.position.size, params.is_causal != 0u));
    let seen = min(keys, params.window);
    let split_length = ceil_div(ceil_div(seen, KEY_TILE), params.splits) * KEY_TILE;
    let first = keys - seen + min(seen, split * split_length);
    let count = as_uniform(min(keys - first, split_length));
    // A power of two, and at least 4.
    let value_threads = 2u << firstLeadingBit((params.value_features / LANES - 1u) | 2u);
    for (var done = 0u; done < count; done += KEY_TILE) {
        let key = first + done + thread;
        var row = CacheRow();
        if key < first + count {
            row = cache_row(query, key);
        }
        workgroupBarrier();
        cache_rows[thread] = row;
        workgroupBarrier();
        multiply_keys();
        workgroupBarrier();
        softmax(key, first + count);
        workgroupBarrier();
        add_values(value_threads);
    }

    // This loop indexes at run time. It takes copies, which leaves the accumulators in registers.
    var all_accumulators = accumulators;
    var all_sums = sums;
    var all_maxima = maximum;
    var sum = vec4f();
    for (var row = args.zero; row < ROWS; row++) {
        if row % 4u == 0u {
            sum = all_reduce(all_sums[row / 4u], 1u);
        }
        let accumulated = all_reduce(all_accumulators[row / 4u][row % 4u], value_threads);
        if row < rows {
            store_row(first_query + row, split, accumulated, all_maxima[row / 4u][row % 4u], sum[row % 4u]);
        }
    }
}
