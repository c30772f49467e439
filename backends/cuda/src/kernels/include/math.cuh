// The elementary functions of the activations. CUDA's own exp, expm1, log, log1p and tanh are within 2 ULP, and its
// erfc within 4.
#pragma once
#include "include/elements.cuh"

constexpr float LOG2_E = 1.442695041f;

// eˣ to about 2 + |x| ulps, in two instructions. Results below the normal floats are 0.
INLINE float fast_exp(float x) {
    return fast_exp2(x * LOG2_E);
}

// The sigmoid and its derivative, neither of which overflows or cancels.
template <class R>
struct Sigmoid {
    R value, slope;

    INLINE Sigmoid(R x) {
        R small = exp(-fabs(x)), large = reciprocal(1 + small);
        value = x < 0 ? small * large : large;
        slope = small * large * large;
    }
};

template <class R>
INLINE R softplus(R x) {
    return (x < 0 ? 0 : x) + log1p(exp(-fabs(x)));
}

// The cumulative distribution function of the standard normal distribution.
INLINE double normal_cdf(double x) {
    return 0.5 * erfc(x * -0.70710678118654752);
}

// The same to 3e-7, in a third of the instructions. The polynomial is the CPU back end's, for the tail's logarithm.
INLINE float normal_cdf(float x) {
    float s = fabs(x);
    float far = -0.0368046798f + s * (0.00545534072f + s * (-4.8755738e-4f + s * 1.76039011e-5f));
    float tail = s >= 6.5f ? 0 : fast_exp(-0.693146765f + s * (-0.797904849f + s * (-0.318150938f + s * far)));
    return x < 0 ? tail : 1 - tail;
}

// A clamp that leaves NaN as it is.
template <class R>
INLINE R clip(R x, R low, R high) {
    R raised = x < low ? low : x;
    return raised > high ? high : raised;
}
