// How a kernel sees its main tensors: their dtype, how many elements a thread takes at once, and the width of an index.
#pragma once
#include "include/elements.cuh"

template <DType D, int N, bool P, class I>
struct Form : TypesOf<D> {
    static constexpr int LANES = N;
    // Whether the lanes are neighbours at an aligned address.
    static constexpr bool PACKED = P;
    using Index = I;
};

template <class F> using Element = typename F::Element;
template <class F> using Real = typename F::Real;
template <class F> using Index = typename F::Index;

template <class T, int N>
struct Array {
    T items[N];

    INLINE T& operator[](int index) { return items[index]; }
    INLINE const T& operator[](int index) const { return items[index]; }
};

template <class F, class T = Element<F>>
using Lanes = Array<T, F::LANES>;

// A loop that is unrolled, so that the arrays it indexes stay in registers.
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

// Before a loop that is too short or too large to gain from unrolling.
#define ONE_BY_ONE _Pragma("unroll 1")

template <class T, int N>
INLINE auto widen(const Array<T, N>& values) {
    Array<decltype(widen(values[0])), N> wide;
    EACH(index, N) wide[index] = widen(values[index]);
    return wide;
}

// Moved in accesses of up to 128 bits.
template <class T>
struct alignas(sizeof(T) < 16 ? sizeof(T) : 16) Packed {
    T value;
};

// `stride` is the distance between lanes that are not packed.
template <class F, class T>
INLINE Lanes<F, T> load(const T* first, Index<F> stride = 1) {
    Packed<Lanes<F, T>> lanes;
    if constexpr (F::PACKED) {
        lanes = *reinterpret_cast<const Packed<Lanes<F, T>>*>(first);
    } else {
        EACH(lane, F::LANES) lanes.value[lane] = first[lane * stride];
    }
    return lanes.value;
}

template <class F, class T, class U>
INLINE void store(T* first, const Lanes<F, U>& values, Index<F> stride = 1) {
    Packed<Lanes<F, T>> lanes;
    EACH(lane, F::LANES) convert(lanes.value[lane], values[lane]);
    if constexpr (F::PACKED) {
        *reinterpret_cast<Packed<Lanes<F, T>>*>(first) = lanes;
    } else {
        EACH(lane, F::LANES) first[lane * stride] = lanes.value[lane];
    }
}

// An element of a tensor that may be absent.
template <class R, class I>
INLINE R read_or(const R* tensor, I index, R absent) {
    return tensor ? tensor[index] : absent;
}
