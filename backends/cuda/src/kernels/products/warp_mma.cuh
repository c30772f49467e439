// One warp's part of `pipelined_gemm`: ROWS × COLUMNS accumulators in registers, on tensor cores or by FMAs.
//
// A and B are `TileLoader`s, which know the layout of their tiles. `accumulate` adds the product of one K tile. It
// calls `prefetch` once it has asked for its first operands, so that the next copies are issued while those arrive.
#pragma once
#include "include/shared_tiles.cuh"

// The warps are 2 × 2.
template <int ROWS, int COLUMNS>
struct WarpTile {
    static INLINE u32 first_row() { return threadIdx.x / 64 * ROWS; }
    static INLINE u32 first_column() { return threadIdx.x / 32 % 2 * COLUMNS; }
};

template <class V, class A, class B, int ROWS, int COLUMNS, int TILE_K>
struct TensorCoreWarp {
    using Warp = WarpTile<ROWS, COLUMNS>;

    Accumulators sums[ROWS / 16][COLUMNS / 16] = {};

    template <class Prefetch>
    INLINE void accumulate(typename A::Tile a_tile, typename B::Tile b_tile, Prefetch prefetch) {
        // Misaligned chunks pass through registers, which the fragments would crowd.
        if constexpr (!V::VECTOR_ACCESS) {
            prefetch();
        }
        FOR_UNROLLED(step, TILE_K / (2 * V::LANES)) {
            Fragment a[ROWS / 16], b[COLUMNS / 16];
            FOR_UNROLLED(i, ROWS / 16) {
                a[i] = a_tile.template fragment<Factor::A, A::K_MAJOR>(Warp::first_row(), 16 * i, step);
            }
            FOR_UNROLLED(j, COLUMNS / 16) {
                b[j] = b_tile.template fragment<Factor::B, B::K_MAJOR>(Warp::first_column(), 16 * j, step);
            }
            if (V::VECTOR_ACCESS && step == 0) {
                prefetch();
            }
            FOR_UNROLLED(i, ROWS / 16) {
                FOR_UNROLLED(j, COLUMNS / 16) {
                    sums[i][j].template add_product<Element<V>>(a[i], b[j]);
                }
            }
        }
    }

    // Calls `visit(row, column, sum)` for each of this thread's accumulators.
    template <class Visit>
    INLINE void for_each(Visit visit) const {
        FOR_UNROLLED(i, ROWS / 16) {
            FOR_UNROLLED(j, COLUMNS / 16) {
                FOR_UNROLLED(index, 8) {
                    visit(Warp::first_row() + 16 * i + Accumulators::row(index),
                          Warp::first_column() + 16 * j + Accumulators::column(index), sums[i][j][index]);
                }
            }
        }
    }
};

// The rows of one factor that a lane multiplies by FMAs. SHARERS lanes divide a warp's rows among them, so that each
// reads whole chunks, and adjacent lanes read adjacent ones.
template <class Loader, int SHARERS>
struct LaneRows {
    u32 first, lane;

    INLINE u32 row(int index) const {
        return first + (Loader::K_MAJOR ? index * SHARERS + lane : (index / 4 * SHARERS + lane) * 4 + index % 4);
    }

    // Four values of k from `4·step` on, in each of the four rows from `4·quad` on.
    INLINE void read(typename Loader::Tile tile, u32 step, int quad, float (&values)[4][4]) const {
        FOR_UNROLLED(line, 4) {
            int index = 4 * quad + line;
            u32 offset = Loader::K_MAJOR
                             ? tile.offset(first + index * SHARERS / 8 * 8, index * SHARERS % 8 + lane, step)
                             : tile.offset(step / 2 * 8, step % 2 * 4 + line, row(index) / 4);
            Quad chunk = tile.template at<Quad>(offset);
            FOR_UNROLLED(within, 4) {
                (Loader::K_MAJOR ? values[line][within] : values[within][line]) = chunk[within];
            }
        }
    }
};

// For f32 without TF32. The lanes are 8 × 4, and each has an outer product of its rows and columns.
template <class V, class A, class B, int ROWS, int COLUMNS, int TILE_K>
struct FmaWarp {
    using Warp = WarpTile<ROWS, COLUMNS>;
    static constexpr int OWN_ROWS = ROWS / 8, OWN_COLUMNS = COLUMNS / 4;

    LaneRows<A, 8> rows = {Warp::first_row(), threadIdx.x % 8};
    LaneRows<B, 4> columns = {Warp::first_column(), threadIdx.x / 8 % 4};
    float sums[OWN_ROWS][OWN_COLUMNS] = {};

    template <class Prefetch>
    INLINE void accumulate(typename A::Tile a_tile, typename B::Tile b_tile, Prefetch prefetch) {
        prefetch();
        NO_UNROLL
        for (u32 pair = 0; pair < TILE_K / 8; ++pair) {
            FOR_UNROLLED(half, 2) {
                float a[OWN_ROWS / 4][4][4], b[4][4];
                FOR_UNROLLED(quad, OWN_ROWS / 4) {
                    rows.read(a_tile, 2 * pair + half, quad, a[quad]);
                }
                FOR_UNROLLED(quad, OWN_COLUMNS / 4) {
                    columns.read(b_tile, 2 * pair + half, quad, b);
                    FOR_UNROLLED(k, 4) {
                        FOR_UNROLLED(i, OWN_ROWS) {
                            FOR_UNROLLED(j, 4) {
                                sums[i][4 * quad + j] += a[i / 4][i % 4][k] * b[j][k];
                            }
                        }
                    }
                }
            }
        }
    }

    template <class Visit>
    INLINE void for_each(Visit visit) const {
        FOR_UNROLLED(i, OWN_ROWS) {
            FOR_UNROLLED(j, OWN_COLUMNS) {
                visit(rows.row(i), columns.row(j), sums[i][j]);
            }
        }
    }
};
