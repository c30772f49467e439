// The moments of a thread's share. A batch is summed twice in registers: for its mean, and then its squares.
#pragma once
#include "normalization/layer.cuh"
#include "normalization/welford.cuh"

// Unless it `is_centered`, the mean is taken to be 0.
template <class F, bool ACROSS>
INLINE auto measure(const Share<F, ACROSS>& share, const Element<F>* x, bool is_centered) {
    using R = Real<F>;
    constexpr int CHANNELS = Share<F, ACROSS>::CHANNELS, RUN = F::LANES / CHANNELS;

    Moments<R, CHANNELS> total = {};
    share.each_batch([&](const Batch<Index<F>>& offsets, int taken) {
        auto values = load_batch<F>(x, offsets);
        Moments<R, CHANNELS> batch = {R(taken * RUN)};
        EACH(c, CHANNELS) {
            // Sums `term(value − center)` over this channel's values.
            auto sum = [&](auto term) {
                R result = 0;
                EACH(k, BATCH) EACH(r, RUN) {
                    if (k < taken) result += term(widen(values[k][c + r]) - batch.center[c]);
                }
                return result;
            };
            R sample = widen(values[0][c]);
            batch.center[c] = is_centered && total.count == 0 && is_finite(sample) ? sample : total.center[c];
            R mean = batch.residue[c] = is_centered ? sum([](R value) { return value; }) * reciprocal(batch.count) : 0;
            batch.squares[c] = sum([&](R value) { return (value - mean) * (value - mean); });
            if (batch.squares[c] == infinity()) {
                batch.squares[c] = -sum([&](R value) { return (value - mean) * SHRINK * ((value - mean) * SHRINK); });
            }
        }
        total.merge(batch);
    });
    return total;
}

template <class R, int N, class I>
INLINE void write_moments(const Moments<R, N>& moments, R* sums, const Sweep<I>& sweep, I part, I line) {
    EACH(c, N) {
        sums[place_of_sum<3>(sweep, part, 0, line + c)] = moments.center[c];
        sums[place_of_sum<3>(sweep, part, 1, line + c)] = moments.residue[c];
        sums[place_of_sum<3>(sweep, part, 2, line + c)] = moments.squares[c];
    }
}

template <class R, class Sizes, class I>
INLINE Moments<R, 1> read_moments(const R* sums, const Sizes& sizes, I part, I line, I count) {
    auto sum = [&](int which) { return sums[place_of_sum<3>(sizes, part, which, line)]; };
    return {R(count), {sum(0)}, {sum(1)}, {sum(2)}};
}
