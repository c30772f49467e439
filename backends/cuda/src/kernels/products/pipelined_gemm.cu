// An implicit GEMM with a multistage `cp.async` pipeline, as in CUTLASS for Ampere, with split-K. A block is 2 × 2
// warps, and has a tile of 128 × 128, 128 × 64 or 64 × 64 results.
//
//   for each batch index, split of K, M tile and N tile      blocks
//     start to copy the first STAGES − 1 tiles along K       see tile_loader.cuh
//     for each K tile of the split
//       wait for its copy, and for all warps
//       start the next copy, into the stage just left
//       accumulators += A tile · B tile                      see warp_mma.cuh
//     the epilogue                                           through shared memory, so that the stores coalesce
#include "products/epilogue.cuh"
#include "products/tile_loader.cuh"
#include "products/warp_mma.cuh"

// The plan has the same figures, from which it sizes the grid and the shared memory.
template <class V>
struct BlockShape {
    static constexpr int M = V::TILE == TILE_64X64 ? 64 : 128, N = V::TILE == TILE_128X128 ? 128 : 64;
    static constexpr int K = (V::TILE == TILE_128X128 ? 64 : 128) / sizeof(Element<V>);
    static constexpr int STAGES = V::TILE == TILE_128X64 ? 3 : 4;
    // The floats in a row of results in shared memory.
    static constexpr int PITCH = N + 4;
};

// Renumbers the tiles of each matrix, so that blocks go down bands of 8 tiles. The blocks that run at the same time
// then cover a square of the output and not a long row, and find more of A and B in L2.
template <class V>
INLINE u32 rasterized(const GemmParams<V>& params, u32 block) {
    constexpr u32 BAND = 8;
    u32 m_tiles = params.m_tiles.value, n_tiles = params.n_tiles.value;
    u32 in_matrix = block % (m_tiles * n_tiles);
    u32 first_row = in_matrix / params.n_tiles / BAND * BAND;
    u32 in_band = in_matrix - first_row * n_tiles, rows = minimum(BAND, m_tiles - first_row);
    return block - in_band + in_band % rows * n_tiles + in_band / rows;
}

template <class V, class Warp>
INLINE void store_tile(const Arguments<V>& args, const OutputTile<V>& tile, const Warp& warp) {
    using Shape = BlockShape<V>;
    constexpr int VECTORS = Shape::N / V::LANES;
    auto* sums = reinterpret_cast<float*>(dynamic_shared_memory());
    warp.for_each([&](u32 row, u32 column, float sum) { sums[row * Shape::PITCH + column] = sum; });
    __syncthreads();
    NO_UNROLL
    for (u32 item = threadIdx.x; item < Shape::M * VECTORS; item += V::THREADS) {
        u32 row = args.params.out_is_m_major ? item % Shape::M : item / VECTORS;
        u32 column = (args.params.out_is_m_major ? item / Shape::M : item % VECTORS) * V::LANES;
        auto vector = *reinterpret_cast<Aligned<Vector<V, float>>*>(sums + row * Shape::PITCH + column);
        store_sums(args, tile, row, column, vector.value);
    }
}

template <class V>
REGISTER_HEAVY_KERNEL pipelined_gemm(Arguments<V> args) {
    using Shape = BlockShape<V>;
    using A = TileLoader<V, Factor::A, Shape::M, Shape::K>;
    using B = TileLoader<V, Factor::B, Shape::N, Shape::K>;
    constexpr u32 STAGE_BYTES = A::Tile::BYTES + B::Tile::BYTES;
    OutputTile<V> tile(args, rasterized(args.params, blockIdx.x), Shape::M, Shape::N);
    A a(args.params, tile);
    B b(args.params, tile);

    // A stage is known by its offset in shared memory.
    auto load = [&](u32 stage, u32 first_k) {
        a.load(args, {stage}, first_k, tile.end_k);
        b.load(args, {stage + A::Tile::BYTES}, first_k, tile.end_k);
        cp_async_commit();
    };
    NO_UNROLL
    for (u32 ahead = 0; ahead < Shape::STAGES - 1; ++ahead) {
        load(ahead * STAGE_BYTES, tile.first_k + ahead * Shape::K);
    }

    auto warp = [] {
        if constexpr (V::USES_TENSOR_CORES) {
            return TensorCoreWarp<V, A, B, Shape::M / 2, Shape::N / 2, Shape::K>();
        } else {
            return FmaWarp<V, A, B, Shape::M / 2, Shape::N / 2, Shape::K>();
        }
    }();
    u32 stage = 0, free_stage = (Shape::STAGES - 1) * STAGE_BYTES;
    NO_UNROLL
    for (u32 k = tile.first_k; k < tile.end_k; k += Shape::K) {
        cp_async_wait<Shape::STAGES - 2>();
        __syncthreads();
        warp.accumulate({stage}, {stage + A::Tile::BYTES},
                        [&] { load(free_stage, k + (Shape::STAGES - 1) * Shape::K); });
        free_stage = stage;
        stage = stage == (Shape::STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
    }
    // The copies beyond the end write zeros, which must not land among the results.
    cp_async_wait<0>();
    __syncthreads();
    store_tile(args, tile, warp);
}
