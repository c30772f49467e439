// A segmented reduction over a dense images × outer × width × inner tensor, whose segments are its images × width.
//
//   for each split                      blocks
//     for each segment                  blocks, and the teams of a block
//       for each vector of the split    the ranks of a team, in batches of UNROLL loads
//
// A kernel that reduces a segment and then writes it is launched twice if segments have several splits. The first time
// it has no output, and leaves each split's partial results. The second time it merges those.
#pragma once
#include "include/divisor.cuh"
#include "include/teams.cuh"

// The vectors that a thread loads before it uses any.
constexpr int UNROLL = 4;

template <class T>
using Batch = Array<T, UNROLL>;

// Partial results lie as splits × VALUES × segments.
template <int VALUES, class V>
INLINE Index<V> partial_offset(const Segments<V>& segments, Index<V> split, int value, Index<V> segment) {
    return (split * VALUES + value) * segments.count + segment;
}

// The vectors of one thread. With ACROSS_SEGMENTS each lane has a segment of its own, and otherwise all are in one.
template <class V, bool ACROSS_SEGMENTS = false>
struct ThreadSlice {
    using I = Index<V>;
    // The segments that a vector touches.
    static constexpr int SEGMENTS = ACROSS_SEGMENTS ? V::LANES : 1;

    const Teams<V>& teams;
    const Segments<V>& segments;
    // The first lane's segment, among all and within its image.
    I segment, segment_in_image;
    I image_offset, split;
    // The thread takes every `team_size`-th vector of this range.
    I first, end;

    // A kernel that follows another over the same tensor takes the blocks in reverse, and so starts on what is still in
    // L2.
    template <class Params>
    INLINE ThreadSlice(const Params& params, bool reversed) : teams(params.teams), segments(params.segments) {
        split = reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
        segment = team_index(teams, segments.blocks_per_split.divmod(split)) * SEGMENTS;
        I image = segment;
        segment_in_image = segments.width.divmod(image);
        image_offset = image * segments.width.value * segments.length * (V::LANES / SEGMENTS);
        first = split * segments.split_length + team_rank(teams);
        end = exists() ? minimum(segments.length, (split + 1) * segments.split_length) : 0;
    }

    INLINE bool exists() const { return segment < segments.count; }
    INLINE bool is_leader() const { return exists() && team_rank(teams) == 0; }

    // Which of this thread's segments a lane is in.
    INLINE static int segment_of(int lane) { return ACROSS_SEGMENTS ? lane : 0; }

    // The offset in the tensor of one of the segment's vectors.
    INLINE I offset(I vector) const {
        if (ACROSS_SEGMENTS) {
            return image_offset + vector * segments.width.value + segment_in_image;
        }
        I outer = vector;
        I inner = segments.inner.divmod(outer);
        return image_offset +
               ((outer * segments.width.value + segment_in_image) * segments.inner.value + inner) * V::LANES;
    }

    // Calls `visit(offsets, valid)` for each batch. The offsets from `valid` on repeat the first, so all can be loaded.
    template <class Visit>
    INLINE void for_each_batch(Visit visit) const {
        u32 step = team_size(teams);
        NO_UNROLL
        for (I vector = first; vector < end; vector += UNROLL * step) {
            int valid = minimum<I>(((end - 1 - vector) >> teams.rank_bits) + 1, UNROLL);
            Batch<I> offsets;
            FOR_UNROLLED(k, UNROLL) {
                offsets[k] = offset(k < valid ? vector + k * step : vector);
            }
            visit(offsets, valid);
        }
    }

    // Calls `visit(offset)` for each vector, for work that is too large to unroll.
    template <class Visit>
    INLINE void for_each_vector(Visit visit) const {
        NO_UNROLL
        for (I vector = first; vector < end; vector += team_size(teams)) {
            visit(offset(vector));
        }
    }

    // The total of what `add(offset, sums)` adds for each vector. It is a blocked summation, which rounds the total
    // less often.
    template <int N, class Add>
    INLINE Sums<Real<V>, N> sum(Add add) const {
        Sums<Real<V>, N> total = {}, block = {};
        u32 count = 0;
        for_each_vector([&](I offset) {
            add(offset, block);
            if (++count % (2 * UNROLL) == 0) {
                total.merge(block);
                block = {};
            }
        });
        total.merge(block);
        return total;
    }
};

// Calls `visit(split)` for this thread's share of the splits of `segment`, whose partial results its team merges.
template <class Params, class I, class Visit>
INLINE void for_each_split(const Params& params, I segment, Visit visit) {
    if (segment >= params.segments.count) {
        return;
    }
    NO_UNROLL
    for (I split = team_rank(params.teams); split < params.segments.splits; split += team_size(params.teams)) {
        visit(split);
    }
}

// This thread's share of the sums over the splits of `segment`.
template <int VALUES, class R, class Params, class I>
INLINE Sums<R, VALUES> sum_partials(const R* partials, const Params& params, I segment) {
    Sums<R, VALUES> total = {};
    for_each_split(params, segment, [&](I split) {
        FOR_UNROLLED(value, VALUES) {
            total[value] += partials[partial_offset<VALUES>(params.segments, split, value, segment)];
        }
    });
    return total;
}

template <class V>
INLINE Batch<Vector<V>> load_batch(const Element<V>* tensor, const Batch<Index<V>>& offsets) {
    Batch<Vector<V>> batch;
    FOR_UNROLLED(k, UNROLL) {
        batch[k] = load<V>(tensor + offsets[k]);
    }
    return batch;
}

// A tensor that a kernel reads in two passes. A slice of one batch stays in registers between them, which holds for
// rows of up to 16 KiB. Longer ones are read again, from L1 or L2.
template <class V>
struct TwoPassInput {
    const Element<V>* tensor;
    Batch<Vector<V>> values = {};
    bool is_kept = false;

    INLINE const Batch<Vector<V>>& read(const Batch<Index<V>>& offsets) {
        if (!is_kept) {
            values = load_batch<V>(tensor, offsets);
        }
        return values;
    }

    INLINE void end_first_pass(const ThreadSlice<V>& slice) {
        is_kept = slice.end <= slice.first + UNROLL * team_size(slice.teams);
    }
};
