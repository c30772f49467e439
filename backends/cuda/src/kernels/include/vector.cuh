// A kernel's compile-time configuration, and the vectors that its threads load and store.
//
// Every kernel is `template <class V> KERNEL name(Arguments<V> args)`. V derives from `Vectorization` and adds the
// kernel's options. It, `Arguments` and the parameter structs are generated from the kernel's declaration in Rust.
#pragma once
#include "include/elements.cuh"

// The second bound allows 128 registers for each thread. Without it, the compiler spills to fit one more block.
// Vectors that are gathered from single elements need more.
#define KERNEL                                    \
    __global__ void __launch_bounds__(V::THREADS, \
                                      V::THREADS < 512 && (V::VECTOR_ACCESS || V::LANES == 1) ? 512 / V::THREADS : 1)

// For a kernel whose accumulators need up to 255 registers.
#define REGISTER_HEAVY_KERNEL __global__ void __launch_bounds__(V::THREADS, 1)

// A loop that is unrolled, so that the arrays which it indexes stay in registers.
#define FOR_UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

// Stands before a loop that is too short or too large to gain from unrolling.
#define NO_UNROLL _Pragma("unroll 1")

template <u32 DTYPE, int LANES_, bool VECTOR_ACCESS_, class Index_, u32 THREADS_>
struct Vectorization : TypesOf<DTYPE> {
    static constexpr int LANES = LANES_;
    // Whether a vector is contiguous and aligned, and so moves in one load or store.
    static constexpr bool VECTOR_ACCESS = VECTOR_ACCESS_;
    using Index = Index_;
    static constexpr u32 THREADS = THREADS_;
};

template <class V>
using Element = typename V::Element;
template <class V>
using Real = typename V::Real;
template <class V>
using Index = typename V::Index;

// Strides may be negative. An unsigned index holds such an offset by wrapping around, and this gives its sign back.
INLINE int signed_offset(u32 offset) {
    return offset;
}
INLINE i64 signed_offset(u64 offset) {
    return offset;
}

// This thread's index in the grid.
template <class V>
INLINE Index<V> global_thread() {
    return Index<V>(blockIdx.x) * V::THREADS + threadIdx.x;
}

template <class T, int N>
struct Array {
    T items[N];

    INLINE T& operator[](int index) { return items[index]; }
    INLINE const T& operator[](int index) const { return items[index]; }
};

// An array of 16-bit elements. `words` is never used by name. It has the compiler copy the array in whole registers,
// where it would otherwise take each one apart and put it together again.
template <class T, int N>
struct PackedArray {
    union {
        u32 words[N / 2];
        T items[N];
    };

    INLINE T& operator[](int index) { return items[index]; }
    INLINE const T& operator[](int index) const { return items[index]; }
};
template <>
struct Array<f16, 8> : PackedArray<f16, 8> {};
template <>
struct Array<bf16, 8> : PackedArray<bf16, 8> {};

template <class V, class T = Element<V>>
using Vector = Array<T, V::LANES>;

template <class T, int N>
INLINE auto widen(const Array<T, N>& values) {
    Array<decltype(widen(values[0])), N> wide;
    FOR_UNROLLED(index, N) {
        wide[index] = widen(values[index]);
    }
    return wide;
}

// One shift or mask for each lane. Left to itself, the compiler first takes the words apart.
template <int N>
INLINE Array<float, N> widen(const Array<bf16, N>& values) {
    u32 words[(N + 1) / 2] = {};
    memcpy(words, &values, sizeof(values));
    Array<float, N> wide;
    FOR_UNROLLED(index, N) {
        wide[index] = __uint_as_float(index % 2 == 0 ? words[index / 2] << 16 : words[index / 2] & 0xffff0000);
    }
    return wide;
}

// The compiler moves this in accesses of up to 128 bits.
template <class T>
struct alignas(sizeof(T) < 16 ? sizeof(T) : 16) Aligned {
    T value;
};

// `stride` is the distance between lanes where there is no vector access.
template <class V, class T>
INLINE Vector<V, T> load(const T* first, Index<V> stride = 1) {
    Aligned<Vector<V, T>> vector;
    if constexpr (V::VECTOR_ACCESS) {
        vector = *reinterpret_cast<const Aligned<Vector<V, T>>*>(first);
    } else {
        FOR_UNROLLED(lane, V::LANES) {
            vector.value[lane] = first[signed_offset(Index<V>(lane * stride))];
        }
    }
    return vector.value;
}

// A vector, or `absent` in every lane unless it `exists`.
template <class V, class T>
INLINE Vector<V, T> load_or(const T* first, bool exists, float absent = 0) {
    Vector<V, T> vector;
    FOR_UNROLLED(lane, V::LANES) {
        convert(vector[lane], absent);
    }
    return exists ? load<V>(first) : vector;
}

template <class V, class T, class U>
INLINE void store(T* first, const Vector<V, U>& values, Index<V> stride = 1) {
    Aligned<Vector<V, T>> vector;
    FOR_UNROLLED(lane, V::LANES) {
        convert(vector.value[lane], values[lane]);
    }
    if constexpr (V::VECTOR_ACCESS) {
        *reinterpret_cast<Aligned<Vector<V, T>>*>(first) = vector;
    } else {
        FOR_UNROLLED(lane, V::LANES) {
            first[lane * stride] = vector.value[lane];
        }
    }
}

// Whether `count` elements that are `stride` apart are a whole aligned vector of N.
template <int N, class T, class I>
INLINE bool is_aligned_vector(const T* first, I stride, int count) {
    return N > 1 && stride == 1 && count == N && u64(first) % alignof(Aligned<Array<T, N>>) == 0;
}

// As `load`, for a tensor whose layout only the launch knows. The lanes from `count` on are 0.
template <int N, class T, class I>
INLINE Array<T, N> load_lanes(const T* first, I stride, int count = N) {
    Aligned<Array<T, N>> vector = {};
    if (is_aligned_vector<N>(first, stride, count)) {
        vector = *reinterpret_cast<const Aligned<Array<T, N>>*>(first);
    } else {
        FOR_UNROLLED(lane, N) {
            if (lane < count) {
                vector.value[lane] = first[signed_offset(I(lane * stride))];
            }
        }
    }
    return vector.value;
}

// As `store`, likewise.
template <class T, class U, int N, class I>
INLINE void store_lanes(T* first, const Array<U, N>& values, I stride, int count = N) {
    Aligned<Array<T, N>> vector;
    FOR_UNROLLED(lane, N) {
        convert(vector.value[lane], values[lane]);
    }
    if (is_aligned_vector<N>(first, stride, count)) {
        *reinterpret_cast<Aligned<Array<T, N>>*>(first) = vector;
    } else {
        FOR_UNROLLED(lane, N) {
            if (lane < count) {
                first[signed_offset(I(lane * stride))] = vector.value[lane];
            }
        }
    }
}

// Four floats that shared memory moves in one access.
struct alignas(16) Quad : Array<float, 4> {};

// The value of the lane whose index differs from this one's in the bits of `mask`. The whole warp calls it.
INLINE float shuffle_xor(float value, u32 mask) {
    return __uint_as_float(__shfl_xor_sync(~0u, __float_as_uint(value), mask));
}

// An element of a tensor that may be absent.
template <class R, class I>
INLINE R read_or(const R* tensor, I index, R absent) {
    return tensor ? tensor[index] : absent;
}

// Writes an element of a tensor, unless that is absent.
template <class R, class I>
INLINE void write_if_present(R* tensor, I index, R value) {
    if (tensor) {
        tensor[index] = value;
    }
}
