// dx = (dy − mean(dy) − x̂ · mean(dy · x̂)) · invstd · weight. Inference has no `x` and no `sums`, and leaves out both means.
// include normalization/invstd.wgsl
// include normalization/layer.wgsl

fn input_gradient() {
    let share = own_share(true);
    let invstd = invstd_of(share.line, APART);
    let center = read_mean(share.line, APART);
    let scale = invstd * read_weight_or(share.line, APART, 1.0);
    let through_mean = read_sums_or(share.line, APART, 0.0);
    let through_variance = read_sums_or(arguments.sizes.lines + share.line, APART, 0.0) * invstd;

    for (var position = share.first; position < share.end; position += BATCH * members()) {
        let batch = batch_at(share, position);
        var gradients: array<vec4f, BATCH>;
        for (var k = 0u; k < BATCH; k++) {
            gradients[k] = read_dy(batch.offsets[k], 1u);
            if has_x() {
                gradients[k] -= through_mean + rounded(read_x(batch.offsets[k], 1u) - center) * through_variance;
            }
        }
        for (var k = 0u; k < BATCH; k++) {
            if batch.taken[k] {
                write_dx(batch.offsets[k], 1u, gradients[k] * scale);
            }
        }
    }
}
