// out = x · base^−beta, where base = k + weight · Σx² over a window. With a `dy`, its gradient. A thread has one element.
// include include/math.wgsl

struct Axis {
    @align(16) length: u32,
    inner: u32,
}

struct Sizes {
    axes: array<Axis, 3>,
    before: u32,
    after: u32,
    items: u32,
}

// The elements from `back` before a center to `ahead` after it.
struct Window {
    first: u32,
    counts: vec3u,
    steps: vec3u,
}

fn around(center: u32, back: u32, ahead: u32) -> Window {
    let axes = arguments.sizes.axes;
    let lengths = vec3(axes[0].length, axes[1].length, axes[2].length);
    let steps = vec3(axes[0].inner, axes[1].inner, axes[2].inner);
    let own = center / steps % lengths;
    let before = min(own, vec3(back));
    return Window(center - dot(before, steps), before + 1u + min(lengths - 1u - own, vec3(ahead)), steps);
}

fn places(window: Window) -> u32 {
    return window.counts.x * window.counts.y * window.counts.z;
}

fn place(window: Window, index: u32) -> u32 {
    let counts = window.counts;
    return window.first + dot(index / vec3(counts.y * counts.z, counts.z, 1u) % counts, window.steps);
}

fn base_at(center: u32) -> vec4f {
    let window = around(center, arguments.sizes.before, arguments.sizes.after);
    var sum = vec4f();
    for (var index = 0u; index < places(window); index++) {
        let value = read_x(place(window, index), 0u);
        sum += value * value;
    }
    return arguments.scalars.z + arguments.scalars.x * sum;
}

fn power(base: vec4f) -> vec4f {
    let beta = arguments.scalars.y;
    // A negative base has only whole powers.
    let of_minus_1 = select(not_a_number(), vec4(1.0 - 2.0 * abs(beta % 2.0)), beta == floor(beta));
    let size = exponential(-beta * logarithm(abs(base)));
    return select(select(size, size * of_minus_1, below(base, vec4f())), vec4(1.0), beta == 0.0);
}

fn lrn() {
    let own = block * THREADS + thread;
    if own >= arguments.sizes.items {
        return;
    }
    let x = read_x(own, 0u);
    var result = select(x, read_dy_or(own, 0u, 0.0), has_dy()) * power(base_at(own));
    if has_dy() {
        // The element also moves the result of each window that holds it.
        let window = around(own, arguments.sizes.after, arguments.sizes.before);
        var through_sums = vec4f();
        for (var index = 0u; index < places(window); index++) {
            let at = place(window, index);
            let base = base_at(at);
            through_sums += read_dy(at, 0u) * read_x(at, 0u) * (power(base) / base);
        }
        result -= 2.0 * arguments.scalars.x * arguments.scalars.y * x * through_sums;
    }
    write_out(own, 0u, result);
}
