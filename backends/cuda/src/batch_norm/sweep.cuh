// How threads cover a dense outer × channels × inner tensor, and the sums that they leave.
#pragma once
#include "include/divisor.cuh"
#include "include/tile.cuh"

// The positions that a thread loads before it uses any.
constexpr int BATCH = 4;

template <class T>
using Batch = Array<T, BATCH>;

template <class I>
struct Sweep {
    Tile<I> tile;
    // The blocks of one part, and the positions of one plane.
    Divisor<I> groups, inner;
    I channels, positions, part, parts;
};

// For the kernels in which a team merges the parts of a channel.
template <class I>
struct Parts {
    Tile<I> tile;
    // `count` and `part` are in values of one channel.
    I channels, count, part, parts;
};

// Sums lie as [parts][SUMS][channels].
template <int SUMS, class Sizes, class I>
INLINE I place_of_sum(const Sizes& sizes, I part, int sum, I channel) {
    return (part * SUMS + sum) * sizes.channels + channel;
}

// One thread's share. If ACROSS, its lanes are neighbouring channels, and otherwise neighbours in one channel's plane.
template <class F, bool ACROSS>
struct Share {
    using I = Index<F>;
    static constexpr int CHANNELS = ACROSS ? F::LANES : 1;

    const Sweep<I>& sweep;
    I channel, part, first, end;

    // Kernels that follow another take the blocks backwards, and so start on what is still in the cache.
    INLINE Share(const Sweep<I>& sweep, bool backwards) : sweep(sweep) {
        part = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
        channel = sweep.tile.team(sweep.groups.split_off(part)) * CHANNELS;
        first = part * sweep.part + sweep.tile.member();
        end = exists() ? lesser(sweep.positions, (part + 1) * sweep.part) : 0;
    }

    INLINE bool exists() const { return channel < sweep.channels; }
    INLINE bool leads() const { return exists() && sweep.tile.member() == 0; }

    // Which of this thread's channels a lane is in.
    INLINE static int channel_of(int lane) { return ACROSS ? lane : 0; }

    INLINE I offset(I position) const {
        if (ACROSS) return position * sweep.channels + channel;
        I along = sweep.inner.split_off(position);
        return ((position * sweep.channels + channel) * sweep.inner.value + along) * F::LANES;
    }

    // Calls `visit(offsets, taken)` for each batch. The offsets from `taken` on repeat the first, so all can be loaded.
    template <class Visit>
    INLINE void each_batch(Visit visit) const {
        u32 step = sweep.tile.members();
        ONE_BY_ONE for (I position = first; position < end; position += BATCH * step) {
            int taken = lesser<I>(((end - 1 - position) >> sweep.tile.member_bits) + 1, BATCH);
            Batch<I> offsets;
            EACH(k, BATCH) offsets[k] = offset(k < taken ? position + k * step : position);
            visit(offsets, taken);
        }
    }
};

template <class F>
INLINE Batch<Lanes<F>> load_batch(const Element<F>* tensor, const Batch<Index<F>>& offsets) {
    Batch<Lanes<F>> batch;
    EACH(k, BATCH) batch[k] = load<F>(tensor + offsets[k]);
    return batch;
}

// 1 / sqrt(variance + eps), from whichever of the two tensors there is.
template <class R, class I>
INLINE R invstd_of(const R* invstd, const R* variance, R eps, I channel) {
    return variance ? 1 / sqrt(variance[channel] + eps) : read_or(invstd, channel, R(1));
}
