// Every activation and its gradient. Which one is a number at run time, so that no kernel has a variant for each.
#pragma once
#include "include/form.cuh"
#include "include/math.cuh"

enum Function {
    IDENTITY, RELU, LEAKY_RELU, CLIP, LINEAR, ELU, SELU, SIGMOID, LOG_SIGMOID, HARD_SIGMOID, HARD_SWISH, TANH,
    SCALED_TANH, SOFTPLUS, SOFTSIGN, MISH, SILU, GELU, GELU_TANH, SQUARE, ABS, SQRT, EXP, LOG,
};

// The value at `x`, or `dy` times the derivative there. One copy serves all of a thread's lanes.
template <bool GRADIENT, class R>
OUT_OF_LINE R evaluate(u32 function, R a, R b, R c, R x, R dy) {
    auto either = [](R value, R gradient) { return GRADIENT ? gradient : value; };
    // √(2/π).
    constexpr R ROOT = 0.79788456080286536, CUBIC = 0.044715, SIXTH = 1.0 / 6;
    switch (function) {
        case LEAKY_RELU: return x > 0 ? either(x, dy) : a * either(x, dy);
        case CLIP: return either(clip(x, a, b), a < x && x < b ? dy : 0);
        case LINEAR: return either(a * x + b, a * dy);
        case ELU: return b * (x > 0 ? either(x, dy) : a * either(expm1(c * x), c * exp(c * x) * dy));
        case SIGMOID: return either(Sigmoid(x).value, Sigmoid(x).slope * dy);
        case LOG_SIGMOID: return either(-softplus(-x), Sigmoid(-x).value * dy);
        case HARD_SIGMOID: return either(clip<R>(x + 3, 0, 6) * SIXTH, fabs(x) < 3 ? dy * SIXTH : 0);
        case HARD_SWISH:
            return either(x * (clip<R>(x + 3, 0, 6) * SIXTH), x <= -3 ? 0 : x >= 3 ? dy : (2 * x + 3) * SIXTH * dy);
        case TANH: return either(tanh(x), 4 * Sigmoid(2 * x).slope * dy);
        case SCALED_TANH: return a * either(tanh(b * x), 4 * b * Sigmoid(2 * b * x).slope * dy);
        case SOFTPLUS: return a * x > b ? either(x, dy) : either(softplus(a * x) / a, Sigmoid(a * x).value * dy);
        case SOFTSIGN: return either(x, dy * reciprocal(1 + fabs(x)) + (x - x)) / (1 + fabs(x));
        case MISH: {
            // With e = eˣ and n = e·(e + 2), tanh(softplus(x)) is n / (n + 2).
            R e = exp(x > 40 ? 40 : x), n = e * (e + 2), inverse = reciprocal(n + 2);
            R slope = x > 40 ? 0 : 4 * e * inverse * ((e + 1) * inverse);
            return either(x * (n * inverse), (n * inverse + x * slope) * dy);
        }
        case SILU: return either(x * Sigmoid(x).value, (Sigmoid(x).value + x * Sigmoid(x).slope) * dy);
        case GELU: return either(x * normal(x), (normal(x) + x * (ROOT / 2) * exp(x * x / -2)) * dy);
        case GELU_TANH: {
            Sigmoid gate(2 * ROOT * x * (1 + CUBIC * x * x));
            R product = 2 * ROOT * (x * gate.slope);
            return either(x * gate.value, (gate.value + product + product * x * x * (3 * CUBIC)) * dy);
        }
        case SQUARE: return x * either(x, 2 * dy);
        case ABS: return either(fabs(x), ((x > 0) - (x < 0)) * dy);
        case SQRT: return either(sqrt(x), dy / (2 * sqrt(x)));
        case EXP: return exp(x) * either(1, dy);
        default: return either(log(x), dy / x);
    }
}

// The two that cost less than a call are done in line.
template <class R>
struct Activation {
    u32 function;
    R a, b, c;

    template <int N>
    INLINE Array<R, N> of(Array<R, N> x) const {
        if (function == RELU) EACH(lane, N) x[lane] = x[lane] <= a ? 0 : x[lane];
        if (function > RELU) EACH(lane, N) x[lane] = evaluate<false, R>(function, a, b, c, x[lane], 0);
        return x;
    }

    template <int N>
    INLINE Array<R, N> gradient(const Array<R, N>& x, Array<R, N> dy) const {
        if (function == RELU) EACH(lane, N) dy[lane] = x[lane] <= a ? 0 : dy[lane];
        if (function > RELU) EACH(lane, N) dy[lane] = evaluate<true, R>(function, a, b, c, x[lane], dy[lane]);
        return dy;
    }
};
