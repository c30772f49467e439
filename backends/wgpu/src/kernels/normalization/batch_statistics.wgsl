// Batch norm, second pass: a team merges the splits of one channel, updates its running statistics, and leaves its center, scale
// and shift for `affine`.
// include normalization/merge_moments.wgsl

fn batch_statistics() {
    let count = args.params.segments.length;
    let channel = team_index(block);
    let exists = channel < args.params.segments.count;
    let total = team_reduce(merge_moments(channel, exists));
    if !exists || team_rank() != 0u {
        return;
    }

    let statistics = statistics_of(total, count, args.eps, true);
    if has_running_mean() {
        let not_a_number = from_bits(vec4(~0u));
        let unbiased = select(f32(count) / f32(count - 1u) * statistics.variance, not_a_number, count == 1u);
        write_running_mean(channel, 0u, args.decay * read_running_mean(channel, 0u) + args.momentum * statistics.mean);
        write_running_var(channel, 0u, args.decay * read_running_var(channel, 0u) + args.momentum * unbiased);
    }
    write_save_mean(channel, 0u, statistics.mean);
    write_save_invstd(channel, 0u, statistics.invstd);
    write_save_variance(channel, 0u, statistics.variance);

    let scale = statistics.invstd * read_weight_or(channel, 0u, 1.0);
    let shift = read_bias_or(channel, 0u, 0.0) - scaled_residue(total, scale);
    write_partials(partial_offset(0u, 0u, channel), 0u, total.center);
    write_partials(partial_offset(0u, 1u, channel), 0u, scale);
    write_partials(partial_offset(0u, 2u, channel), 0u, shift);
}
