// The windows along one spatial dimension.
#pragma once
#include "include/divisor.cuh"

// The places `first`, `first + step`, and so on.
template <class I>
struct Run {
    I first, count, step;
};

template <class I>
struct Axis {
    // `output` is 1 where there are no `windows`.
    Divisor<I> input, output, stride, dilation;
    I windows, adaptive, kernel, begin, last_padded_taps;
    // The windows with a tap at one place are `window_step` apart, and one of any `tap_period` taps in a row is theirs.
    Divisor<I> window_step;
    I tap_period, member_bits;

    // The taps of a window that lie in the input.
    INLINE Run<I> taps(I window) const {
        if (adaptive) {
            I first = window * input.value / output;
            return {first, output.covering((window + 1) * input.value) - first, 1};
        }
        // `start` counts from the beginning of the padding.
        I start = window * stride.value, before = start < begin ? begin - start : 0, reach = begin + input.value - start;
        if (dilation.value != 1) before = dilation.covering(before), reach = dilation.covering(reach);
        return {start + before * dilation.value - begin, lesser(reach, kernel) - before, dilation.value};
    }

    // What a window contributes to the divisor of an average.
    INLINE I count(I window, bool with_padding) const {
        if (adaptive || !with_padding) return taps(window).count;
        return window + 1 == windows ? last_padded_taps : kernel;
    }

    // The windows that have a tap at `place`.
    INLINE Run<I> windows_over(I place) const {
        if (adaptive) {
            I first = place * windows / input;
            return {first, input.covering((place + 1) * windows) - first, 1};
        }
        I padded = place + begin, end = lesser(padded / stride + 1, windows);
        if (dilation.value == 1) {
            I first = stride.covering(padded - lesser(padded, kernel - 1));
            return {first, first < end ? end - first : 0, 1};
        }
        // From the farthest tap inwards, until one belongs to a window.
        I start = padded - lesser(padded / dilation, kernel - 1) * dilation.value;
        for (I tried = 0; tried < tap_period; ++tried, start += dilation.value) {
            I first = start;
            if (stride.split_off(first) == 0) {
                return {first, first < end ? window_step.covering(end - first) : 0, window_step.value};
            }
            if (start == padded) break;
        }
        return {};
    }
};
