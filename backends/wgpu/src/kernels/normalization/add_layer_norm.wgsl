// Layer or RMS norm with the addition before it, with a team for each row. A thread stores its vectors of the sum, and reads the same
// ones back from the cache, as they were rounded. It then goes on as `layer_norm` does.
// include normalization/normalize.wgsl

fn add_layer_norm() {
    let slice = thread_slice(false);
    for (var vector = slice.first; vector < slice.end; vector += team_size()) {
        let offset = offset_at(slice, vector);
        write_x(offset, 1u, read_input(offset, 1u) + read_residual(offset, 1u));
    }
    _ = normalize_segment(slice, team_all_reduce(moments_of(slice, args.params.is_centered != 0u)));
}
