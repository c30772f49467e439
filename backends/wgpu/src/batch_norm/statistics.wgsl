// Merges the moments of each channel, moves the running statistics, and leaves the coefficients for `normalize`.
// include batch_norm/parts.wgsl
// include batch_norm/welford.wgsl

fn statistics() {
    let sizes = arguments.sizes;
    let channel = team(block);
    var total = Partial();
    for (var part = member(); part < sizes.parts && channel < sizes.channels; part += members()) {
        total = merged(total, Partial(
            read_sums(place_of_sum(part, 0u, channel), 0u),
            read_sums(place_of_sum(part, 1u, channel), 0u),
            read_sums(place_of_sum(part, 2u, channel), 0u),
            f32(min(sizes.part, sizes.count - part * sizes.part)),
        ));
    }
    total = reduce(total);
    if channel >= sizes.channels || member() != 0u {
        return;
    }

    let retention = arguments.scalars.x;
    let momentum = arguments.scalars.y;
    let eps = arguments.scalars.z;
    let mean = total.center + total.residue;
    var variance = total.squares / f32(sizes.count);
    var invstd = inverseSqrt(variance + eps);
    if !is_plain(total.squares).x {
        invstd = SHRINK * inverseSqrt(-variance);
        variance = rounded(-variance / SHRINK) / SHRINK;
    }
    // As in PyTorch, a constant channel trained with an eps of 0 gets 0.
    if magnitude(variance).x == 0u && eps == 0.0 {
        invstd = vec4f();
    }

    if has_running_mean() {
        let not_a_number = from_bits(vec4(~0u));
        let unbiased = select(f32(sizes.count) / f32(sizes.count - 1u) * variance, not_a_number, sizes.count == 1u);
        write_running_mean(channel, 0u, retention * read_running_mean(channel, 0u) + momentum * mean);
        write_running_var(channel, 0u, retention * read_running_var(channel, 0u) + momentum * unbiased);
    }
    write_save_mean(channel, 0u, mean);
    write_save_invstd(channel, 0u, invstd);

    let scale = invstd * read_weight_or(channel, 0u, 1.0);
    // An infinite scale must not turn a residue of 0 into NaN.
    let lost = select(total.residue * scale, vec4f(), magnitude(total.residue) == vec4u());
    write_sums(place_of_sum(0u, 0u, channel), 0u, total.center);
    write_sums(place_of_sum(0u, 1u, channel), 0u, scale);
    write_sums(place_of_sum(0u, 2u, channel), 0u, read_bias_or(channel, 0u, 0.0) - lost);
}
