// Copies along the output's innermost dimension.
#include "include/dims.cuh"

template <class F, DType TO>
KERNEL strided(const Element<F>* source, Element<TypesOf<TO>>* destination, Dims<Index<F>> dims) {
    constexpr int BATCH = 4;
    Index<F> first = Index<F>(blockIdx.x) * BATCH * THREADS + threadIdx.x, to[BATCH];
    Lanes<F> values[BATCH];
    EACH(k, BATCH) {
        auto offsets = dims.offsets(lesser<Index<F>>(first + k * THREADS, dims.items - 1));
        values[k] = load<F>(source + signed_offset(offsets.from));
        to[k] = offsets.to;
    }
    EACH(k, BATCH) {
        if (first + k * THREADS < dims.items) store<F>(destination + signed_offset(to[k]), values[k]);
    }
}
