// out = activation(alpha · Σ left·right + bias + beta·residual), where digits say which elements meet.
#pragma once
#include "include/activation.cuh"
#include "include/dims.cuh"

constexpr int TILE_ROWS = 128, TILE_COLUMNS = 64;

// An offset in each tensor, and a position in each of the three dimensions in which `left` may be padded.
template <class I>
struct Place {
    I left, right, out, bias, residual, z, y, x;
};

template <class I>
struct Digit {
    Divisor<I> size;
    I left, right, out, bias, residual, axis, step;

    INLINE Place<I> moved(const Place<I>& from, I count) const {
        auto along = [&](I own) { return axis == own ? count * step : 0; };
        return {from.left + count * left, from.right + count * right, from.out + count * out, from.bias + count * bias,
                from.residual + count * residual, from.z + along(0), from.y + along(1), from.x + along(2)};
    }
};

// The first digit is the fastest.
template <class I, int N>
INLINE Place<I> place_of(const Digit<I> (&digits)[N], I index, Place<I> place = {}) {
    EACH(digit, N) {
        if (index == 0) break;
        place = digits[digit].moved(place, digits[digit].size.split_off(index));
    }
    return place;
}

template <class I>
struct Product {
    Digit<I> outer[8], row_digits[4], depth_digits[4], column;
    Place<I> start;
    Divisor<I> tiles_down, tiles_across, parts, results;
    I depth_bound, height_bound, width_bound, rows, depth, part, function;
    // Which way neighbouring threads go.
    I left_by_terms, right_by_terms, out_by_rows;
    I merges;

    // An element of `left`, which is all ones if it is absent. Positions before the first have wrapped around.
    template <class T>
    INLINE T read_left(const T* left, I offset, I z, I y, I x) const {
        T value = {};
        if (!left) convert(value, 1.0f);
        if (left && z < depth_bound && y < height_bound && x < width_bound) value = left[signed_offset(offset)];
        return value;
    }
};

template <class T, class R>
struct Finish {
    T* out;
    const T *bias, *residual;
    Activation<R> activation;
    R alpha, beta;

    template <class I>
    INLINE void write(R sum, I at, I bias_at, I residual_at) const {
        R value = alpha == 0 ? 0 : alpha * sum;
        if (bias) value += widen(bias[signed_offset(bias_at)]);
        if (residual) value += beta * widen(residual[signed_offset(residual_at)]);
        convert(out[signed_offset(at)], activation.of(Array<R, 1>{{value}})[0]);
    }
};
