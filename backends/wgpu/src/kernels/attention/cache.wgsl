// Where the keys and the values of a query lie, in a plain tensor or in a paged cache.
// include attention/queries.wgsl

// The keys that the sequence of `query` has.
fn sequence_length(query: Query) -> u32 {
    let keys = args.params.keys;
    if args.params.is_paged == 0u {
        return keys;
    }
    let words = load_lengths(query.sequence, 0u);
    return select(select(keys, 0u, words.high.x >= SIGN), min(keys, words.low.x), words.high.x == 0u);
}

// The offsets of one key and of its value.
struct CacheRow {
    key: u32,
    value: u32,
    // A page that is out of range has keys and values of zeros.
    exists: bool,
}

fn cache_row(query: Query, key: u32) -> CacheRow {
    let params = &args.params;
    var page = query.sequence;
    if params.is_paged != 0u {
        let words = load_tables(query.sequence * params.pages_per_sequence + key / params.page_size, 0u);
        page = select(params.pages, words.low.x, words.high.x == 0u);
    }
    let at = vec3(page, query.kv_head, key % params.page_size);
    let in_keys = dot(at, vec3(params.key.page, params.key.head, params.key.slot));
    return CacheRow(in_keys, dot(at, vec3(params.value.page, params.value.head, params.value.slot)), page < params.pages);
}
