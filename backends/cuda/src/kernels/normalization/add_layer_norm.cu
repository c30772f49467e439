// Layer or RMS norm with the addition before it, with a team for each row. The first pass stores the sum, and finds
// Welford's moments of it as it was stored. The second normalizes it.
#include "normalization/normalize.cuh"

template <class V>
KERNEL add_layer_norm(Arguments<V> args) {
    ThreadSlice<V> slice(args.params, false);
    TwoPassInput<V> x = {args.x};
    auto total = moments_of(slice, args.params.is_centered, [&](const Batch<Index<V>>& offsets, int valid) {
        auto inputs = load_batch<V>(args.input, offsets), residuals = load_batch<V>(args.residual, offsets);
        FOR_UNROLLED(k, UNROLL) {
            FOR_UNROLLED(lane, V::LANES) {
                convert(x.values[k][lane], widen(inputs[k][lane]) + widen(residuals[k][lane]));
            }
            if (k < valid) {
                store<V>(args.x + offsets[k], x.values[k]);
            }
        }
        return x.values;
    });
    x.end_first_pass(slice);
    team_all_reduce(args.params.teams, total);
    normalize(args, slice, x, total);
}
