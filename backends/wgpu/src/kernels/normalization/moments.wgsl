// The moments of a thread's vectors.
// include include/horizontal.wgsl
// include include/two_passes.wgsl
// include normalization/welford.wgsl

fn m2_of(values: array<vec4f, UNROLL>, valid: vec4<bool>, mean: vec4f, scale: f32) -> vec4f {
    var sum = vec4f();
    for (var k = 0u; k < UNROLL; k++) {
        let deviation = rounded((values[k] - mean) * scale);
        sum += select(vec4f(), deviation * deviation, valid[k]);
    }
    return sum;
}

// Each batch gets the two-pass algorithm in registers, and is then merged into the total. Unless the norm `is_centered`, the mean
// is taken to be 0.
fn moments_of(slice: ThreadSlice, is_centered: bool) -> Partial {
    var total = Partial();
    for (var vector = slice.first; vector < slice.end; vector += UNROLL * team_size()) {
        let batch = batch_at(slice, vector);
        var values = read_batch(slice, batch);
        // The first center is a sample, and later ones are the mean so far.
        let center = select(total.center, values[0], is_finite(values[0]) & vec4(is_centered && total.count == 0.0));
        var sum = vec4f();
        for (var k = 0u; k < UNROLL; k++) {
            values[k] = rounded(values[k] - center);
            sum += select(vec4f(), values[k], batch.valid[k]);
        }
        let count = dot(vec4f(batch.valid), vec4(1.0));
        let mean = select(vec4f(), sum / count, is_centered);
        var m2 = m2_of(values, batch.valid, mean, 1.0);
        if !all(is_unscaled(m2)) {
            m2 = select(-m2_of(values, batch.valid, mean, OVERFLOW_SCALE), m2, is_unscaled(m2));
        }
        total = merged(total, Partial(center, mean, m2, count));
    }
    return reduce_lanes(total);
}
