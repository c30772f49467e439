// The part that the two general gradient kernels share: going back through the activation, whose input is recomputed.
#pragma once
#include "include/activation.cuh"
#include "include/segments.cuh"
#include "normalization/parameters.cuh"

template <class V>
struct SavedStatistics {
    Real<V> mean, invstd;

    INLINE SavedStatistics(const Arguments<V>& args, Index<V> statistic) {
        mean = args.params.is_centered ? args.mean[statistic] : 0;
        Real<V> spread = args.spread[statistic];
        invstd = args.params.spread_is_invstd ? spread : 1 / sqrt(spread + args.eps);
    }
};

template <class V>
struct BackwardInputs {
    // x̂ = (x − mean)·invstd.
    Vector<V, Real<V>> normalized;
    Vector<V, Real<V>> gamma;
    // The gradient with respect to the activation's input, x̂·gamma + beta.
    Vector<V, Real<V>> gradient;

    // `x` and `dy` are the vectors at `offset`.
    INLINE BackwardInputs(const Arguments<V>& args, Index<V> offset, const Vector<V>& x, const Vector<V>& dy,
                          SavedStatistics<V> statistics) {
        normalized = widen(x);
        gamma = load_parameter<V>(args.gamma, args.params, offset, Real<V>(1));
        gradient = widen(dy);
        FOR_UNROLLED(lane, V::LANES) {
            normalized[lane] = (normalized[lane] - statistics.mean) * statistics.invstd;
        }
        if (args.activation.function == ACTIVATION_IDENTITY) {
            return;
        }
        auto pre_activation = load_parameter<V>(args.beta, args.params, offset, Real<V>(0));
        FOR_UNROLLED(lane, V::LANES) {
            pre_activation[lane] += normalized[lane] * gamma[lane];
        }
        gradient = activation_gradient(args.activation, pre_activation, gradient);
    }
};
