// What the kernels that split the keys share with their merge: where a query, a key and a partial result lie.
#pragma once
#include "attention/scores.cuh"
#include "include/divisor.cuh"

// The coordinates of a query, and the offsets of its rows in three tensors.
template <class V>
struct Query {
    using I = Index<V>;

    I position, kv_head, sequence;
    I query = 0, out = 0, mask = 0;

    // `index` counts the queries of all heads and sequences.
    INLINE Query(const AttentionParams<V>& params, I index) {
        position = unravel(params.position, index);
        unravel(params.group, index);
        kv_head = unravel(params.kv_head, index);
        sequence = unravel(params.sequence, index);
    }

    INLINE I unravel(const QueryAxis<V>& axis, I& index) {
        I coordinate = axis.size.divmod(index);
        query += coordinate * axis.query;
        out += coordinate * axis.out;
        mask += coordinate * axis.mask;
        return coordinate;
    }
};

// A split's partial results are its unnormalized output, then its maximum, and then its sum of exponentials.
template <class V>
INLINE Index<V> partials_offset(const AttentionParams<V>& params, Index<V> query, Index<V> split) {
    return (query * params.splits.value + split) * (params.value_features.value + 2);
}
