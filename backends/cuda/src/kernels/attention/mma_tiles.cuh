// The two products of attention on tensor cores, for a block of 4 warps. Each warp has SLABS × 16 of the block's rows,
// and all columns of a tile, so no warp needs another's scores.
//
// A tile in shared memory has a line for each row of its tensor, with the features padded to 64 or 128 by zeros.
#pragma once
#include "attention/heads.cuh"
#include "include/math.cuh"
#include "include/shared_tiles.cuh"

template <class V, int SLABS, int STREAMED_ELEMENTS = 4096>
struct MmaTiles {
    using T = Element<V>;
    static constexpr int FEATURES = V::HAS_WIDE_HEADS ? 128 : 64, CHUNKS = FEATURES / V::LANES;
    // The plan sizes the grid and the shared memory by the same figures.
    static constexpr int ROWS = 4 * SLABS * 16, COLUMNS = STREAMED_ELEMENTS / FEATURES;

    using KeptTile = SharedTile<V, ROWS, CHUNKS>;
    using StreamedTile = SharedTile<V, COLUMNS, CHUNKS>;
    using Scores = Accumulators[SLABS][COLUMNS / 16];
    using Results = Accumulators[SLABS][FEATURES / 16];

    // The first of this warp's rows in the block.
    static INLINE u32 warp_row() { return threadIdx.x / 32 * SLABS * 16; }

    // Starts to copy the rows from `first` on. What does not exist becomes 0.
    template <int LINES>
    static INLINE void fill(SharedTile<V, LINES, CHUNKS> tile, const Rows<const T>& rows, u32 first) {
        constexpr int LINE_STEP = V::THREADS / CHUNKS;
        u32 line = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        FOR_UNROLLED(index, LINES / LINE_STEP) {
            u32 row = first + line + index * LINE_STEP;
            tile.fill(index * LINE_STEP, line, chunk, rows.at(row, chunk * V::LANES), rows.has(row, chunk * V::LANES));
        }
    }

    // scores += this warp's rows of `kept` · streamedᵀ.
    static INLINE void add_dot_products(Scores& scores, KeptTile kept, StreamedTile streamed) {
        // Misaligned rows leave no registers for the operands of several steps.
#pragma unroll(V::VECTOR_ACCESS ? FEATURES : 1)
        for (int step = 0; step < FEATURES / 16; ++step) {
            Fragment rows[SLABS];
            FOR_UNROLLED(slab, SLABS) {
                rows[slab] = kept.template fragment<Factor::A, true>(warp_row(), 16 * slab, step);
            }
            FOR_UNROLLED(j, COLUMNS / 16) {
                Fragment columns = streamed.template fragment<Factor::B, true>(0, 16 * j, step);
                FOR_UNROLLED(slab, SLABS) {
                    scores[slab][j].template add_product<T>(rows[slab], columns);
                }
            }
        }
    }

    // The accumulators of an MMA lie in the lanes as its A does, so weights need no trip through shared memory. Rounded
    // to 16 bits they would be off by more than the result's own rounding. So each is split into its rounded value and
    // the rest, and both are multiplied.
    static INLINE void split(const Accumulators& weights, Fragment& rounded, Fragment& rest) {
        FOR_UNROLLED(word, 4) {
            float first = weights[2 * word], second = weights[2 * word + 1];
            u32 pair = rounded.words[word] = pack_pair<IS_BF16<T>>(first, second);
            auto half = [&](int shift) { return widen(T{static_cast<unsigned short>(pair >> shift)}); };
            rest.words[word] = pack_pair<IS_BF16<T>>(first - half(0), second - half(16));
        }
    }

    // results += weights · streamed.
    static INLINE void add_weighted_rows(Results& results, const Scores& weights, StreamedTile streamed) {
        FOR_UNROLLED(step, COLUMNS / 16) {
            Fragment parts[2][SLABS];
            FOR_UNROLLED(slab, SLABS) {
                split(weights[slab][step], parts[0][slab], parts[1][slab]);
            }
            FOR_UNROLLED(j, FEATURES / 16) {
                Fragment features = streamed.template fragment<Factor::B, false>(0, 16 * j, step);
                FOR_UNROLLED(index, 2 * SLABS) {
                    results[index % SLABS][j].template add_product<T>(parts[index / SLABS][index % SLABS], features);
                }
            }
        }
    }

    // Calls `visit(slab, j, index, row, column)` for each of this thread's scores. The row and the column count within
    // the block's tile.
    template <class Visit>
    static INLINE void for_each_score(Visit visit) {
        FOR_UNROLLED(slab, SLABS) {
            FOR_UNROLLED(j, COLUMNS / 16) {
                FOR_UNROLLED(index, 8) {
                    visit(slab, j, index, warp_row() + 16 * slab + Accumulators::row(index),
                          16 * j + Accumulators::column(index));
                }
            }
        }
    }

    // Stores `factor(slab, half)` times each result, where `half` says which of its two rows in a slab a thread means.
    // They pass through `tile`, whose lines only their own warp has read, so that whole vectors are stored.
    template <class RowFactor>
    static INLINE void store_rows(const Rows<T>& rows, u32 first, const Results& results, KeptTile tile,
                                  RowFactor factor) {
        FOR_UNROLLED(slab, SLABS) {
            FOR_UNROLLED(j, FEATURES / 16) {
                FOR_UNROLLED(pair, 4) {
                    float scale = factor(slab, pair % 2);
                    u32 offset = tile.offset(warp_row() + 16 * slab, Accumulators::row(2 * pair), 2 * j + pair / 2);
                    tile.template at<u32>(offset + threadIdx.x % 4 * 4) = pack_pair<IS_BF16<T>>(
                        results[slab][j][2 * pair] * scale, results[slab][j][2 * pair + 1] * scale);
                }
            }
        }
        __syncthreads();
        u32 chunk = threadIdx.x % CHUNKS;
#pragma unroll 4
        for (u32 line = threadIdx.x / CHUNKS; line < ROWS; line += V::THREADS / CHUNKS) {
            auto vector = tile.template at<Aligned<Vector<V>>>(tile.offset(0, line, chunk));
            if (rows.has(first + line, chunk * V::LANES)) {
                store<V>(rows.at(first + line, chunk * V::LANES), vector.value);
            }
        }
    }
};
