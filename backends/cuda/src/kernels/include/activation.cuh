// Every activation and its gradient. The function is a number at run time, so that no kernel has a variant for each.
#pragma once
#include "include/math.cuh"
#include "include/vector.cuh"

// The value at `x`, or with GRADIENT `dy` times the derivative there.
template <bool GRADIENT, class R>
INLINE R formula(u32 function, R a, R b, R c, R x, R dy) {
    // Each case gives both formulas, and the compiler drops one.
    auto either = [](R value, R gradient) { return GRADIENT ? gradient : value; };
    constexpr R SQRT_2_OVER_PI = 0.79788456080286536, GELU_CUBIC = 0.044715, SIXTH = 1.0 / 6;
    switch (function) {
    case ACTIVATION_LEAKY_RELU:
        return x > 0 ? either(x, dy) : a * either(x, dy);
    case ACTIVATION_CLIP:
        return either(clip(x, a, b), a < x && x < b ? dy : 0);
    case ACTIVATION_LINEAR:
        return either(a * x + b, a * dy);
    case ACTIVATION_ELU:
        return b * (x > 0 ? either(x, dy) : a * either(expm1(c * x), c * exp(c * x) * dy));
    case ACTIVATION_SIGMOID:
        return either(Sigmoid(x).value, Sigmoid(x).slope * dy);
    case ACTIVATION_LOG_SIGMOID:
        return either(-softplus(-x), Sigmoid(-x).value * dy);
    case ACTIVATION_HARD_SIGMOID:
        return either(clip<R>(x + 3, 0, 6) * SIXTH, fabs(x) < 3 ? dy * SIXTH : 0);
    case ACTIVATION_HARD_SWISH:
        return either(x * (clip<R>(x + 3, 0, 6) * SIXTH), x <= -3 ? 0 : x >= 3 ? dy : (2 * x + 3) * SIXTH * dy);
    case ACTIVATION_TANH:
        return either(tanh(x), 4 * Sigmoid(2 * x).slope * dy);
    case ACTIVATION_SCALED_TANH:
        return a * either(tanh(b * x), 4 * b * Sigmoid(2 * b * x).slope * dy);
    case ACTIVATION_SOFTPLUS:
        return a * x > b ? either(x, dy) : either(softplus(a * x) / a, Sigmoid(a * x).value * dy);
    case ACTIVATION_SOFTSIGN:
        // `x − x` makes the gradient NaN at an infinity, as PyTorch's is.
        return either(x, dy * reciprocal(1 + fabs(x)) + (x - x)) / (1 + fabs(x));
    case ACTIVATION_MISH: {
        // With e = eˣ and n = e·(e + 2), tanh(softplus(x)) is n / (n + 2).
        R e = exp(x > 40 ? 40 : x);
        R n = e * (e + 2);
        R inverse = reciprocal(n + 2);
        R slope = x > 40 ? 0 : 4 * e * inverse * ((e + 1) * inverse);
        return either(x * (n * inverse), (n * inverse + x * slope) * dy);
    }
    case ACTIVATION_SILU:
        return either(x * Sigmoid(x).value, (Sigmoid(x).value + x * Sigmoid(x).slope) * dy);
    case ACTIVATION_GELU:
        return either(x * normal_cdf(x), (normal_cdf(x) + x * (SQRT_2_OVER_PI / 2) * exp(x * x / -2)) * dy);
    case ACTIVATION_GELU_TANH: {
        // (1 + tanh(u)) / 2 is sigmoid(2u).
        Sigmoid gate(2 * SQRT_2_OVER_PI * x * (1 + GELU_CUBIC * x * x));
        R product = 2 * SQRT_2_OVER_PI * (x * gate.slope);
        return either(x * gate.value, (gate.value + product + product * x * x * (3 * GELU_CUBIC)) * dy);
    }
    case ACTIVATION_SQUARE:
        return x * either(x, 2 * dy);
    case ACTIVATION_ABS:
        return either(fabs(x), ((x > 0) - (x < 0)) * dy);
    case ACTIVATION_SQRT:
        return either(sqrt(x), dy / (2 * sqrt(x)));
    case ACTIVATION_EXP:
        return exp(x) * either(1, dy);
    case ACTIVATION_LOG:
    default:
        return either(log(x), dy / x);
    }
}

