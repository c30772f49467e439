// CUDA C++ for the host's compiler. It stands in for the kernels' `include/intrinsics.cuh`, and for what NVRTC has
// built in.
#pragma once

// Where accesses are traced, each call needs a place in the code of its own, as it has on a GPU.
#ifdef __SANITIZE_ADDRESS__
#define INLINE inline __attribute__((always_inline))
#else
#define INLINE inline
#endif
#define OUT_OF_LINE
#define __global__
#define __launch_bounds__(...)
// A module has no other variables, so its zeroed data is its shared memory.
#define __shared__ static
#define memcpy __builtin_memcpy

struct Coordinate {
    unsigned x;
};

extern "C" {
extern Coordinate threadIdx, blockIdx, gridDim;
unsigned char* dynamic_shared_memory();
void __syncthreads();
unsigned __shfl_down_sync(unsigned mask, unsigned value, unsigned distance);
unsigned __shfl_xor_sync(unsigned mask, unsigned value, unsigned bits);
void warp_mma(const float* a, const float* b, float* sums, unsigned packed);
void warp_ldmatrix(void* fragments, unsigned offset, bool transposes);
void cp_async(unsigned offset, const void* source, bool exists);
void cp_async_commit();
void land_async_copies(unsigned pending_groups);
}

inline float __uint_as_float(unsigned bits) {
    return __builtin_bit_cast(float, bits);
}
inline unsigned __float_as_uint(float value) {
    return __builtin_bit_cast(unsigned, value);
}
inline double __longlong_as_double(long long bits) {
    return __builtin_bit_cast(double, bits);
}
inline long long __double_as_longlong(double value) {
    return __builtin_bit_cast(long long, value);
}
inline int dp4a(unsigned a, unsigned b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) {
        sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    }
    return sum;
}
inline unsigned __umulhi(unsigned a, unsigned b) {
    return (unsigned long long)a * b >> 32;
}
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

#define FROM_LIBM(name)                             \
    template <class... R>                           \
    inline float name(float first, R... rest) {     \
        return __builtin_##name##f(first, rest...); \
    }                                               \
    template <class... R>                           \
    inline double name(double first, R... rest) {   \
        return __builtin_##name(first, rest...);    \
    }
FROM_LIBM(fabs);
FROM_LIBM(fmax);
FROM_LIBM(sqrt);
FROM_LIBM(exp);
FROM_LIBM(expm1);
FROM_LIBM(log);
FROM_LIBM(log1p);
FROM_LIBM(tanh);
FROM_LIBM(erfc);
FROM_LIBM(pow);
FROM_LIBM(erf);
FROM_LIBM(sin);
FROM_LIBM(cos);
FROM_LIBM(floor);
FROM_LIBM(fmin);
FROM_LIBM(rint);

inline float f16_to_float(unsigned short bits) {
    return __builtin_bit_cast(_Float16, bits);
}
inline unsigned short float_to_f16(float value) {
    return __builtin_bit_cast(unsigned short, _Float16(value));
}

// Like the instruction, it is exact for a power of two, and otherwise may be an ulp off.
inline float reciprocal(float value) {
    unsigned bits = __float_as_uint(1 / value);
    return __uint_as_float(bits & 0x7fffff ? bits | 1 : bits);
}

// Like the instruction, it is exact for whole numbers, may otherwise be an ulp off, and flushes denormal results.
inline float fast_exp2(float value) {
    float power = __builtin_exp2f(value);
    unsigned bits = __float_as_uint(power);
    return power < 0x1p-126f ? 0 : __uint_as_float(bits & 0x7fffff ? bits | 1 : bits);
}

template <bool IS_BF16>
inline unsigned pack_pair(float first, float second) {
    auto rounded = [](float value) -> unsigned {
        unsigned bits = __float_as_uint(value);
        return !IS_BF16 ? float_to_f16(value) : value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return rounded(first) | rounded(second) << 16;
}

template <int PENDING>
inline void cp_async_wait() {
    land_async_copies(PENDING);
}

template <bool TRANSPOSES>
INLINE void ldmatrix(unsigned (&fragments)[4], unsigned offset) {
    warp_ldmatrix(fragments, offset, TRANSPOSES);
}

inline void mma_m16n8k8_tf32(const unsigned (&a)[4], const unsigned (&b)[2], float* sums) {
    float values[6];
    for (int index = 0; index < 6; ++index) {
        values[index] = __uint_as_float((index < 4 ? a[index] : b[index - 4]) & 0xffffe000);
    }
    warp_mma(values, values + 4, sums, 1);
}

#define HAS_F16_MMA
#define HAS_BF16_MMA

template <bool IS_BF16>
inline void mma_m16n8k16(const unsigned (&a)[4], const unsigned (&b)[2], float* sums) {
    float values[12];
    for (int index = 0; index < 12; ++index) {
        unsigned bits = (index < 8 ? a[index / 2] : b[index / 2 - 4]) >> index % 2 * 16 & 0xffff;
        // f16 by its bits, since the host's conversion may be a call. Scaling by 2¹¹² moves the exponent, of denormals
        // too.
        float half = (bits & 0x7c00) == 0x7c00
                         ? f16_to_float(bits)
                         : __uint_as_float((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
        values[index] = IS_BF16 ? __uint_as_float(bits << 16) : half;
    }
    warp_mma(values, values + 8, sums, 2);
}
