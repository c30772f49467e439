// A block reads a tile along the input's innermost dimension, and writes it along the output's.
#include "include/dims.cuh"

template <class I>
struct Transposition {
    // The first two dimensions count tiles along `columns` and `rows`.
    Dims<I> tiles;
    struct {
        I size;
        Offsets<I> stride;
    } columns, rows;
};

template <class F, DType TO>
KERNEL transposed(const Element<F>* source, Element<TypesOf<TO>>* destination, Transposition<Index<F>> sizes) {
    using I = Index<F>;
    constexpr u32 SIDE = 32, AT_ONCE = THREADS / SIDE;
    // A spare word in each row spreads a column over the banks.
    __shared__ Element<F> tile[SIDE][SIDE + (sizeof(Element<F>) < 4 ? 4 / sizeof(Element<F>) : 1)];

    I number = blockIdx.x;
    Offsets<I> corner = sizes.tiles.offsets(number);
    I columns = sizes.columns.size - SIDE * sizes.tiles.dims[0].size.split_off(number);
    I rows = sizes.rows.size - SIDE * sizes.tiles.dims[1].size.split_off(number);

    EACH(k, int(SIDE / AT_ONCE)) {
        I row = threadIdx.x % SIDE, column = threadIdx.x / SIDE + k * AT_ONCE;
        I from = corner.from + row * sizes.rows.stride.from + column * sizes.columns.stride.from;
        if (row < rows && column < columns) tile[column][row] = source[signed_offset(from)];
    }
    __syncthreads();
    EACH(k, int(SIDE / AT_ONCE)) {
        I column = threadIdx.x % SIDE, row = threadIdx.x / SIDE + k * AT_ONCE;
        I to = corner.to + row * sizes.rows.stride.to + column * sizes.columns.stride.to;
        if (row < rows && column < columns) convert(destination[signed_offset(to)], tile[column][row]);
    }
}
