// Any cast at any alignment. The dtypes are arguments, and strides count bytes.
#include "include/dims.cuh"

template <class I>
struct Cast {
    Dims<I> dims;
    I from, to;
};

INLINE int size_of(DType dtype) {
    if (dtype == F64 || dtype == I64) return 8;
    return dtype == F32 || dtype == I32 ? 4 : dtype == F16 || dtype == BF16 ? 2 : 1;
}

// Toward zero and saturating, with NaN as 0.
INLINE i64 truncated(double value, i64 least, i64 most) {
    if (value != value) return 0;
    return value <= least ? least : value >= most ? most : i64(value);
}

INLINE u64 from_real(double value, DType to) {
    switch (to) {
    case F32: return __float_as_uint(value);
    case F16: return float_to_f16(value);
    case BF16: return float_to_bf16(value);
    case F64: return __double_as_longlong(value);
    case BOOL: return value != 0;
    case U8: return truncated(value, 0, 255);
    default:
        i64 most = ~0ull >> (65 - 8 * size_of(to));
        return truncated(value, -most - 1, most);
    }
}

// An integer that is too wide wraps around, since only its low bytes are stored.
INLINE u64 from_integer(i64 value, DType to) {
    if (to == F64 || to == BOOL) return from_real(value, to);
    return to <= BF16 ? from_real(float(value), to) : value;
}

INLINE u64 cast(u64 bits, DType from, DType to) {
    if (from == to) return bits;
    switch (from) {
    case F32: return from_real(__uint_as_float(bits), to);
    case F16: return from_real(f16_to_float(bits), to);
    case BF16: return from_real(__uint_as_float(bits << 16), to);
    case F64: return from_real(__longlong_as_double(bits), to);
    case I8: return from_integer((signed char)bits, to);
    case I32: return from_integer(int(bits), to);
    case BOOL: return from_integer(bits != 0, to);
    default: return from_integer(bits, to);
    }
}

template <class F>
KERNEL bytewise(const u8* source, u8* destination, Cast<Index<F>> sizes) {
    Index<F> item = Index<F>(blockIdx.x) * THREADS + threadIdx.x;
    if (item >= sizes.dims.items) return;
    auto offsets = sizes.dims.offsets(item);
    DType from = DType(sizes.from), to = DType(sizes.to);
    source += signed_offset(offsets.from);
    destination += signed_offset(offsets.to);

    u64 bits = 0;
    EACH(byte, 8) if (byte < size_of(from)) bits |= u64(source[byte]) << 8 * byte;
    bits = cast(bits, from, to);
    EACH(byte, 8) if (byte < size_of(to)) destination[byte] = bits >> 8 * byte;
}
