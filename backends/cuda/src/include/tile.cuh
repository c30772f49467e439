// The threads of a block as teams, and reductions over a team.
#pragma once
#include "include/form.cuh"

constexpr u32 THREADS = 256, WARP_BITS = 5;

// Without the second bound, the compiler spills registers to fit one more block on a multiprocessor.
#define KERNEL __global__ void __launch_bounds__(THREADS, 2)

// The value of the thread `distance` further on in the warp.
template <class T>
INLINE T shuffled(const T& value, u32 distance) {
    Array<u32, sizeof(T) / 4> words;
    memcpy(&words, &value, sizeof(T));
    EACH(word, int(sizeof(T) / 4)) words[word] = __shfl_down_sync(~0u, words[word], distance);
    T theirs;
    memcpy(&theirs, &words, sizeof(T));
    return theirs;
}

// From the lowest bit up, a thread's number counts teams that lie side by side, a team's members, and more teams.
template <class I>
struct Tile {
    I side_bits, member_bits;

    INLINE u32 members() const { return 1u << member_bits; }
    INLINE u32 member() const { return threadIdx.x >> side_bits & (members() - 1); }

    // This thread's team, counted over blocks of which this is number `block`.
    INLINE I team(I block) const {
        u32 beside = threadIdx.x & ((1u << side_bits) - 1), above = threadIdx.x >> (side_bits + member_bits);
        return block * (THREADS >> member_bits) + (above << side_bits | beside);
    }

    // Leaves member 0 with the team's values merged, in a fixed order. The whole block calls it, once.
    template <class T>
    INLINE void reduce(T& value) const {
        u32 bit = side_bits, end = side_bits + member_bits;
        ONE_BY_ONE for (; bit < lesser(end, WARP_BITS); ++bit) value.merge(shuffled(value, 1u << bit));

        // A thread hands its value over once, at its lowest set bit, so one barrier a step is enough.
        __shared__ T handed[THREADS];
        ONE_BY_ONE for (u32 lowest = bit; bit < end; ++bit) {
            u32 so_far = threadIdx.x & ((2u << bit) - (1u << lowest));
            if (so_far == 1u << bit) handed[threadIdx.x] = value;
            __syncthreads();
            if (so_far == 0) value.merge(handed[threadIdx.x + (1u << bit)]);
        }
    }

    // As `reduce`, and every member gets the result.
    template <class T>
    INLINE void reduce_for_all(T& value) const {
        reduce(value);
        __shared__ T told[THREADS];
        if (member() == 0) told[threadIdx.x] = value;
        __syncthreads();
        value = told[threadIdx.x - (member() << side_bits)];
    }
};

// Numbers that merge by addition.
template <class R, int N>
struct Sums : Array<R, N> {
    INLINE void merge(const Sums& other) { EACH(index, N) (*this)[index] += other[index]; }
};
