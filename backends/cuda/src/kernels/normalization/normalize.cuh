// The second pass of the kernels in which a team reduces a segment and then writes it.
#pragma once
#include "include/activation.cuh"
#include "normalization/moments.cuh"
#include "normalization/parameters.cuh"

// Saves the statistics of the segment whose moments are `total`, and writes this thread's vectors of `y` from `x`.
template <class V, class Args, class R>
INLINE Statistics<R> normalize(const Args& args, const ThreadSlice<V>& slice, TwoPassInput<V>& x,
                               const Moments<R, 1>& total) {
    const auto& params = args.params;
    Statistics<R> statistics(total, params.segments.length * V::LANES, args.eps, params.zeroes_infinite_invstd);
    if (slice.split == 0 && slice.is_leader()) {
        write_if_present(args.save_mean, slice.segment, statistics.mean);
        write_if_present(args.save_spread, slice.segment,
                         params.spread_is_invstd ? statistics.invstd : statistics.variance);
    }

    R correction = scaled_residue(total, statistics.invstd);
    slice.for_each_batch([&](const Batch<Index<V>>& offsets, int valid) {
        const auto& batch = x.read(offsets);
        FOR_UNROLLED(k, UNROLL) {
            if (k >= valid) {
                break;
            }
            auto values = widen(batch[k]);
            auto gamma = load_parameter<V>(args.gamma, params, offsets[k], R(1));
            auto beta = load_parameter<V>(args.beta, params, offsets[k], R(0));
            FOR_UNROLLED(lane, V::LANES) {
                values[lane] =
                    ((values[lane] - total.center[0]) * statistics.invstd - correction) * gamma[lane] + beta[lane];
            }
            store<V>(args.y + offsets[k], activate(args.activation, values));
        }
    });
    return statistics;
}
