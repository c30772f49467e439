// Reductions over a team of threads: warp shuffles first, and then a tree in shared memory. The order is fixed.
//
// From the lowest bit up, `threadIdx.x` counts interleaved teams, the ranks of a team, and further teams.
#pragma once
#include "include/vector.cuh"

constexpr u32 WARP_BITS = 5;

template <class V>
INLINE u32 team_size(const Teams<V>& teams) {
    return 1u << teams.rank_bits;
}

template <class V>
INLINE u32 team_rank(const Teams<V>& teams) {
    return threadIdx.x >> teams.interleave_bits & (team_size(teams) - 1);
}

// This thread's team, counted over blocks of which this one is number `block`.
template <class V>
INLINE Index<V> team_index(const Teams<V>& teams, Index<V> block) {
    u32 low = threadIdx.x & ((1u << teams.interleave_bits) - 1);
    u32 high = threadIdx.x >> (teams.interleave_bits + teams.rank_bits);
    return block * (V::THREADS >> teams.rank_bits) + (high << teams.interleave_bits | low);
}

// `__shfl_down_sync` for a struct of any size.
template <class T>
INLINE T shuffle_down(const T& value, u32 distance) {
    Array<u32, sizeof(T) / 4> words;
    memcpy(&words, &value, sizeof(T));
    FOR_UNROLLED(word, int(sizeof(T) / 4)) {
        words[word] = __shfl_down_sync(~0u, words[word], distance);
    }
    T theirs;
    memcpy(&theirs, &words, sizeof(T));
    return theirs;
}

// A value for each thread of a block in shared memory. It is stored word by word, so that a warp's lie in different
// banks.
template <class V, class T>
struct ThreadSlots {
    static constexpr int WORDS = sizeof(T) / 4;

    u32 slots[WORDS][V::THREADS];

    INLINE void put(const T& value) {
        Array<u32, WORDS> words;
        memcpy(&words, &value, sizeof(T));
        FOR_UNROLLED(word, WORDS) {
            slots[word][threadIdx.x] = words[word];
        }
    }

    INLINE T of(u32 thread) const {
        Array<u32, WORDS> words;
        FOR_UNROLLED(word, WORDS) {
            words[word] = slots[word][thread];
        }
        T value;
        memcpy(&value, &words, sizeof(T));
        return value;
    }
};

// Leaves rank 0 with the team's values combined by `T::merge`. The whole block calls it, once.
template <class V, class T>
INLINE void team_reduce(const Teams<V>& teams, T& value) {
    u32 bit = teams.interleave_bits;
    u32 end = teams.interleave_bits + teams.rank_bits;
    NO_UNROLL
    for (; bit < minimum(end, WARP_BITS); ++bit) {
        value.merge(shuffle_down(value, 1u << bit));
    }

    // A thread writes its slot once, at its lowest set bit, so one barrier for each level of the tree is enough.
    __shared__ ThreadSlots<V, T> slots;
    NO_UNROLL
    for (u32 lowest = bit; bit < end; ++bit) {
        u32 bits_so_far = threadIdx.x & ((2u << bit) - (1u << lowest));
        if (bits_so_far == 1u << bit) {
            slots.put(value);
        }
        __syncthreads();
        if (bits_so_far == 0) {
            value.merge(slots.of(threadIdx.x + (1u << bit)));
        }
    }
}

// As `team_reduce`, and every rank gets the result.
template <class V, class T>
INLINE void team_all_reduce(const Teams<V>& teams, T& value) {
    team_reduce(teams, value);
    __shared__ ThreadSlots<V, T> results;
    if (team_rank(teams) == 0) {
        results.put(value);
    }
    __syncthreads();
    value = results.of(threadIdx.x - (team_rank(teams) << teams.interleave_bits));
}

// N independent sums.
template <class R, int N>
struct Sums : Array<R, N> {
    INLINE void merge(const Sums& other) {
        FOR_UNROLLED(index, N) {
            (*this)[index] += other[index];
        }
    }
};
