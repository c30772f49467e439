// y = activation((x − mean) / sqrt(variance + eps) · weight + bias). Without a variance, the weight is the whole scale.
// include include/activation.wgsl
// include normalization/layer.wgsl

fn normalize() {
    let job = arguments.sizes.job;
    let share = own_share(true);
    let center = read_mean(share.column, APART);
    let variance = read_variance_or(share.column, APART, 1.0);
    let invstd = select(vec4(1.0), inverseSqrt(variance + arguments.scalars.w), has_variance());
    let scale = invstd * read_weight_or(share.column, APART, 1.0);
    let shift = read_bias_or(share.column, APART, 0.0);
    if share.part == 0u && share.leads {
        write_save_mean(share.line, APART, center);
        write_save_spread(share.line, APART, select(variance, invstd, job.is_invstd != 0u));
    }

    let is_cheap = job.function <= RELU;
    for (var position = share.first; !is_cheap && position < share.end; position += members()) {
        let offset = batch_at(share, position).offsets.x;
        write_y(offset, 1u, evaluate(job.function, rounded(read_x(offset, 1u) - center) * scale + shift, vec4f()).value);
    }
    for (var position = share.first; is_cheap && position < share.end; position += BATCH * members()) {
        let batch = batch_at(share, position);
        var values: array<vec4f, BATCH>;
        for (var k = 0u; k < BATCH; k++) {
            values[k] = read_x(batch.offsets[k], 1u);
        }
        for (var k = 0u; k < BATCH; k++) {
            let value = rounded(values[k] - center) * scale + shift;
            if batch.taken[k] {
                write_y(batch.offsets[k], 1u, select(value, evaluate(RELU, value, vec4f()).value, job.function == RELU));
            }
        }
    }
}
