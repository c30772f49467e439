// How threads cover the lines of a dense images × outer × width × inner tensor, and the sums that they leave.
//
// A kernel that sums a line and then writes it is launched twice if lines have several parts. The first time it has no
// output, and leaves the sums of each part. The second time it merges those.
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
    Divisor<I> groups, inner, width;
    I lines, positions, part, parts;
};

// Sums lie as [parts][SUMS][lines].
template <int SUMS, class Sizes, class I>
INLINE I place_of_sum(const Sizes& sizes, I part, int sum, I line) {
    return (part * SUMS + sum) * sizes.lines + line;
}

// One thread's share. If ACROSS, its lanes are neighbouring lines, and otherwise neighbours in one line.
template <class F, bool ACROSS>
struct Share {
    using I = Index<F>;
    static constexpr int CHANNELS = ACROSS ? F::LANES : 1;

    const Sweep<I>& sweep;
    // `column` is the line's number in its image, and `origin` the offset of that image.
    I line, column, origin, part, first, end;

    // Kernels that follow another take the blocks backwards, and so start on what is still in the cache.
    INLINE Share(const Sweep<I>& sweep, bool backwards) : sweep(sweep) {
        part = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
        I image = line = sweep.tile.team(sweep.groups.split_off(part)) * CHANNELS;
        column = sweep.width.split_off(image);
        origin = image * sweep.width.value * sweep.positions * (F::LANES / CHANNELS);
        first = part * sweep.part + sweep.tile.member();
        end = exists() ? lesser(sweep.positions, (part + 1) * sweep.part) : 0;
    }

    INLINE bool exists() const { return line < sweep.lines; }
    INLINE bool leads() const { return exists() && sweep.tile.member() == 0; }

    // Which of this thread's lines a lane is in.
    INLINE static int channel_of(int lane) { return ACROSS ? lane : 0; }

    INLINE I offset(I position) const {
        if (ACROSS) return origin + position * sweep.width.value + column;
        I along = sweep.inner.split_off(position);
        return origin + ((position * sweep.width.value + column) * sweep.inner.value + along) * F::LANES;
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

    // Calls `visit(offset)` for each position, for work that is too large to unroll.
    template <class Visit>
    INLINE void each_position(Visit visit) const {
        ONE_BY_ONE for (I position = first; position < end; position += sweep.tile.members()) visit(offset(position));
    }

    // What `add(offset, sums)` adds at all positions. A few are summed apart, so that the total is rounded less often.
    template <int N, class Add>
    INLINE Sums<Real<F>, N> sum(Add add) const {
        Sums<Real<F>, N> total = {}, batch = {};
        u32 taken = 0;
        each_position([&](I offset) {
            add(offset, batch);
            if (++taken % (2 * BATCH) == 0) total.merge(batch), batch = {};
        });
        total.merge(batch);
        return total;
    }

    // Calls `visit(part)` for this member's turns at the parts of its line.
    template <class Visit>
    INLINE void each_part(Visit visit) const {
        u32 step = sweep.tile.members();
        ONE_BY_ONE for (I index = sweep.tile.member(); index < sweep.parts && exists(); index += step) visit(index);
    }
};

template <class F>
INLINE Batch<Lanes<F>> load_batch(const Element<F>* tensor, const Batch<Index<F>>& offsets) {
    Batch<Lanes<F>> batch;
    EACH(k, BATCH) batch[k] = load<F>(tensor + offsets[k]);
    return batch;
}
