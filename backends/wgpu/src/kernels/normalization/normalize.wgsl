// The second pass of the kernels in which a team reduces a segment and then writes it.
// include include/activation.wgsl
// include normalization/moments.wgsl
// include normalization/parameters.wgsl

// Saves the statistics of the segment whose moments are `total`, and writes this thread's vectors of `y` from `x`.
fn normalize_segment(slice: ThreadSlice, total: Partial) -> Statistics {
    let params = &args.params;
    let statistics = statistics_of(total, params.segments.length * LANES, args.eps, params.zeroes_infinite_invstd != 0u);
    if slice.split == 0u && slice.is_leader {
        write_save_mean(slice.segment, 0u, statistics.mean);
        write_save_spread(slice.segment, 0u, select(statistics.variance, statistics.invstd, params.spread_is_invstd != 0u));
    }

    let correction = scaled_residue(total, statistics.invstd);
    for (var vector = slice.first; vector < slice.end; vector += team_size()) {
        let offset = offset_at(slice, vector);
        let affine = affine_at(offset);
        let normalized = rounded(read_again(offset) - total.center) * statistics.invstd - correction;
        write_y(offset, 1u, activate(normalized * affine.gamma + affine.beta));
    }
    return statistics;
}
