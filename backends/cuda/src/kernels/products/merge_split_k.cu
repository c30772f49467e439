// The second pass of split-K: a thread sums the splits of one result in order, and applies the epilogue.
#include "products/epilogue.cuh"

template <class V>
KERNEL merge_split_k(Arguments<V> args) {
    using I = Index<V>;
    const auto& params = args.params;
    I result = global_thread<V>();
    if (result >= params.results.value) {
        return;
    }
    Real<V> sum = 0;
    for (I split = 0; split < params.splits.value; ++split) {
        sum += args.partials[split * params.results.value + result];
    }
    epilogue(args, sum, position_of(params.outer_modes, result, params.origin));
}
