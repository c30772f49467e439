// FlashAttention-2's backward pass by FMAs. gradients.cuh says what the rows and the columns are.
//
//   for each head, tile of 32 rows, and 64 features of the gradients      blocks of 64 threads
//     for each head of the group, if the rows are keys
//       for each tile of 32 columns that the causal mask leaves
//         P = exp(scale·scores + mask − logsumexp)                        see fma_tiles.cuh
//         dS = P ∘ (the gradient of the weights − Δ)
//         add the streamed rows, weighted by dS and by P, to the gradients
#include "attention/fma_tiles.cuh"
#include "attention/gradients.cuh"

template <class V>
REGISTER_HEAVY_KERNEL tiled_attention_backward(Arguments<V> args) {
    constexpr int FEATURE_TILES = 2;
    __shared__ SharedTiles shared;
    GradientHead<V> head(args, TILE);
    u32 first_feature = head.feature_tile * FEATURE_TILES * TILE;

    RegisterTile gradient[FEATURE_TILES] = {}, grad_value[FEATURE_TILES] = {};
    do {
        Side<V> kept = head.kept(), streamed = head.streamed();
        NO_UNROLL
        for (u32 first = head.first_column(); first < head.end_column(TILE); first += TILE) {
            RegisterTile weights = dot_products<V>(shared, kept.scoring, head.first_row, streamed.scoring, first);
            RegisterTile grad_scores = dot_products<V>(shared, kept.weighing, head.first_row, streamed.weighing, first);
            FOR_UNROLLED(index, 16) {
                int i = index / 4, j = index % 4;
                u32 row = head.first_row + own_row(i), column = first + own_column(j);
                QueryStatistics query = head.statistics(head.query_of(row, column));
                float score =
                    head.masked(args, weights[i][j] * args.scale, head.query_of(row, column), head.key_of(row, column));
                weights[i][j] = exp(score - query.logsumexp);
                grad_scores[i][j] = weights[i][j] * (grad_scores[i][j] - query.delta);
            }
            add_weighted_rows<V>(shared, gradient, grad_scores, streamed.scoring, first, first_feature);
            if constexpr (V::ROWS_ARE_KEYS) {
                add_weighted_rows<V>(shared, grad_value, weights, streamed.weighing, first, first_feature);
            }
        }
    } while (V::ROWS_ARE_KEYS && ++head.group < args.params.group.value);

    store_rows<V>(head.gradients(), head.first_row, first_feature, gradient,
                  {{{args.scale, args.scale, args.scale, args.scale}}});
    if constexpr (V::ROWS_ARE_KEYS) {
        store_rows<V>(head.value_gradients(), head.first_row, first_feature, grad_value, {{{1, 1, 1, 1}}});
    }
}
