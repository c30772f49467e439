// The addressing of an implicit GEMM: from an index along the batch, M, N or K to the offsets in all tensors.
#pragma once
#include "include/divisor.cuh"

// `from`, moved `count` steps along `mode`.
template <class V>
INLINE Position<V> advance(const Position<V>& from, const GemmMode<V>& mode, Index<V> count) {
    auto along = [&](Index<V> axis) { return mode.axis == axis ? count * mode.step : 0; };
    Position<V> to = from;
    to.a += count * mode.a;
    to.b += count * mode.b;
    to.out += count * mode.out;
    to.bias += count * mode.bias;
    to.residual += count * mode.residual;
    to.z += along(0);
    to.y += along(1);
    to.x += along(2);
    to.pixel += count * mode.pixel;
    return to;
}

// `base`, moved to the linear `index` of a list of modes whose first is the fastest.
template <class V, int N>
INLINE Position<V> position_of(const GemmMode<V> (&modes)[N], Index<V> index, Position<V> base = {}) {
    FOR_UNROLLED(mode, N) {
        if (index == 0) {
            break;
        }
        base = advance(base, modes[mode], modes[mode].size.divmod(index));
    }
    return base;
}

// The same from the origin and without a branch, so that the compiler can schedule it among multiplications.
template <class V, int N>
INLINE Position<V> branchless_position_of(const GemmMode<V> (&modes)[N], Index<V> index) {
    Position<V> position = {};
    FOR_UNROLLED(mode, N) {
        position = advance(position, modes[mode], mode == N - 1 ? index : modes[mode].size.divmod(index));
    }
    return position;
}

// Whether the packed coordinates `pixel` lie inside the input. `Bounds` in Rust describes them.
template <class V>
INLINE bool is_inside(const Bounds<V>& bounds, Index<V> pixel) {
    return ((~pixel | (pixel - bounds.packed)) & bounds.guards) == 0;
}

// K, or 0 if alpha is. As in BLAS, a NaN in A or B then does not reach the output.
template <class V>
INLINE Index<V> summed_length(const Arguments<V>& args) {
    return args.alpha == 0 ? 0 : args.params.k;
}

// One tile of the output, and its split of K.
template <class V>
struct OutputTile {
    using I = Index<V>;

    I batch, split, first_m, first_n, first_k, end_k;
    // The position of its first column, in row 0 of the whole matrix.
    Position<V> origin;

    // `index` counts the tiles along N fastest, then along M, then the splits, and then the batch.
    INLINE OutputTile(const Arguments<V>& args, I index, int rows, int columns) {
        const auto& params = args.params;
        first_n = params.n_tiles.divmod(index) * columns;
        first_m = params.m_tiles.divmod(index) * rows;
        split = params.splits.divmod(index);
        batch = index;
        first_k = split * params.split_length;
        end_k = minimum(summed_length(args), first_k + params.split_length);
        origin = advance(position_of(params.outer_modes, batch, params.origin), params.n_mode, first_n);
    }

    // The position of the first column in one of its rows. Rows beyond M repeat the last one, so all can be loaded.
    INLINE Position<V> row(const GemmParams<V>& params, I number) const {
        return position_of(params.m_modes, minimum<I>(first_m + number, params.m - 1), origin);
    }

    // Where split-K keeps the sum of one of its elements.
    INLINE I partial(const GemmParams<V>& params, I row, I column) const {
        return split * params.results.value + (batch * params.m + first_m + row) * params.n_mode.size.value + first_n +
               column;
    }
};

// The offset of an element of A, and its pixel.
template <class I>
struct alignas(16) PositionInA {
    I offset, z, y, x;

    INLINE PositionInA operator+(const PositionInA& other) const {
        return {offset + other.offset, z + other.z, y + other.y, x + other.x};
    }
};

template <class V>
INLINE PositionInA<Index<V>> in_a(const Position<V>& position) {
    return {position.a, position.z, position.y, position.x};
}

// An element of A: 0 in the padding, and 1 if there is no A. Negative coordinates have wrapped around, and so fail the
// same test.
template <class V>
INLINE Element<V> read_a(const Arguments<V>& args, PositionInA<Index<V>> at) {
    const auto& bounds = args.params.bounds;
    Element<V> value = {};
    if (!args.a) {
        convert(value, 1.0f);
    }
    if (args.a && at.z < bounds.z && at.y < bounds.y && at.x < bounds.x) {
        value = args.a[signed_offset(at.offset)];
    }
    return value;
}
