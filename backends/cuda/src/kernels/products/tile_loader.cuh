// Copies the K tiles of one factor of `pipelined_gemm` from global to shared memory, in chunks of 16 bytes.
//
// A tile keeps the orientation that it has in global memory. A chunk's address is the sum of its row's position and its
// k's. A thread has the same few rows in every K tile, so it keeps their positions in registers, and finds only those
// of its values of k anew. It has just one or two of those if that takes divisions.
#pragma once
#include "include/shared_tiles.cuh"
#include "products/addressing.cuh"

// The rows of A are along M, and those of B along N.
template <class V, Factor FACTOR_, int ROWS, int TILE_K>
struct TileLoader {
    static constexpr Factor FACTOR = FACTOR_;
    static constexpr bool IS_A = FACTOR == Factor::A, K_MAJOR = IS_A ? V::A_IS_K_MAJOR : V::B_IS_K_MAJOR;
    static constexpr int LINES = K_MAJOR ? ROWS : TILE_K, CHUNKS = (K_MAJOR ? TILE_K : ROWS) / V::LANES;
    using Tile = SharedTile<V, LINES, CHUNKS>;

    // The threads lie along a line first. They cover at least 64 contiguous bytes of it.
    static constexpr int THREADS_PER_LINE = K_MAJOR ? CHUNKS : V::GATHERS && TILE_K >= 32 ? 4 : 8;
    static constexpr int LINE_STEP = V::THREADS / THREADS_PER_LINE;
    static constexpr int OWN_LINES = LINES / LINE_STEP, OWN_CHUNKS = CHUNKS / THREADS_PER_LINE;
    static constexpr int OWN_ROWS = K_MAJOR ? OWN_LINES : OWN_CHUNKS;

    u32 row_offsets[OWN_ROWS], row_pixels[OWN_ROWS];

    static INLINE u32 line() { return threadIdx.x / THREADS_PER_LINE; }
    static INLINE u32 chunk(int number) { return threadIdx.x % THREADS_PER_LINE + number * THREADS_PER_LINE; }

    INLINE TileLoader(const GemmParams<V>& params, const OutputTile<V>& tile) {
        // Rows beyond the matrix repeat its last ones, and their results are never stored.
        u32 remaining = IS_A ? params.m - tile.first_m : params.n_mode.size.value - tile.first_n;
        FOR_UNROLLED(index, OWN_ROWS) {
            u32 row = K_MAJOR ? minimum(line() + index * LINE_STEP, remaining - 1)
                              : minimum(chunk(index) * V::LANES, remaining - V::LANES);
            Position<V> position = IS_A ? tile.row(params, row) : advance(tile.origin, params.n_mode, row);
            row_offsets[index] = IS_A ? position.a : position.b;
            row_pixels[index] = position.pixel;
        }
    }

    // Starts the copy of the K tile from `first_k` on. What lies in the padding or beyond `end_k` becomes 0.
    INLINE void load(const Arguments<V>& args, Tile destination, u32 first_k, u32 end_k) const {
        const auto& params = args.params;
        FOR_UNROLLED(k_index, K_MAJOR ? 1 : OWN_LINES) {
            u32 k = first_k + (K_MAJOR ? chunk(0) * V::LANES : line() + k_index * LINE_STEP);
            Position<V> at = V::GATHERS ? branchless_position_of(params.k_modes, k) : advance({}, params.k_modes[0], k);
            FOR_UNROLLED(index, OWN_ROWS) {
                bool exists = k < end_k;
                if constexpr (IS_A && V::GATHERS) {
                    exists &= is_inside(params.bounds, row_pixels[index] + at.pixel);
                }
                const auto* source =
                    (IS_A ? args.a : args.b) + signed_offset(row_offsets[index] + (IS_A ? at.a : at.b));
                destination.fill((K_MAJOR ? index : k_index) * LINE_STEP, line(), chunk(K_MAJOR ? 0 : index), source,
                                 exists);
            }
        }
    }
};
