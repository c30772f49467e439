// The count, mean and sum of squared deviations of some values, merged by Chan's form of Welford's method. They lie as
// [parts][3][lines].

// Squares overflow long before a standard deviation does. So a sum that would is kept negative, and of values times this.
const SHRINK = 0x1p-80f;

// A mean is `center + residue`, so one that dwarfs the spread costs no accuracy. Only the residue is ever infinite or NaN.
struct Partial {
    center: vec4f,
    residue: vec4f,
    squares: vec4f,
    count: f32,
}

fn place_of_sum(part: u32, sum: u32, line: u32) -> u32 {
    return (part * 3u + sum) * arguments.sizes.lines + line;
}

// Finite and not negative.
fn is_plain(squares: vec4f) -> vec4<bool> {
    return bitcast<vec4u>(squares) < vec4(INFINITY);
}

fn shrunk(squares: vec4f) -> vec4f {
    return select(squares, rounded(-squares * SHRINK) * SHRINK, is_plain(squares));
}

fn merged(a: Partial, b: Partial) -> Partial {
    if b.count == 0.0 {
        return a;
    }
    let count = a.count + b.count;
    let center = select(a.center, b.center, a.count == 0.0);
    let theirs = select(b.count / count, 1.0, a.count == 0.0);
    let their_mean = rounded(b.center - center) + b.residue;
    let gap = their_mean - a.residue;

    var squares = a.squares + b.squares + rounded(gap * (a.count * theirs)) * gap;
    let fits = is_plain(a.squares) & is_plain(b.squares) & is_plain(squares);
    if !all(fits) {
        let small = rounded(gap * SHRINK);
        squares = select(shrunk(a.squares) + shrunk(b.squares) - small * small * (a.count * theirs), squares, fits);
    }

    let shift = rounded(a.residue * (a.count / count) + their_mean * theirs);
    let moved = rounded(select(center, center + shift, is_finite(center + shift)));
    return Partial(moved, rounded(center - moved) + shift, squares, count);
}

fn shuffled(it: Partial, distance: u32) -> Partial {
    return Partial(
        shuffle_reals(it.center, distance),
        shuffle_reals(it.residue, distance),
        shuffle_reals(it.squares, distance),
        shuffle_reals(vec4(it.count), distance).x,
    );
}

fn rotated(it: Partial) -> Partial {
    return Partial(it.center.yzwx, it.residue.yzwx, it.squares.yzwx, it.count);
}

fn read_moments(part: u32, line: u32, count: u32) -> Partial {
    return Partial(
        read_sums(place_of_sum(part, 0u, line), 0u),
        read_sums(place_of_sum(part, 1u, line), 0u),
        read_sums(place_of_sum(part, 2u, line), 0u),
        f32(count),
    );
}

// What normalizing needs of the moments of all values.
struct Statistics {
    mean: vec4f,
    variance: vec4f,
    invstd: vec4f,
}

fn statistics_of(total: Partial, count: u32, eps: f32, spares_equal_values: bool) -> Statistics {
    let share = total.squares / f32(count);
    let variance = select(rounded(-share / SHRINK) / SHRINK, share, is_plain(total.squares));
    let invstd = select(SHRINK * inverseSqrt(-share), inverseSqrt(share + eps), is_plain(total.squares));
    let is_flat = (magnitude(variance) == vec4u()) & vec4(spares_equal_values && eps == 0.0);
    return Statistics(total.center + total.residue, variance, select(invstd, vec4f(), is_flat));
}

// What is lost by subtracting only the center. An infinite scale must not turn a residue of 0 into NaN.
fn scaled_residue(total: Partial, scale: vec4f) -> vec4f {
    return select(total.residue * scale, vec4f(), magnitude(total.residue) == vec4u());
}
