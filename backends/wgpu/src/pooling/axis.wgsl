// The windows along one spatial dimension.

struct Axis {
    @align(16) input: u32,
    // 1 where there are no `windows`.
    output: u32,
    stride: u32,
    dilation: u32,
    windows: u32,
    adaptive: u32,
    kernel: u32,
    begin: u32,
    last_padded_taps: u32,
    // The windows with a tap at one place are `window_step` apart, and one of any `tap_period` taps in a row is theirs.
    window_step: u32,
    tap_period: u32,
    member_bits: u32,
}

// The places `first`, `first + step`, and so on.
struct Run {
    first: u32,
    count: u32,
    step: u32,
}

// The quotient and the remainder of a·b / c, for a ≤ c < 2³¹. The product need not fit a word.
fn scaled(a: u32, b: u32, c: u32) -> vec2u {
    if countLeadingZeros(a) + countLeadingZeros(b) >= 32u {
        return vec2(a * b / c, a * b % c);
    }
    var result = vec2u();
    for (var bit = firstLeadingBit(b); bit < 32u; bit--) {
        result *= 2u;
        result += select(vec2u(), vec2(1u, 0u - c), result.y >= c);
        result.y += a * ((b >> bit) & 1u);
        result += select(vec2u(), vec2(1u, 0u - c), result.y >= c);
    }
    return result;
}

// What of `to` places the one at `index` covers, out of `count` that span the same length.
fn stretched(index: u32, count: u32, to: u32) -> Run {
    let first = scaled(index, to, count).x;
    let end = scaled(index + 1u, to, count);
    return Run(first, end.x + u32(end.y != 0u) - first, 1u);
}

// The taps of a window that lie in the input.
fn taps(axis: Axis, window: u32) -> Run {
    if axis.adaptive != 0u {
        return stretched(window, axis.output, axis.input);
    }
    // `start` counts from the beginning of the padding.
    let start = window * axis.stride;
    var before = max(axis.begin, start) - start;
    var reach = axis.begin + axis.input - start;
    if axis.dilation != 1u {
        before = covering(before, axis.dilation);
        reach = covering(reach, axis.dilation);
    }
    return Run(start + before * axis.dilation - axis.begin, min(reach, axis.kernel) - before, axis.dilation);
}

// What a window contributes to the divisor of an average.
fn counted(axis: Axis, window: u32) -> f32 {
    if axis.adaptive != 0u || arguments.sizes.counts_padding == 0u {
        return f32(taps(axis, window).count);
    }
    return f32(select(axis.kernel, axis.last_padded_taps, window + 1u == axis.windows));
}

// The windows that have a tap at `place`.
fn windows_over(axis: Axis, place: u32) -> Run {
    if axis.adaptive != 0u {
        return stretched(place, axis.input, axis.windows);
    }
    let padded = place + axis.begin;
    let end = min(padded / axis.stride + 1u, axis.windows);
    if axis.dilation == 1u {
        let first = covering(padded - min(padded, axis.kernel - 1u), axis.stride);
        return Run(first, end - min(first, end), 1u);
    }
    // From the farthest tap inwards, until one belongs to a window.
    var start = padded - min(padded / axis.dilation, axis.kernel - 1u) * axis.dilation;
    for (var tried = 1u; tried < axis.tap_period && start % axis.stride != 0u && start != padded; tried++) {
        start += axis.dilation;
    }
    let first = select(end, min(start / axis.stride, end), start % axis.stride == 0u);
    return Run(first, covering(end - first, axis.window_step), axis.window_step);
}
