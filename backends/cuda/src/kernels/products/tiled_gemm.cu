// An implicit GEMM through one shared-memory buffer, with split-K. A block has a 128 × 64 tile of the output.
//
//   for each batch index, split of K, M tile and N tile      blocks
//     for each K tile of the split
//       gather the tiles of A and B into shared memory       element by element, so that any layout and window works
//       accumulators += A tile · B tile                      see block_mma.cuh
//     the epilogue, a slab of 32 rows at a time              through shared memory, so that the stores coalesce
//
// An element of A is at the sum of its row's position and its k's. Both are tabulated in shared memory, so the gather
// divides nothing.
#include "products/block_mma.cuh"
#include "products/epilogue.cuh"

// Calls `visit(row, column)` for this thread's share of a ROWS × COLUMNS tile. Adjacent threads take adjacent columns
// if `is_row_major`, and otherwise adjacent rows.
template <class V, int ROWS, int COLUMNS, int UNROLL, class Visit>
INLINE void for_each_in_tile(bool is_row_major, Visit visit) {
    int row = is_row_major ? threadIdx.x / COLUMNS : threadIdx.x % ROWS;
    int column = is_row_major ? threadIdx.x % COLUMNS : threadIdx.x / ROWS;
    NO_UNROLL
    for (int iteration = 0; iteration < ROWS * COLUMNS / V::THREADS / UNROLL; ++iteration) {
        FOR_UNROLLED(step, UNROLL) {
            visit(row, column);
            row += is_row_major ? V::THREADS / COLUMNS : 0;
            column += is_row_major ? 0 : V::THREADS / ROWS;
        }
    }
}

template <class V>
KERNEL tiled_gemm(Arguments<V> args) {
    using I = Index<V>;
    using T = Element<V>;
    using Mma = BlockMma<T, Real<V>>;
    constexpr int TILE_K = Mma::TILE_K, UNROLL = sizeof(T) == 8 ? 1 : 4;
    const auto& params = args.params;
    const auto& n_mode = params.n_mode;
    __shared__ union {
        typename Mma::Tiles tiles;
        Real<V> slab[SLAB_M][TILE_N + 1];
    } shared;
    __shared__ PositionInA<I> a_of_row[TILE_M], a_of_k[TILE_K];
    __shared__ I b_of_k[TILE_K], out_of_row[TILE_M], residual_of_row[TILE_M];

    OutputTile<V> tile(args, blockIdx.x, TILE_M, TILE_N);
    const Position<V>& origin = tile.origin;
    int rows = minimum<I>(TILE_M, params.m - tile.first_m);
    int columns = minimum<I>(TILE_N, n_mode.size.value - tile.first_n);
    if (threadIdx.x < rows) {
        Position<V> row = tile.row(params, threadIdx.x);
        a_of_row[threadIdx.x] = in_a(row);
        out_of_row[threadIdx.x] = row.out;
        residual_of_row[threadIdx.x] = row.residual;
    }

    Mma mma;
    for (I first_k = tile.first_k; first_k < tile.end_k; first_k += TILE_K) {
        int depth = minimum<I>(TILE_K, tile.end_k - first_k);
        if (threadIdx.x < depth) {
            Position<V> k = position_of(params.k_modes, first_k + threadIdx.x);
            a_of_k[threadIdx.x] = in_a(k);
            b_of_k[threadIdx.x] = origin.b + k.b;
        }
        __syncthreads();
        for_each_in_tile<V, TILE_M, TILE_K, UNROLL>(params.a_is_k_major, [&](int m, int k) {
            PositionInA<I> at = a_of_row[m] + a_of_k[k];
            shared.tiles.a(m, k) = m < rows && k < depth ? read_a(args, at) : T{};
        });
        for_each_in_tile<V, TILE_N, TILE_K, UNROLL>(params.b_is_k_major, [&](int n, int k) {
            shared.tiles.b(n, k) = n < columns && k < depth ? args.b[signed_offset(I(b_of_k[k] + n * n_mode.b))] : T{};
        });
        __syncthreads();
        mma.accumulate(shared.tiles);
    }

    bool is_split = params.splits.value > 1;
    FOR_UNROLLED(slab, SLABS) {
        __syncthreads();
        FOR_UNROLLED(index, 8) {
            shared.slab[mma.row(index)][mma.column(index)] = mma.accumulators[slab][index];
        }
        __syncthreads();
        for_each_in_tile<V, SLAB_M, TILE_N, 1>(!params.out_is_m_major || is_split, [&](int row, int n) {
            int m = slab * SLAB_M + row;
            if (m >= rows || n >= columns) {
                return;
            }
            if (is_split) {
                args.partials[tile.partial(params, m, n)] = shared.slab[row][n];
            } else {
                Position<V> row_start = origin;
                row_start.out = out_of_row[m];
                row_start.residual = residual_of_row[m];
                epilogue(args, shared.slab[row][n], advance(row_start, n_mode, n));
            }
        });
    }
}
