// Products of 32 × 32 tiles through workgroup memory, for the kernels that tile the queries or the keys. A workgroup is 8 × 8 threads,
// and each has a register tile of 4 × 4.
//
// The rows of a thread are 8 apart, and so are its columns of scores. Its features of a result are adjacent.
//
// WGSL can't pass a buffer, so tensors are passed by number, and the kernel declares `read_rows(tensor, offset)`.
// include attention/scores.wgsl
// include include/matrices.wgsl
// include include/uniform.wgsl

const TILE = 32u;

const QUERY = 0u;
const KEY = 1u;
const VALUE = 2u;
const GRAD_OUTPUT = 3u;

// A tile is 32 rows of 8 vectors. The padding puts the rows that adjacent threads read in different banks.
const PITCH = 9u;
var<workgroup> kept_tile: array<vec4f, TILE * PITCH>;
var<workgroup> streamed_tile: array<vec4f, TILE * PITCH>;
var<workgroup> weight_tile: array<vec4f, TILE * PITCH>;

fn own_rows() -> vec4u {
    return thread / 8u + vec4(0u, 8u, 16u, 24u);
}

fn own_columns() -> vec4u {
    return thread % 8u + vec4(0u, 8u, 16u, 24u);
}

// A workgroup's head, and its part of the result.
struct Head {
    sequence: u32,
    kv_head: u32,
    group: u32,
    feature_tile: u32,
    first_row: u32,
}

// A workgroup whose rows are keys goes through all heads of the group.
fn own_head(rows_are_keys: bool) -> Head {
    let params = &args.params;
    let index = as_uniform(block);
    let tile = index / params.feature_tiles % params.row_tiles;
    let head = index / params.feature_tiles / params.row_tiles;
    let group = select(params.group, 1u, rows_are_keys);
    // Under a causal mask, the last queries and the first keys take longest, so those start first.
    let first_row = select(params.row_tiles - 1u - tile, tile, rows_are_keys) * TILE;
    return Head(head / group / params.kv_heads, head / group % params.kv_heads, head % group, index % params.feature_tiles, first_row);
}

fn head_offset(head: Head, strides: HeadStrides) -> u32 {
    return head.sequence * strides.sequence + head.kv_head * strides.kv_head + head.group * strides.group;
}

// The index of the head's first query among those of all heads.
fn first_query(head: Head) -> u32 {
    return ((head.sequence * args.params.kv_heads + head.kv_head) * args.params.group + head.group) * args.params.queries;
}

// The keys that any of the workgroup's queries sees.
fn visible_keys(head: Head) -> u32 {
    return select(args.params.keys, min(args.params.keys, head.first_row + TILE), args.params.is_causal != 0u);
}

// The dot products of four pairs, scaled and masked. `mask_stride` is the distance between the pairs in the mask.
fn scores_of(head: Head, dots: vec4f, queries: vec4u, keys: vec4u, mask_stride: u32) -> Scores {
    let params = &args.params;
    let exist = (queries < vec4(params.queries)) & (keys < vec4(params.keys));
    // The pairs that don't exist may read anything of the buffer.
    let mask = read_mask_or(head_offset(head, params.mask) + queries.x * params.mask.row + keys.x * params.mask_key_stride, mask_stride, 0.0);
    return masked(dots * args.scale, mask, exist & (vec4(params.is_causal == 0u) | (keys <= queries)));
}

// The rows of one head in a tensor.
struct Rows {
    tensor: u32,
    first: u32,
    stride: u32,
    count: u32,
    features: u32,
}

fn rows_of(head: Head, tensor: u32) -> Rows {
    let params = &args.params;
    switch tensor {
        case QUERY: {
            return Rows(tensor, head_offset(head, params.query), params.query.row, params.queries, params.key_features);
        }
        case KEY: {
            return Rows(tensor, head_offset(head, params.key), params.key.row, params.keys, params.key_features);
        }
        case VALUE: {
            return Rows(tensor, head_offset(head, params.value), params.value.row, params.keys, params.value_features);
        }
        default: {
            return Rows(tensor, head_offset(head, params.output), params.output.row, params.queries, params.value_features);
        }
    }
}

// This thread's vector of a row, among the 32 features from `first_feature` on. What does not exist is 0.
fn own_vector(rows: Rows, row: u32, first_feature: u32) -> vec4f {
    let feature = first_feature + thread % 8u * LANES;
    if row < rows.count && feature < rows.features {
        return read_rows(rows.tensor, rows.first + row * rows.stride + feature);
    }
    return vec4f();
}

fn fill_streamed_tile(rows: Rows, first_row: u32, first_feature: u32) {
    for (var index = 0u; index < 4u; index++) {
        streamed_tile[own_rows()[index] * PITCH + thread % 8u] = own_vector(rows, first_row + own_rows()[index], first_feature);
    }
}

fn streamed_vectors(at: vec4u) -> mat4x4f {
    return mat4x4(streamed_tile[at.x], streamed_tile[at.y], streamed_tile[at.z], streamed_tile[at.w]);
}

// The dot products of 32 rows of `kept` with 32 of `streamed`, 32 features at a time.
fn dot_products(kept: Rows, first_row: u32, streamed: Rows, first_column: u32) -> mat4x4f {
    var dots = mat4x4f();
    for (var feature = 0u; feature < kept.features; feature += TILE) {
        workgroupBarrier();
        for (var index = 0u; index < 4u; index++) {
            kept_tile[own_rows()[index] * PITCH + thread % 8u] = own_vector(kept, first_row + own_rows()[index], feature);
        }
        fill_streamed_tile(streamed, first_column, feature);
        workgroupBarrier();
        for (var vector = 0u; vector < min(TILE, kept.features - feature) / LANES; vector++) {
            let at = own_rows() * PITCH + vector;
            let rows = mat4x4(kept_tile[at.x], kept_tile[at.y], kept_tile[at.z], kept_tile[at.w]);
            dots = add_product(dots, rows, transpose(streamed_vectors(own_columns() * PITCH + vector)));
        }
    }
    return dots;
}

// results + weights · 32 rows of `streamed`, for the 32 features from `first_feature` on.
fn add_weighted_rows(results: mat4x4f, weights: mat4x4f, streamed: Rows, first_column: u32, first_feature: u32) -> mat4x4f {
    if first_feature >= streamed.features {
        return results;
    }
    workgroupBarrier();
    for (var index = 0u; index < 4u; index++) {
        weight_tile[own_rows()[index] * PITCH + thread % 8u] = weights[index];
    }
    fill_streamed_tile(streamed, first_column, first_feature);
    workgroupBarrier();
    var sums = results;
    for (var other = args.zero; other < 8u; other++) {
        let at = own_rows() * PITCH + other;
        let theirs = mat4x4(weight_tile[at.x], weight_tile[at.y], weight_tile[at.z], weight_tile[at.w]);
        sums = add_product(sums, theirs, streamed_vectors((other + vec4(0u, 8u, 16u, 24u)) * PITCH + thread % 8u));
    }
    return sums;
}
