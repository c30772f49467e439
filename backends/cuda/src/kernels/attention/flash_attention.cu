// FlashAttention-2's forward pass on tensor cores. A block has 128 queries of one head, and each of its 4 warps 32.
// If heads are wide it has half as many, or their accumulators would spill.
//
//   for each head and tile of queries                          blocks
//     for each tile of keys that the causal mask leaves        64 keys, or 32 if heads are wide
//       start to copy the next tile's keys and values          into the other of two stages
//       S = scale·Q·Kᵀ + mask                                  see mma_tiles.cuh
//       raise each row's maximum, and rescale its sum and its output, all in registers
//       O += exp(S − maximum)·V
//     O /= sum
#include "attention/mma_tiles.cuh"

// The online softmax of a thread's rows. It has two in each slab, and shares each with 3 adjacent lanes.
template <class Tiles, int SLABS>
struct RowSoftmax {
    float max[SLABS][2];
    // This thread's share, until `finish`.
    float sum[SLABS][2] = {};

    INLINE RowSoftmax() {
        FOR_UNROLLED(row, 2 * SLABS) {
            max[row / 2][row % 2] = -infinity();
        }
    }

    // Turns `scores` into weights, and rescales `out` to the new maxima.
    INLINE void update(typename Tiles::Scores& scores, typename Tiles::Results& out) {
        FOR_UNROLLED(row, 2 * SLABS) {
            int slab = row / 2, half = row % 2;
            // Calls `visit` for each accumulator of this row.
            auto for_each = [&](auto& accumulators, auto visit) {
                FOR_UNROLLED(index, int(sizeof(accumulators[0]) / sizeof(Accumulators)) * 4) {
                    visit(accumulators[slab][index / 4][index % 2 + index / 2 % 2 * 4 + 2 * half]);
                }
            };
            float new_max = max[slab][half];
            for_each(scores, [&](float score) { new_max = fmax(new_max, score); });
            new_max = fmax(new_max, shuffle_xor(new_max, 1));
            new_max = fmax(new_max, shuffle_xor(new_max, 2));

            float shift = softmax_shift(new_max), rescale = fast_exp(max[slab][half] - shift);
            max[slab][half] = new_max;
            sum[slab][half] *= rescale;
            for_each(out, [&](float& result) { result *= rescale; });
            for_each(scores, [&](float& score) {
                score = fast_exp(score - shift);
                sum[slab][half] += score;
            });
        }
    }

    INLINE void finish() {
        FOR_UNROLLED(row, 2 * SLABS) {
            float& total = sum[row / 2][row % 2];
            total += shuffle_xor(total, 1);
            total += shuffle_xor(total, 2);
        }
    }
};

template <class V>
REGISTER_HEAVY_KERNEL flash_attention(Arguments<V> args) {
    constexpr int SLABS = V::HAS_WIDE_HEADS ? 1 : 2;
    using Tiles = MmaTiles<V, SLABS>;
    constexpr u32 KEYS = Tiles::COLUMNS, TILE_BYTES = Tiles::StreamedTile::BYTES, STAGE_BYTES = 2 * TILE_BYTES;
    Head<V> head(args.params, Tiles::ROWS, false);
    typename Tiles::KeptTile queries = {2 * STAGE_BYTES};
    // A stage is known by its offset in shared memory. It has the keys, and then the values.
    auto load = [&](u32 stage, u32 first_key) {
        Tiles::fill(typename Tiles::StreamedTile{stage}, head.keys(args), first_key);
        Tiles::fill(typename Tiles::StreamedTile{stage + TILE_BYTES}, head.values(args), first_key);
        cp_async_commit();
    };
    Tiles::fill(queries, head.queries(args), head.first_row);
    load(0, 0);

    typename Tiles::Results out = {};
    RowSoftmax<Tiles, SLABS> softmax;
    u32 end = head.visible_keys(Tiles::ROWS), first_query = head.first_row + Tiles::warp_row();
    NO_UNROLL
    for (u32 first_key = 0, stage = 0; first_key < end; first_key += KEYS, stage ^= STAGE_BYTES) {
        cp_async_wait<0>();
        __syncthreads();
        if (first_key + KEYS < end) {
            load(stage ^ STAGE_BYTES, first_key + KEYS);
        }
        if (first_query >= args.params.queries || (args.params.is_causal && first_key >= first_query + 16 * SLABS)) {
            continue;
        }
        typename Tiles::Scores scores = {};
        Tiles::add_dot_products(scores, queries, {stage});
        Tiles::for_each_score([&](int slab, int j, int index, u32, u32) { scores[slab][j][index] *= args.scale; });
        if (args.mask || !head.all_see(first_query, 16 * SLABS, first_key, KEYS)) {
            Tiles::for_each_score([&](int slab, int j, int index, u32 row, u32 column) {
                float& score = scores[slab][j][index];
                score = head.masked(args, score, head.first_row + row, first_key + column);
            });
        }
        softmax.update(scores, out);
        Tiles::add_weighted_rows(out, scores, {stage + TILE_BYTES});
    }

    softmax.finish();
    float normalizers[SLABS][2];
    FOR_UNROLLED(row, 2 * SLABS) {
        int slab = row / 2, half = row % 2;
        normalizers[slab][half] = softmax_normalizer(softmax.sum[slab][half]);
        u32 query = first_query + 16 * slab + Accumulators::row(2 * half);
        if (args.logsumexp && query < args.params.queries && threadIdx.x % 4 == 0) {
            args.logsumexp[head.query_index(query)] = softmax.max[slab][half] + log(softmax.sum[slab][half]);
        }
    }
    Tiles::store_rows(head.outputs(args.out), head.first_row, out, queries,
                      [&](int slab, int half) { return normalizers[slab][half]; });
}
