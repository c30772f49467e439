// Layer or RMS norm with the addition before it, with a team for each row. A thread stores its vectors of the sum, and
// reads the same ones back from the cache, first for Welford's moments and then to normalize them.
#include "normalization/normalize.cuh"

template <class V>
KERNEL add_layer_norm(Arguments<V> args) {
    ThreadSlice<V> slice(args.params, false);
    slice.for_each_batch([&](const Batch<Index<V>>& offsets, int valid) {
        auto inputs = load_batch<V>(args.input, offsets), residuals = load_batch<V>(args.residual, offsets);
        FOR_UNROLLED(k, UNROLL) {
            auto sum = widen(inputs[k]);
            FOR_UNROLLED(lane, V::LANES) {
                sum[lane] += widen(residuals[k][lane]);
            }
            if (k < valid) {
                store<V>(args.x + offsets[k], sum);
            }
        }
    });

    Moments<Real<V>, 1> total = moments_of(slice, args.x, args.params.is_centered);
    team_all_reduce(args.params.teams, total);
    normalize(args, slice, total);
}
