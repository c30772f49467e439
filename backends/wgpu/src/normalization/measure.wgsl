// The moments of a thread's share. A batch is summed twice in registers: for its mean, and then its squares.
// include include/summing.wgsl
// include normalization/layer.wgsl
// include normalization/welford.wgsl

fn sum_of_squares(values: array<vec4f, BATCH>, taken: vec4<bool>, mean: vec4f, scale: f32) -> vec4f {
    var sum = vec4f();
    for (var k = 0u; k < BATCH; k++) {
        let deviation = rounded((values[k] - mean) * scale);
        sum += select(vec4f(), deviation * deviation, taken[k]);
    }
    return sum;
}

// Unless it `is_centered`, the mean is taken to be 0.
fn measure(share: Share, is_centered: bool) -> Partial {
    var total = Partial();
    for (var position = share.first; position < share.end; position += BATCH * members()) {
        let batch = batch_at(share, position);
        var values: array<vec4f, BATCH>;
        for (var k = 0u; k < BATCH; k++) {
            values[k] = read_x(batch.offsets[k], 1u);
        }
        let center = select(total.center, values[0], is_finite(values[0]) & vec4(is_centered && total.count == 0.0));
        var sum = vec4f();
        for (var k = 0u; k < BATCH; k++) {
            values[k] = rounded(values[k] - center);
            sum += select(vec4f(), values[k], batch.taken[k]);
        }
        let count = dot(vec4f(batch.taken), vec4(1.0));
        let mean = select(vec4f(), sum / count, is_centered);
        var squares = sum_of_squares(values, batch.taken, mean, 1.0);
        if !all(is_plain(squares)) {
            squares = select(-sum_of_squares(values, batch.taken, mean, SHRINK), squares, is_plain(squares));
        }
        total = merged(total, Partial(center, mean, squares, count));
    }
    return total;
}

fn write_moments(share: Share, total: Partial) {
    write_sums(place_of_sum(share.part, 0u, share.line), APART, total.center);
    write_sums(place_of_sum(share.part, 1u, share.line), APART, total.residue);
    write_sums(place_of_sum(share.part, 2u, share.line), APART, total.squares);
}
