// The moments of each part of each channel. A batch is summed twice in registers: for its mean, and then its squares.
// include batch_norm/summing.wgsl
// include batch_norm/welford.wgsl

fn sum_of_squares(values: array<vec4f, BATCH>, taken: vec4<bool>, mean: vec4f, scale: f32) -> vec4f {
    var sum = vec4f();
    for (var k = 0u; k < BATCH; k++) {
        let deviation = rounded((values[k] - mean) * scale);
        sum += select(vec4f(), deviation * deviation, taken[k]);
    }
    return sum;
}

fn moments() {
    let share = own_share(false);
    var total = Partial();
    for (var position = share.first; position < share.end; position += BATCH * members()) {
        let batch = batch_at(share, position);
        var values: array<vec4f, BATCH>;
        for (var k = 0u; k < BATCH; k++) {
            values[k] = read_x(batch.offsets[k], 1u);
        }
        let center = select(total.center, values[0], is_finite(values[0]) & vec4(total.count == 0.0));
        var sum = vec4f();
        for (var k = 0u; k < BATCH; k++) {
            values[k] = rounded(values[k] - center);
            sum += select(vec4f(), values[k], batch.taken[k]);
        }
        let count = dot(vec4f(batch.taken), vec4(1.0));
        let mean = sum / count;
        var squares = sum_of_squares(values, batch.taken, mean, 1.0);
        if !all(is_plain(squares)) {
            squares = select(-sum_of_squares(values, batch.taken, mean, SHRINK), squares, is_plain(squares));
        }
        total = merged(total, Partial(center, mean, squares, count));
    }

    total = reduce_channels(total);
    if share.leads {
        write_sums(place_of_sum(share.part, 0u, share.channel), APART, total.center);
        write_sums(place_of_sum(share.part, 1u, share.channel), APART, total.residue);
        write_sums(place_of_sum(share.part, 2u, share.channel), APART, total.squares);
    }
}
