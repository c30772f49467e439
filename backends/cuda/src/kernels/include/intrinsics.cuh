// The instructions that plain C++ can't name. The emulator has a file of its own in place of this one.
#pragma once

#define INLINE __device__ __forceinline__
#define OUT_OF_LINE __device__ __noinline__

// The block's dynamic shared memory, whose size the launch gives.
INLINE unsigned char* dynamic_shared_memory() {
    extern __shared__ __align__(16) unsigned char bytes[];
    return bytes;
}

INLINE float f16_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE unsigned short float_to_f16(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

#if __CUDA_ARCH__ >= 800
#define HAS_AMPERE_INSTRUCTIONS

INLINE unsigned short float_to_bf16(float value) {
    unsigned short bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

INLINE float max_or_nan(float a, float b) {
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
}
#endif

// `sum` plus the products of the four signed bytes of `a` with those of `b`.
INLINE int dp4a(unsigned a, unsigned b, int sum) {
#if __CUDA_ARCH__ >= 610
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
    for (int shift = 0; shift < 32; shift += 8) {
        sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    }
#endif
    return sum;
}

// Good to an ulp, in one instruction.
INLINE float reciprocal(float value) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(value));
    return inverse;
}

// 2 to the power of `value`, good to two ulps, in one instruction. Results below the normal floats are 0.
INLINE float fast_exp2(float value) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(value));
    return power;
}

#if __CUDA_ARCH__ >= 800
#define HAS_BF16_MMA

// Two floats, rounded to 16 bits each. The first is the low half.
template <bool IS_BF16>
INLINE unsigned pack_pair(float first, float second) {
    unsigned pair;
    if constexpr (IS_BF16) {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    } else {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    }
    return pair;
}

// The functions below take a place in dynamic shared memory as its offset in bytes.
INLINE unsigned shared_address(unsigned offset) {
    return unsigned(__cvta_generic_to_shared(dynamic_shared_memory())) + offset;
}

// Starts to copy 16 aligned bytes from global to shared memory, past the L1. Unless `exists`, it writes zeros, and
// reads nothing.
INLINE void cp_async(unsigned offset, const void* source, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(offset)), "l"(source),
                 "r"(exists ? 16 : 0)
                 : "memory");
}

// Makes a group of this thread's copies since the last one.
INLINE void cp_async_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until all but this thread's latest PENDING groups have landed.
template <int PENDING>
INLINE void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// The warp loads four 8 × 8 matrices of 16-bit elements. Lane 8i + r gives the place of row r of matrix i. With
// g = lane / 4 and t = 2·(lane % 4), a lane gets the elements (g, t) and (g, t + 1) of each matrix, or of its
// transpose.
template <bool TRANSPOSES>
INLINE void ldmatrix(unsigned (&fragments)[4], unsigned offset) {
#define LDMATRIX(modifier)                                                                        \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];"   \
                 : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3]) \
                 : "r"(shared_address(offset))                                                    \
                 : "memory")
    if constexpr (TRANSPOSES) {
        LDMATRIX(".trans");
    } else {
        LDMATRIX("");
    }
#undef LDMATRIX
}

// As `mma_m16n8k16` below, for f32 elements, of which the tensor cores read 19 bits. One of them takes the place of
// each pair.
INLINE void mma_m16n8k8_tf32(const unsigned (&a)[4], const unsigned (&b)[2], float* sums) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

// Older GPUs multiply f16 as they do f32. The tensor cores of sm_70 take fragments of another shape.
#if __CUDA_ARCH__ >= 750
#define HAS_F16_MMA

// The tensor cores' warp-wide MMA: 16 × 8 f32 accumulators += A (16 × 16) · B (16 × 8), where A and B have 16-bit
// elements.
//
// A lane holds its fragments as pairs of adjacent elements. With g = lane / 4 and t = 2·(lane % 4), those of A start at
// (g, t), (g + 8, t), (g, t + 8) and (g + 8, t + 8), those of B in column g at k = t and t + 8, and those of the
// accumulators at (g, t) and (g + 8, t).
template <bool IS_BF16>
INLINE void mma_m16n8k16(const unsigned (&a)[4], const unsigned (&b)[2], float* sums) {
#define SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#if __CUDA_ARCH__ >= 800
#define MMA(type)                                                       \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "  \
                 "{%0, %1, %2, %3};"                                    \
                 : SUMS                                                 \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (IS_BF16) {
        MMA("bf16");
    } else {
        MMA("f16");
    }
#undef MMA
#else
    // sm_75 has K = 8 only.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : SUMS
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    }
#endif
#undef SUMS
}
#endif
