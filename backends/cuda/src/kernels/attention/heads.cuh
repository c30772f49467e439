// What the kernels that tile the queries or the keys share: a block's head and rows, and the masks of a score.
#pragma once
#include "attention/scores.cuh"
#include "include/divisor.cuh"

// The rows of one head in a tensor.
template <class T>
struct Rows {
    T* tensor;
    u32 first, stride, count, features;

    INLINE T* at(u32 row, u32 feature) const { return tensor + signed_offset(first + row * stride + feature); }
    INLINE bool has(u32 row, u32 feature) const { return (row < count) & (feature < features); }
};

template <class V>
struct Head {
    const TileParams<V>& params;
    u32 sequence, kv_head, group = 0;
    u32 feature_tile, first_row;

    // The head of this block, which has `rows` rows. A block whose rows are keys goes through all heads of the group.
    INLINE Head(const TileParams<V>& params, u32 rows, bool rows_are_keys) : params(params), sequence(blockIdx.x) {
        feature_tile = params.feature_tiles.divmod(sequence);
        u32 tile = params.row_tiles.divmod(sequence);
        // Under a causal mask, the last queries and the first keys take longest, so those start first.
        first_row = (rows_are_keys ? tile : params.row_tiles.value - 1 - tile) * rows;
        if (!rows_are_keys) {
            group = params.group.divmod(sequence);
        }
        kv_head = params.kv_heads.divmod(sequence);
    }

    INLINE u32 offset(const HeadStrides<V>& strides) const {
        return sequence * strides.sequence + kv_head * strides.kv_head + group * strides.group;
    }

    template <class T>
    INLINE Rows<T> rows(T* tensor, const HeadStrides<V>& strides, u32 count, u32 features) const {
        return {tensor, offset(strides), strides.row, count, features};
    }

    INLINE auto queries(const Arguments<V>& args) const {
        return rows(args.query, params.query, params.queries, params.key_features);
    }
    INLINE auto keys(const Arguments<V>& args) const {
        return rows(args.key, params.key, params.keys, params.key_features);
    }
    INLINE auto values(const Arguments<V>& args) const {
        return rows(args.value, params.value, params.keys, params.value_features);
    }

    // The output, or its gradient.
    template <class T>
    INLINE Rows<T> outputs(T* tensor) const {
        return rows(tensor, params.output, params.queries, params.value_features);
    }

    // The index of a query among those of all heads. Beyond the last one, it is that one's.
    INLINE u32 query_index(u32 query) const {
        u32 head = (sequence * params.kv_heads.value + kv_head) * params.group.value + group;
        return head * params.queries + minimum(query, params.queries - 1);
    }

    // The keys that any of this block's `rows` queries sees.
    INLINE u32 visible_keys(u32 rows) const {
        return params.is_causal ? minimum(params.keys, first_row + rows) : params.keys;
    }

    // Whether both exist, and the causal mask lets the one see the other.
    INLINE bool sees(u32 query, u32 key) const {
        return (query < params.queries) & (key < params.keys) & (!params.is_causal | (key <= query));
    }

    // The same for all pairs of two ranges.
    INLINE bool all_see(u32 first_query, u32 queries, u32 first_key, u32 keys) const {
        return sees(first_query, first_key + keys - 1) && first_query + queries <= params.queries;
    }

    // A score with both masks applied.
    INLINE float masked(const Arguments<V>& args, float score, u32 query, u32 key) const {
        if (!sees(query, key)) {
            return -infinity();
        }
        return args.mask ? score + mask_bias(args, offset(params.mask) + query * params.mask.row +
                                                       key * params.mask_key_stride)
                         : score;
    }
};
