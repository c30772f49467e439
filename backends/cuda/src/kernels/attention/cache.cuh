// Where the keys and the values of a query lie, in a plain tensor or in a paged cache.
#pragma once
#include "attention/queries.cuh"

// The keys that the sequence of `query` has.
template <class V>
INLINE Index<V> sequence_length(const Arguments<V>& args, const Query<V>& query) {
    if (!args.params.is_paged) {
        return args.params.keys;
    }
    return args.lengths[query.sequence] < 0 ? 0 : minimum<u64>(args.lengths[query.sequence], args.params.keys);
}

// The offsets of one key and of its value.
template <class V>
struct CacheRow {
    using I = Index<V>;

    I key, value;
    // A page that is out of range has keys and values of zeros.
    bool exists;

    INLINE static CacheRow of(const Arguments<V>& args, const Query<V>& query, I index) {
        const auto& params = args.params;
        I slot = params.page_size.divmod(index);
        u64 page = params.is_paged ? args.tables[query.sequence * params.pages_per_sequence + index] : query.sequence;
        auto offset = [&](const CacheStrides<V>& strides) -> I {
            return page * strides.page + query.kv_head * strides.head + slot * strides.slot;
        };
        return {offset(params.key), offset(params.value), page < params.pages};
    }
};
