// Where items lie in two tensors: the sides of a copy, or the inputs of `map`.
#pragma once
#include "include/divisor.cuh"
#include "include/tile.cuh"

// Strides may be negative, which an unsigned index holds by wrapping around.
INLINE int signed_offset(u32 offset) { return offset; }
INLINE i64 signed_offset(u64 offset) { return offset; }

template <class I>
struct Offsets {
    I from, to;
};

template <class I>
struct Dims {
    struct {
        Divisor<I> size;
        Offsets<I> stride;
    } dims[8];
    I rank, items;

    INLINE Offsets<I> offsets(I item) const {
        Offsets<I> sum = {};
        // The outermost index is what remains, so a dense copy divides nothing.
        EACH(dim, 8) {
            bool is_outermost = dim + 1 == rank;
            I index = is_outermost ? item : dims[dim].size.split_off(item);
            sum = {sum.from + index * dims[dim].stride.from, sum.to + index * dims[dim].stride.to};
            if (is_outermost) break;
        }
        return sum;
    }
};
