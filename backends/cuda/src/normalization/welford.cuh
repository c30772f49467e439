// The count, mean and sum of squared deviations of some values, merged by Chan's form of Welford's method.
#pragma once
#include "include/form.cuh"

// Squares overflow long before a standard deviation does. So a sum that would is kept negative, and of values times this.
constexpr float SHRINK = 0x1p-80f;

template <class R>
INLINE R add_squares(R a, R b) {
    if (a >= 0 && b >= 0 && a + b < infinity()) return a + b;
    return (a > 0 ? -a * SHRINK * SHRINK : a) + (b > 0 ? -b * SHRINK * SHRINK : b);
}

// Of N channels, which have one count. A mean is `center + residue`, so one that dwarfs the spread costs no accuracy.
// Only the residue is ever infinite or NaN.
template <class R, int N>
struct Moments {
    R count;
    Array<R, N> center, residue, squares;

    INLINE void merge(const Moments& other) {
        R total = count + other.count;
        if (other.count == 0) return;
        if (count == 0) EACH(c, N) center[c] = other.center[c];
        R theirs = count == 0 ? 1 : other.count * reciprocal(total), ours = count * reciprocal(total);
        EACH(c, N) {
            R their_mean = (other.center[c] - center[c]) + other.residue[c], gap = their_mean - residue[c];
            R between = gap * (count * theirs) * gap;
            R sum = squares[c] + other.squares[c] + between;
            if (!(squares[c] >= 0 && other.squares[c] >= 0 && sum < infinity())) {
                R shrunk = -(gap * SHRINK) * (count * theirs) * (gap * SHRINK);
                sum = add_squares(add_squares(squares[c], other.squares[c]), shrunk);
            }
            squares[c] = sum;

            R shift = residue[c] * ours + their_mean * theirs;
            R moved = is_finite(center[c] + shift) ? center[c] + shift : center[c];
            residue[c] = (center[c] - moved) + shift;
            center[c] = moved;
        }
        count = total;
    }
};

// What normalizing needs of the moments of all values.
template <class R>
struct Statistics {
    R mean, variance, invstd;

    INLINE Statistics(const Moments<R, 1>& total, R count, R eps, bool spares_equal_values) {
        mean = total.center[0] + total.residue[0];
        variance = total.squares[0] / count;
        invstd = 1 / sqrt(variance + eps);
        if (variance < 0) {
            invstd = SHRINK / sqrt(-variance);
            variance = -variance / SHRINK / SHRINK;
        }
        if (spares_equal_values && variance == 0 && eps == 0) invstd = 0;
    }
};

// What is lost by subtracting only the center. An infinite scale must not turn a residue of 0 into NaN.
template <class R>
INLINE R scaled_residue(const Moments<R, 1>& total, R scale) {
    return total.residue[0] == 0 ? 0 : total.residue[0] * scale;
}
