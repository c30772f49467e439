// The fused epilogue of the GEMM kernels: out = activation(alpha·sum + bias + beta·residual).
#pragma once
#include "include/activation.cuh"
#include "products/addressing.cuh"

// For the first `count` of N results that are adjacent along N, and start at `at`. `bias` is theirs.
template <class V, int N>
INLINE void epilogue(const Arguments<V>& args, Array<Real<V>, N> sums, const Position<V>& at,
                     const Array<Real<V>, N>& bias, int count) {
    const GemmMode<V>& along = args.params.n_mode;
    FOR_UNROLLED(lane, N) {
        sums[lane] = args.alpha * sums[lane] + bias[lane];
    }
    if (args.residual) {
        auto residual = widen(load_lanes<N>(args.residual + signed_offset(at.residual), along.residual, count));
        FOR_UNROLLED(lane, N) {
            sums[lane] += args.beta * residual[lane];
        }
    }
    store_lanes(args.out + signed_offset(at.out), activate(args.activation, sums), along.out, count);
}

// The bias of such results. It is the same in all rows. Where there is none it is −0, which changes no sum.
template <int N, class V>
INLINE Array<Real<V>, N> bias_at(const Arguments<V>& args, const Position<V>& at, int count) {
    Array<Real<V>, N> bias;
    FOR_UNROLLED(lane, N) {
        bias[lane] = -Real<V>(0);
    }
    return args.bias ? widen(load_lanes<N>(args.bias + signed_offset(at.bias), args.params.n_mode.bias, count)) : bias;
}

// For one result.
template <class V>
INLINE void epilogue(const Arguments<V>& args, Real<V> sum, const Position<V>& at) {
    epilogue<V, 1>(args, {sum}, at, bias_at<1>(args, at, 1), 1);
}

// Finishes the N sums from `column` on in a `row` of `tile`, as far as they exist: by the epilogue, or with split-K by
// leaving them for `merge_split_k`.
template <class V, int N>
INLINE void store_sums(const Arguments<V>& args, const OutputTile<V>& tile, u32 row, u32 column,
                       const Array<Real<V>, N>& sums) {
    using I = Index<V>;
    const auto& params = args.params;
    if (tile.first_m + row >= params.m || tile.first_n + column >= params.n_mode.size.value) {
        return;
    }
    int count = minimum<I>(N, params.n_mode.size.value - tile.first_n - column);
    if (params.splits.value > 1) {
        store_lanes(args.partials + tile.partial(params, row, column), sums, I(1), count);
        return;
    }
    Position<V> at = advance(tile.row(params, row), params.n_mode, column);
    epilogue(args, sums, at, bias_at<N>(args, at, count), count);
}

// The same for all rows of a tile that is one whole vector wide, where M has one mode.
template <class V, int ROWS, int N>
INLINE void store_strip(const Arguments<V>& args, const OutputTile<V>& tile, const Array<Real<V>, N> (&sums)[ROWS]) {
    const auto& params = args.params;
    auto for_each_row = [&](auto visit) {
        FOR_UNROLLED(row, ROWS) {
            if (row > 0 && tile.first_m + row >= params.m) {
                break;
            }
            visit(row);
        }
    };
    if (params.splits.value > 1) {
        for_each_row(
            [&](int row) { store_lanes(args.partials + tile.partial(params, row, 0), sums[row], Index<V>(1)); });
        return;
    }
    auto bias = bias_at<N>(args, tile.origin, N);
    for_each_row([&](int row) {
        epilogue(args, sums[row], advance(tile.origin, params.m_modes[0], tile.first_m + row), bias, N);
    });
}
