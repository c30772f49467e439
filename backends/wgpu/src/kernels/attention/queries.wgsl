// What the kernels that split the keys share with their merge: where a query and a partial result lie.
// include attention/scores.wgsl

// The coordinates of a query, and the offsets of its rows in three tensors.
struct Query {
    position: u32,
    kv_head: u32,
    sequence: u32,
    query: u32,
    out: u32,
    mask: u32,
}

fn offsets_along(axis: QueryAxis, coordinate: u32) -> vec3u {
    return coordinate * vec3(axis.query, axis.out, axis.mask);
}

// `index` counts the queries of all heads and sequences.
fn query_at(index: u32) -> Query {
    let params = &args.params;
    let position = index % params.position.size;
    let head = index / params.position.size;
    let kv_head = head / params.group.size % params.kv_head.size;
    let sequence = head / params.group.size / params.kv_head.size;
    var offsets = offsets_along(params.position, position) + offsets_along(params.group, head % params.group.size);
    offsets += offsets_along(params.kv_head, kv_head) + offsets_along(params.sequence, sequence);
    return Query(position, kv_head, sequence, offsets[0], offsets[1], offsets[2]);
}

// A split's partial results are its unnormalized output, then its maximum, and then its sum of exponentials.
fn partials_offset(query: u32, split: u32) -> u32 {
    return (query * args.params.splits + split) * (args.params.value_features + 2u);
}
