// The running maximum and sum of the online softmax (Milakov and Gimelshein, 2018).
#pragma once
#include "include/math.cuh"
#include "include/vector.cuh"

// The exponential of an element. CUDA's own takes ten instructions, for an accuracy that a 16-bit result can't show.
template <class V>
INLINE Real<V> exp_for(Real<V> x) {
    return sizeof(Element<V>) == 2 ? fast_exp(x) : exp(x);
}

template <class V>
struct OnlineSoftmax {
    using R = Real<V>;

    R max;
    // Σ exp(x − max).
    R sum;

    // The maximum starts at the lowest finite number, so that a run of −∞ adds exp(−∞) = 0, and not NaN.
    INLINE static OnlineSoftmax empty() { return {R(sizeof(R) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023), 0}; }

    INLINE void raise_max(R value) {
        if (!(value > max)) {
            return;
        }
        sum *= exp(max - value);
        max = value;
    }

    INLINE void merge(const OnlineSoftmax& other) {
        raise_max(other.max);
        sum += other.sum * exp(other.max - max);
    }

    // Σ exp(x − max) of a vector.
    INLINE R sum_of(const Vector<V>& vector) const {
        auto x = widen(vector);
        R total = 0;
        FOR_UNROLLED(lane, V::LANES) {
            total += exp_for<V>(x[lane] - max);
        }
        return total;
    }

    // What `normalized` needs of the complete sum.
    INLINE R normalizer(bool is_log) const { return is_log ? log(sum) : 1 / sum; }

    template <int N>
    INLINE Array<R, N> normalized(Array<R, N> x, R normalizer, bool is_log) const {
        FOR_UNROLLED(lane, N) {
            x[lane] = is_log ? x[lane] - max - normalizer : exp_for<V>(x[lane] - max) * normalizer;
        }
        return x;
    }
};
