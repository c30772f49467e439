// Merges the moments of each channel, moves the running statistics, and leaves the coefficients for `normalize`.
// include normalization/parts.wgsl
// include normalization/welford.wgsl

fn statistics() {
    let sizes = arguments.sizes;
    let channel = team(block);
    var total = Partial();
    for (var part = member(); part < sizes.parts && channel < sizes.lines; part += members()) {
        total = merged(total, read_moments(part, channel, min(sizes.part, sizes.count - part * sizes.part)));
    }
    total = reduce(total);
    if channel >= sizes.lines || member() != 0u {
        return;
    }

    let retention = arguments.scalars.x;
    let momentum = arguments.scalars.y;
    let own = statistics_of(total, sizes.count, arguments.scalars.z, true);
    if has_running_mean() {
        let not_a_number = from_bits(vec4(~0u));
        let unbiased = select(f32(sizes.count) / f32(sizes.count - 1u) * own.variance, not_a_number, sizes.count == 1u);
        write_running_mean(channel, 0u, retention * read_running_mean(channel, 0u) + momentum * own.mean);
        write_running_var(channel, 0u, retention * read_running_var(channel, 0u) + momentum * unbiased);
    }
    write_save_mean(channel, 0u, own.mean);
    write_save_invstd(channel, 0u, own.invstd);
    write_save_variance(channel, 0u, own.variance);

    let scale = own.invstd * read_weight_or(channel, 0u, 1.0);
    write_sums(place_of_sum(0u, 0u, channel), 0u, total.center);
    write_sums(place_of_sum(0u, 1u, channel), 0u, scale);
    write_sums(place_of_sum(0u, 2u, channel), 0u, read_bias_or(channel, 0u, 0.0) - scaled_residue(total, scale));
}
