// Reads the moments of the splits back from the partial results.
// include normalization/welford.wgsl

// This thread's share of the splits of `segment`, merged.
fn merge_moments(segment: u32, exists: bool) -> Partial {
    let segments = args.params.segments;
    var total = Partial();
    for (var split = team_rank(); exists && split < segments.splits; split += team_size()) {
        let center = read_partials(partial_offset(split, 0u, segment), 0u);
        let residue = read_partials(partial_offset(split, 1u, segment), 0u);
        let m2 = read_partials(partial_offset(split, 2u, segment), 0u);
        let vectors = min(segments.split_length, segments.length - split * segments.split_length);
        total = merged(total, Partial(center, residue, m2, f32(vectors * LANES)));
    }
    return total;
}