// It is not inlined, so one copy serves all lanes.
template <bool GRADIENT, class R>
OUT_OF_LINE R evaluate(u32 function, R a, R b, R c, R x, R dy) {
    return formula<GRADIENT>(function, a, b, c, x, dy);
}

// The activations that most models have. They take one call and one `switch` for four lanes.
INLINE bool is_common(u32 function) {
    constexpr u32 COMMON = 1 << ACTIVATION_CLIP | 1 << ACTIVATION_HARD_SWISH | 1 << ACTIVATION_SIGMOID |
                           1 << ACTIVATION_SILU | 1 << ACTIVATION_GELU | 1 << ACTIVATION_GELU_TANH;
    return COMMON >> function & 1;
}

template <bool GRADIENT>
OUT_OF_LINE Quad evaluate_common(u32 function, float a, float b, Quad x, Quad dy) {
    auto in_all_lanes = [&](u32 known) {
        FOR_UNROLLED(lane, 4) {
            x[lane] = formula<GRADIENT, float>(known, a, b, 0, x[lane], dy[lane]);
        }
        return x;
    };
    switch (function) {
    case ACTIVATION_CLIP:
        return in_all_lanes(ACTIVATION_CLIP);
    case ACTIVATION_HARD_SWISH:
        return in_all_lanes(ACTIVATION_HARD_SWISH);
    case ACTIVATION_SIGMOID:
        return in_all_lanes(ACTIVATION_SIGMOID);
    case ACTIVATION_SILU:
        return in_all_lanes(ACTIVATION_SILU);
    case ACTIVATION_GELU:
        return in_all_lanes(ACTIVATION_GELU);
    default:
        return in_all_lanes(ACTIVATION_GELU_TANH);
    }
}

// `formula` in each lane.
template <bool GRADIENT, class V, int N>
INLINE Array<Real<V>, N> evaluate_lanes(const Activation<V>& activation, Array<Real<V>, N> x,
                                        const Array<Real<V>, N>& dy) {
    auto [function, a, b, c] = activation;
    if constexpr (N % 4 == 0) {
        if (is_common(function)) {
            FOR_UNROLLED(quad, N / 4) {
                auto part = [&](const auto& all) {
                    return Quad{{{all[4 * quad], all[4 * quad + 1], all[4 * quad + 2], all[4 * quad + 3]}}};
                };
                Quad results = evaluate_common<GRADIENT>(function, a, b, part(x), part(dy));
                FOR_UNROLLED(lane, 4) {
                    x[4 * quad + lane] = results[lane];
                }
            }
            return x;
        }
    }
    FOR_UNROLLED(lane, N) {
        x[lane] = evaluate<GRADIENT, Real<V>>(function, a, b, c, x[lane], dy[lane]);
    }
    return x;
}

// Whether the activation costs less than a call, and so is inlined.
template <class V>
INLINE bool is_identity_or_relu(const Activation<V>& activation) {
    return activation.function == ACTIVATION_IDENTITY || activation.function == ACTIVATION_RELU;
}

// For a ReLU, zeroes the lanes of `values` where `x` is at most the threshold. For the identity, it does nothing.
template <class V, int N>
INLINE Array<Real<V>, N> relu_mask(const Activation<V>& activation, const Array<Real<V>, N>& x,
                                   Array<Real<V>, N> values) {
    if (activation.function == ACTIVATION_RELU) {
        FOR_UNROLLED(lane, N) {
            values[lane] = x[lane] <= activation.a ? 0 : values[lane];
        }
    }
    return values;
}

template <class V, int N>
INLINE Array<Real<V>, N> activate(const Activation<V>& activation, Array<Real<V>, N> x) {
    return is_identity_or_relu(activation) ? relu_mask(activation, x, x) : evaluate_lanes<false>(activation, x, {});
}

// `dy` times the derivative at `x`.
template <class V, int N>
INLINE Array<Real<V>, N> activation_gradient(const Activation<V>& activation, const Array<Real<V>, N>& x,
                                             Array<Real<V>, N> dy) {
    return is_identity_or_relu(activation) ? relu_mask(activation, x, dy) : evaluate_lanes<true>(activation, x, dy);
}
