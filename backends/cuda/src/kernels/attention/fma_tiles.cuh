// Products of 32 × 32 tiles through shared memory, for attention without tensor cores. A block is 8 × 8 threads, and
// each has a register tile of 4 × 4.
//
// The rows of a thread are 8 apart, and so are its columns of scores. Its features of a result are adjacent.
#pragma once
#include "attention/heads.cuh"

constexpr int TILE = 32;

using RegisterTile = Array<Quad, 4>;

// 32 rows of 8 quads. The padding puts the rows that adjacent threads read in different banks.
using QuadTile = Quad[TILE][9];

struct SharedTiles {
    QuadTile kept, streamed, weights;
};

INLINE u32 own_row(int index) {
    return threadIdx.x / 8 + 8 * index;
}

INLINE u32 own_column(int index) {
    return threadIdx.x % 8 + 8 * index;
}

// Copies 32 features of 32 rows. What does not exist becomes 0.
template <class V>
INLINE void fill(QuadTile& tile, const Rows<const Element<V>>& rows, u32 first_row, u32 first_feature) {
    u32 feature = first_feature + own_column(0) * 4;
    FOR_UNROLLED(index, 4) {
        u32 row = first_row + own_row(index);
        tile[own_row(index)][own_column(0)] = Quad{widen(load_or<V>(rows.at(row, feature), rows.has(row, feature)))};
    }
}

// The dot products of 32 rows of `kept` with 32 of `streamed`, 32 features at a time.
template <class V>
INLINE RegisterTile dot_products(SharedTiles& shared, const Rows<const Element<V>>& kept, u32 first_row,
                                 const Rows<const Element<V>>& streamed, u32 first_column) {
    RegisterTile dots = {};
    NO_UNROLL
    for (u32 feature = 0; feature < kept.features; feature += TILE) {
        __syncthreads();
        fill<V>(shared.kept, kept, first_row, feature);
        fill<V>(shared.streamed, streamed, first_column, feature);
        __syncthreads();
#pragma unroll 2
        for (int quad = 0; quad < TILE / 4; ++quad) {
            RegisterTile rows, columns;
            FOR_UNROLLED(index, 4) {
                rows[index] = shared.kept[own_row(index)][quad];
                columns[index] = shared.streamed[own_column(index)][quad];
            }
            FOR_UNROLLED(index, 64) {
                int i = index / 4 % 4, j = index % 4, k = index / 16;
                dots[i][j] += rows[i][k] * columns[j][k];
            }
        }
    }
    return dots;
}

// results += weights · 32 rows of `streamed`, for TILES × 32 features from `first_feature` on.
template <class V, int TILES>
INLINE void add_weighted_rows(SharedTiles& shared, RegisterTile (&results)[TILES], const RegisterTile& weights,
                              const Rows<const Element<V>>& streamed, u32 first_column, u32 first_feature) {
    FOR_UNROLLED(tile, TILES) {
        if (first_feature + tile * TILE >= streamed.features) {
            break;
        }
        __syncthreads();
        FOR_UNROLLED(index, tile == 0 ? 4 : 0) {
            shared.weights[own_row(index)][own_column(0)] = weights[index];
        }
        fill<V>(shared.streamed, streamed, first_column, first_feature + tile * TILE);
        __syncthreads();
#pragma unroll 2
        for (int thread = 0; thread < 8; ++thread) {
            RegisterTile theirs, rows;
            FOR_UNROLLED(index, 4) {
                theirs[index] = shared.weights[own_row(index)][thread];
                rows[index] = shared.streamed[thread + 8 * index][own_column(0)];
            }
            FOR_UNROLLED(index, 64) {
                int i = index / 4 % 4, feature = index % 4, j = index / 16;
                results[tile][i][feature] += theirs[i][j] * rows[j][feature];
            }
        }
    }
}

// Stores the results of `add_weighted_rows` as far as they exist, each row times its factor.
template <class V, int TILES>
INLINE void store_rows(const Rows<Element<V>>& rows, u32 first_row, u32 first_feature, RegisterTile (&results)[TILES],
                       Quad factors) {
    FOR_UNROLLED(tile, TILES) {
        FOR_UNROLLED(index, 4) {
            FOR_UNROLLED(lane, 4) {
                results[tile][index][lane] *= factors[index];
            }
            u32 row = first_row + own_row(index), feature = first_feature + tile * TILE + own_column(0) * 4;
            if (rows.has(row, feature)) {
                store<V, Element<V>, float>(rows.at(row, feature), results[tile][index]);
            }
        }
    }
}
