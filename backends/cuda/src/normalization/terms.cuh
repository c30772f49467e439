// What the gradients of normalization are made of, where they must go back through gamma and an activation.
#pragma once
#include "include/activation.cuh"
#include "normalization/layer.cuh"

template <class F, class R = Real<F>, class I = Index<F>>
struct Terms {
    const Element<F>*dy, *x;
    const R *gamma, *beta, *mean, *spread;
    const Job<I>& job;
    Activation<R> activation;
    R eps;

    INLINE R center(I statistic) const { return job.is_centered ? mean[statistic] : 0; }
    INLINE R invstd(I statistic) const { return job.is_invstd ? spread[statistic] : 1 / sqrt(spread[statistic] + eps); }

    // x̂, gamma, and the gradient before the activation.
    struct Found {
        Lanes<F, R> normalized, scale, gated;
    };

    INLINE Found at(I offset, R center, R invstd) const {
        Found it = {widen(load<F>(x + offset)), load_parameter<F>(gamma, job, offset, R(1)), widen(load<F>(dy + offset))};
        EACH(lane, F::LANES) it.normalized[lane] = (it.normalized[lane] - center) * invstd;
        if (activation.function == IDENTITY) return it;
        auto before = load_parameter<F>(beta, job, offset, R(0));
        EACH(lane, F::LANES) before[lane] += it.normalized[lane] * it.scale[lane];
        it.gated = activation.gradient(before, it.gated);
        return it;
    }
};
