// What the kernels of normalization are told, and how they find an element's parameters.
#pragma once
#include "include/sweep.cuh"

// The tensor is images × outer × channels × plane, and `unit` neighbouring channels of an image share their statistics.
template <class I>
struct Job {
    Divisor<I> plane, channels, unit, image;
    // `is_own` if the statistics are the input's own, and `is_invstd` if a spread is that and not a variance.
    I function, is_centered, is_own, is_invstd, spares_equal_values;
};

template <class I>
struct Layer : Job<I>, Sweep<I> {};

// For the kernels in which a team merges the parts of a line.
template <class I>
struct Parts {
    Tile<I> tile;
    // `count` and `part` are in values of one line.
    I lines, count, part, parts;
};

// Gives member 0 of a line's team its two sums over all parts.
template <class R, class I>
INLINE Sums<R, 2> sum_of_pairs(const R* sums, const Parts<I>& sizes, I line) {
    Sums<R, 2> total = {};
    for (I part = sizes.tile.member(); part < sizes.parts && line < sizes.lines; part += sizes.tile.members()) {
        EACH(which, 2) total[which] += sums[place_of_sum<2>(sizes, part, which, line)];
    }
    sizes.tile.reduce(total);
    return total;
}

// 1 / sqrt(variance + eps), from whichever of the two tensors there is.
template <class R, class I>
INLINE R invstd_of(const R* invstd, const R* variance, R eps, I index) {
    return variance ? 1 / sqrt(variance[index] + eps) : read_or(invstd, index, R(1));
}

// The gamma or the beta of the lanes at `offset`. They are of one channel, or if planes are single elements, of neighbours.
template <class F, class R = Real<F>>
INLINE Lanes<F, R> load_parameter(const R* parameter, const Job<Index<F>>& job, Index<F> offset, R absent) {
    Index<F> planes = offset / job.plane, channel = job.channels.split_off(planes), stride = job.plane.value == 1;
    if (parameter && stride && u64(parameter) % 16 == 0) return load<F>(parameter + channel);
    Lanes<F, R> lanes;
    EACH(lane, F::LANES) lanes[lane] = read_or(parameter, channel + lane * stride, absent);
    return lanes;
}
