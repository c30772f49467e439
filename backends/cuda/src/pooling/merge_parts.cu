// Each result from the parts that several blocks of `gather` left.
#include "pooling/reduction.cuh"

template <class I>
struct Parts {
    I results, parts;
};

template <class F, Mode MODE, class I = Index<F>>
KERNEL merge_parts(const Real<F>* part_values, const i64* part_indices, Element<F>* result, i64* indices, Parts<I> sizes) {
    I item = I(blockIdx.x) * THREADS + threadIdx.x;
    if (item >= sizes.results) return;
    auto part = [&](I number) {
        I offset = number * sizes.results + item;
        return Reduction<F, MODE>{{part_values[offset]}, {MODE == ARGMAX ? I(part_indices[offset]) : 0}};
    };

    auto total = part(0);
#pragma unroll 8
    for (I number = 1; number < sizes.parts; ++number) total.merge(part(number));
    if (result) convert(result[item], total.values[0]);
    if (MODE == ARGMAX) indices[item] = total.places[0];
}
