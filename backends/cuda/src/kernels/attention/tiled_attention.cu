// FlashAttention-2's forward pass by FMAs, for f32 and for whatever the tensor cores don't take.
//
//   for each head, tile of 32 queries, and 128 features of the output      blocks of 64 threads
//     for each tile of 32 keys that the causal mask leaves
//       S = scale·Q·Kᵀ + mask                                              see fma_tiles.cuh
//       raise each row's maximum, and rescale its sum and its output
//       O += exp(S − maximum)·V
//     O /= sum
#include "attention/fma_tiles.cuh"

// Combines each of a thread's rows over the 8 threads that share it, which are adjacent lanes.
template <class Combine>
INLINE Quad across_row(Quad values, Combine combine) {
    FOR_UNROLLED(index, 4) {
        FOR_UNROLLED(bit, 3) {
            values[index] = combine(values[index], shuffle_xor(values[index], 1 << bit));
        }
    }
    return values;
}

template <class V>
REGISTER_HEAVY_KERNEL tiled_attention(Arguments<V> args) {
    constexpr int FEATURE_TILES = 4;
    __shared__ SharedTiles shared;
    Head<V> head(args.params, TILE, false);
    u32 first_feature = head.feature_tile * FEATURE_TILES * TILE;

    RegisterTile out[FEATURE_TILES] = {};
    Quad max = {{{-infinity(), -infinity(), -infinity(), -infinity()}}}, sum = {};
    NO_UNROLL
    for (u32 first_key = 0; first_key < head.visible_keys(TILE); first_key += TILE) {
        RegisterTile scores = dot_products<V>(shared, head.queries(args), head.first_row, head.keys(args), first_key);
        Quad new_max = max;
        FOR_UNROLLED(index, 16) {
            int i = index / 4, j = index % 4;
            scores[i][j] =
                head.masked(args, scores[i][j] * args.scale, head.first_row + own_row(i), first_key + own_column(j));
            new_max[i] = fmax(new_max[i], scores[i][j]);
        }
        new_max = across_row(new_max, [](float a, float b) { return fmax(a, b); });
        FOR_UNROLLED(i, 4) {
            float shift = softmax_shift(new_max[i]), rescale = exp(max[i] - shift);
            sum[i] *= rescale;
            FOR_UNROLLED(j, 4) {
                scores[i][j] = exp(scores[i][j] - shift);
                sum[i] += scores[i][j];
                FOR_UNROLLED(tile, FEATURE_TILES) {
                    out[tile][i][j] *= rescale;
                }
            }
        }
        max = new_max;
        add_weighted_rows<V>(shared, out, scores, head.values(args), first_key, first_feature);
    }

    sum = across_row(sum, [](float a, float b) { return a + b; });
    Quad normalizers;
    FOR_UNROLLED(i, 4) {
        normalizers[i] = softmax_normalizer(sum[i]);
        if (u32 query = head.first_row + own_row(i);
            query < args.params.queries && first_feature + own_column(0) == 0) {
            write_if_present(args.logsumexp, head.query_index(query), max[i] + log(sum[i]));
        }
    }
    store_rows<V>(head.outputs(args.out), head.first_row, first_feature, out, normalizers);
}
