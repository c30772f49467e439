// The count, the mean and M2 (the sum of squared deviations) of some values, merged by Chan's parallel form of Welford's method.
// include include/partials.wgsl
// include include/reduce.wgsl

// A split leaves its center, its residue and its M2.
const PARTIAL_VALUES = 3u;

// M2 overflows long before the standard deviation does. An M2 that would is computed from deviations scaled by this, and is
// marked by a negative sign.
const OVERFLOW_SCALE = 0x1p-80f;

// A mean is the two-float sum `center + residue`, so one that dwarfs the spread costs no accuracy. Only the residue is ever
// infinite or NaN.
struct Partial {
    center: vec4f,
    residue: vec4f,
    m2: vec4f,
    count: f32,
}

// Finite and not negative.
fn is_unscaled(m2: vec4f) -> vec4<bool> {
    return bitcast<vec4u>(m2) < vec4(INFINITY);
}

fn scaled_m2(m2: vec4f) -> vec4f {
    return select(m2, rounded(-m2 * OVERFLOW_SCALE) * OVERFLOW_SCALE, is_unscaled(m2));
}

fn merged(a: Partial, b: Partial) -> Partial {
    if b.count == 0.0 {
        return a;
    }
    let count = a.count + b.count;
    let center = select(a.center, b.center, a.count == 0.0);
    let their_weight = select(b.count / count, 1.0, a.count == 0.0);
    let their_mean = rounded(b.center - center) + b.residue;
    let delta = their_mean - a.residue;

    var m2 = a.m2 + b.m2 + rounded(delta * (a.count * their_weight)) * delta;
    let fits = is_unscaled(a.m2) & is_unscaled(b.m2) & is_unscaled(m2);
    if !all(fits) {
        let small = rounded(delta * OVERFLOW_SCALE);
        m2 = select(scaled_m2(a.m2) + scaled_m2(b.m2) - small * small * (a.count * their_weight), m2, fits);
    }

    // Fast2Sum: the center takes what it can hold of the shift, and the residue keeps the rest.
    let shift = rounded(a.residue * (a.count / count) + their_mean * their_weight);
    let moved = rounded(select(center, center + shift, is_finite(center + shift)));
    return Partial(moved, rounded(center - moved) + shift, m2, count);
}

fn shuffled(moments: Partial, distance: u32) -> Partial {
    return Partial(
        shuffle_reals(moments.center, distance),
        shuffle_reals(moments.residue, distance),
        shuffle_reals(moments.m2, distance),
        shuffle_reals(vec4(moments.count), distance).x,
    );
}

fn rotated(moments: Partial) -> Partial {
    return Partial(moments.center.yzwx, moments.residue.yzwx, moments.m2.yzwx, moments.count);
}

// The statistics of all values of a segment.
struct Statistics {
    mean: vec4f,
    variance: vec4f,
    invstd: vec4f,
}

fn statistics_of(total: Partial, count: u32, eps: f32, zeroes_infinite_invstd: bool) -> Statistics {
    let mean_square = total.m2 / f32(count);
    let variance = select(rounded(-mean_square / OVERFLOW_SCALE) / OVERFLOW_SCALE, mean_square, is_unscaled(total.m2));
    let invstd = select(OVERFLOW_SCALE * inverseSqrt(-mean_square), inverseSqrt(mean_square + eps), is_unscaled(total.m2));
    let is_infinite = (magnitude(variance) == vec4u()) & vec4(zeroes_infinite_invstd && eps == 0.0);
    return Statistics(total.center + total.residue, variance, select(invstd, vec4f(), is_infinite));
}

// What (x − center)·scale exceeds (x − mean)·scale by. An infinite scale must not turn a residue of 0 into NaN.
fn scaled_residue(total: Partial, scale: vec4f) -> vec4f {
    return select(total.residue * scale, vec4f(), magnitude(total.residue) == vec4u());
}
