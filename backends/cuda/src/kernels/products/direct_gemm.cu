// A GEMM without tiling, for thin products in any layout. A thread has one result. With split-K it
// has every `splits`-th k of that result, and leaves its sum for `merge_split_k`.
#include "products/epilogue.cuh"

template <class V>
KERNEL direct_gemm(Arguments<V> args) {
    using I = Index<V>;
    const auto& params = args.params;
    I splits = params.splits.value;
    I result = global_thread<V>();
    if (result >= params.results.value * splits) {
        return;
    }
    // Adjacent threads take adjacent k or adjacent results, whichever coalesces the loads of B.
    I split = result;
    if (params.b_is_k_major) {
        split = params.splits.divmod(result);
    } else {
        result = params.results.divmod(split);
    }

    Position<V> origin = position_of(params.outer_modes, result, params.origin);
    const GemmMode<V>& fastest = params.k_modes[0];
    Real<V> sum = 0;
    for (I k = split; k < summed_length(args);) {
        Position<V> at = position_of(params.k_modes, k, origin);
        // Along the fastest mode of K, the position advances without a division.
        for (I end = (k / fastest.size + 1) * fastest.size.value; k < end; k += splits) {
            sum += widen(read_a(args, in_a(at))) * widen(args.b[signed_offset(at.b)]);
            at = advance(at, fastest, splits);
        }
    }
    if (splits > 1) {
        args.partials[split * params.results.value + result] = sum;
    } else {
        epilogue(args, sum, origin);
    }
}
