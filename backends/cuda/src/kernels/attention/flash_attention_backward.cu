// FlashAttention-2's backward pass on tensor cores. gradients.cuh says what the rows and the columns are. A block has
// 64 rows, and each of its 4 warps 16.
//
//   for each head and tile of rows                                  blocks
//     for each head of the group, if the rows are keys
//       for each tile of columns that the causal mask leaves        64 columns, or 32 if heads are wide
//         start to copy the next tile                               into the other of two stages
//         P = exp(scale·scores + mask − logsumexp)                  see mma_tiles.cuh
//         dS = P ∘ (the gradient of the weights − Δ)
//         add the streamed rows, weighted by dS and by P, to the gradients
#include "attention/gradients.cuh"
#include "attention/mma_tiles.cuh"

template <class V>
REGISTER_HEAVY_KERNEL flash_attention_backward(Arguments<V> args) {
    // Misaligned rows pass through registers, for which half as many columns make room. The sums keep their order.
    using Tiles = MmaTiles<V, 1, V::VECTOR_ACCESS ? 4096 : 2048>;
    constexpr u32 COLUMNS = Tiles::COLUMNS, TILE_BYTES = Tiles::StreamedTile::BYTES, STAGE_BYTES = 2 * TILE_BYTES;
    GradientHead<V> head(args, Tiles::ROWS);
    typename Tiles::KeptTile scoring = {2 * STAGE_BYTES}, weighing = {2 * STAGE_BYTES + Tiles::KeptTile::BYTES};
    // A stage is known by its offset in shared memory.
    auto load = [&](u32 stage, u32 first_column) {
        Tiles::fill(typename Tiles::StreamedTile{stage}, head.streamed().scoring, first_column);
        Tiles::fill(typename Tiles::StreamedTile{stage + TILE_BYTES}, head.streamed().weighing, first_column);
        cp_async_commit();
    };
    Tiles::fill(scoring, head.kept().scoring, head.first_row);
    Tiles::fill(weighing, head.kept().weighing, head.first_row);

    typename Tiles::Results gradient = {}, grad_value = {};
    u32 end = head.end_column(Tiles::ROWS), warp_row = head.first_row + Tiles::warp_row();
    do {
        load(0, head.first_column());
        NO_UNROLL
        for (u32 first = head.first_column(), stage = 0; first < end; first += COLUMNS, stage ^= STAGE_BYTES) {
            cp_async_wait<0>();
            __syncthreads();
            if (first + COLUMNS < end) {
                load(stage ^ STAGE_BYTES, first + COLUMNS);
            }
            typename Tiles::Scores weights = {}, grad_scores = {};
            Tiles::add_dot_products(weights, scoring, {stage});
            Tiles::for_each_score([&](int, int j, int index, u32, u32) { weights[0][j][index] *= args.scale; });
            bool all_see = head.all_see(head.query_of(warp_row, first), head.query_of(16, COLUMNS),
                                        head.key_of(warp_row, first), head.key_of(16, COLUMNS));
            if (args.mask || !all_see) {
                Tiles::for_each_score([&](int, int j, int index, u32 row, u32 column) {
                    u32 query = head.query_of(head.first_row + row, first + column);
                    u32 key = head.key_of(head.first_row + row, first + column);
                    weights[0][j][index] = head.masked(args, weights[0][j][index], query, key);
                });
            }
            Tiles::add_dot_products(grad_scores, weighing, {stage + TILE_BYTES});
            Tiles::for_each_score([&](int, int j, int index, u32 row, u32 column) {
                QueryStatistics query = head.statistics(head.query_of(head.first_row + row, first + column));
                weights[0][j][index] = fast_exp(weights[0][j][index] - query.logsumexp);
                grad_scores[0][j][index] = weights[0][j][index] * (grad_scores[0][j][index] - query.delta);
            });
            if constexpr (V::ROWS_ARE_KEYS) {
                Tiles::add_weighted_rows(grad_value, weights, {stage + TILE_BYTES});
            }
            Tiles::add_weighted_rows(gradient, grad_scores, {stage});
        }
        // Keys that no query sees have skipped the loop, so their copies are still on their way.
        cp_async_wait<0>();
        __syncthreads();
    } while (V::ROWS_ARE_KEYS && ++head.group < args.params.group.value);

    Tiles::store_rows(head.gradients(), head.first_row, gradient, scoring, [&](int, int) { return args.scale; });
    if constexpr (V::ROWS_ARE_KEYS) {
        Tiles::store_rows(head.value_gradients(), head.first_row, grad_value, weighing, [](int, int) { return 1.0f; });
    }
}
