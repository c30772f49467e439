// y = (x − mean) / sqrt(variance + eps) · weight + bias. Without a variance, the weight is the whole scale.
// include batch_norm/sweep.wgsl

fn normalize() {
    let share = own_share(true);
    let center = read_mean(share.channel, APART);
    var invstd = vec4(1.0);
    if has_variance() {
        invstd = inverseSqrt(read_variance(share.channel, APART) + arguments.scalars.x);
    }
    let scale = invstd * read_weight_or(share.channel, APART, 1.0);
    let shift = read_bias_or(share.channel, APART, 0.0);
    if share.part == 0u && share.leads {
        write_save_mean(share.channel, APART, center);
        write_save_invstd(share.channel, APART, invstd);
    }

    for (var position = share.first; position < share.end; position += BATCH * members()) {
        let batch = batch_at(share, position);
        var values: array<vec4f, BATCH>;
        for (var k = 0u; k < BATCH; k++) {
            values[k] = read_x(batch.offsets[k], 1u);
        }
        for (var k = 0u; k < BATCH; k++) {
            if batch.taken[k] {
                write_y(batch.offsets[k], 1u, rounded(values[k] - center) * scale + shift);
            }
        }
    }
}
