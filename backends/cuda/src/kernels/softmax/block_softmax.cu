// Softmax of contiguous rows, with a block for each. The row is kept in dynamic shared memory, so global memory is read
// once.
//
// A thread takes every THREADS-th vector, and reads back only what it stored itself, so the row needs no barrier.
#include "include/teams.cuh"
#include "softmax/online_softmax.cuh"

template <class V>
KERNEL block_softmax(Arguments<V> args) {
    using R = Real<V>;
    const auto& params = args.params;
    auto* row = reinterpret_cast<Aligned<Vector<V>>*>(dynamic_shared_memory());
    Index<V> row_offset = Index<V>(blockIdx.x) * params.vectors * V::LANES;
    u32 vectors = params.vectors;

    auto total = OnlineSoftmax<V>::empty();
    R max = total.max;
#pragma unroll 4
    for (u32 vector = threadIdx.x; vector < vectors; vector += V::THREADS) {
        Vector<V> values = load<V>(args.x + row_offset + vector * V::LANES);
        row[vector].value = values;
        FOR_UNROLLED(lane, V::LANES) {
            max = max_or_nan(max, widen(values[lane]));
        }
    }
    total.raise_max(max);
    NO_UNROLL
    for (u32 vector = threadIdx.x; vector < vectors; vector += V::THREADS) {
        total.sum += total.sum_of(row[vector].value);
    }
    team_all_reduce(params.teams, total);

    R normalizer = total.normalizer(params.is_log);
    NO_UNROLL
    for (u32 vector = threadIdx.x; vector < vectors; vector += V::THREADS) {
        store<V>(args.y + row_offset + vector * V::LANES,
                 total.normalized(widen(row[vector].value), normalizer, params.is_log));
    }
}
