// The symmetry that lets one kernel compute the gradient of the queries, or those of the keys and the values.
//
// A block keeps its rows of two tensors, and streams over the columns of the other two:
//
//   ROWS_ARE_KEYS    kept     streamed    scores    their gradient
//   false            Q, dO    K, V        Q·Kᵀ      dO·Vᵀ             dQ += dS·K
//   true             K, V     Q, dO       K·Qᵀ      V·dOᵀ             dK += dSᵀ·Q,  dV += Pᵀ·dO
#pragma once
#include "attention/heads.cuh"

// The two tensors of one side: the one that forms the scores, and the one that forms the gradient of the weights.
template <class V>
struct Side {
    Rows<const Element<V>> scoring, weighing;
};

// A query's log-sum-exp, and its Δ.
struct alignas(8) QueryStatistics {
    float logsumexp, delta;
};

template <class V>
struct GradientHead : Head<V> {
    static constexpr bool ROWS_ARE_KEYS = V::ROWS_ARE_KEYS;
    using Head<V>::params;

    const Arguments<V>& args;

    INLINE GradientHead(const Arguments<V>& args, u32 rows) : Head<V>(args.params, rows, ROWS_ARE_KEYS), args(args) {}

    INLINE Side<V> side(bool of_keys) const {
        return of_keys ? Side<V>{this->keys(args), this->values(args)}
                       : Side<V>{this->queries(args), this->outputs(args.grad_output)};
    }
    INLINE Side<V> kept() const { return side(ROWS_ARE_KEYS); }
    INLINE Side<V> streamed() const { return side(!ROWS_ARE_KEYS); }

    // The columns that any of this block's `rows` rows meets.
    INLINE u32 first_column() const { return ROWS_ARE_KEYS && params.is_causal ? this->first_row : 0; }
    INLINE u32 end_column(u32 rows) const { return ROWS_ARE_KEYS ? params.queries : this->visible_keys(rows); }

    static INLINE u32 query_of(u32 row, u32 column) { return ROWS_ARE_KEYS ? column : row; }
    static INLINE u32 key_of(u32 row, u32 column) { return ROWS_ARE_KEYS ? row : column; }

    INLINE QueryStatistics statistics(u32 query) const {
        return reinterpret_cast<const QueryStatistics*>(args.statistics)[this->query_index(query)];
    }

    INLINE auto gradients() const {
        return this->rows(args.gradient, params.gradient, kept().scoring.count, params.key_features);
    }
    INLINE auto value_gradients() const {
        return this->rows(args.grad_value, params.grad_value, params.keys, params.value_features);
    }
};
