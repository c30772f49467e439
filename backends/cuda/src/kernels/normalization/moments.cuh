// The moments of a thread's vectors, and their place among the partial results.
#pragma once
#include "include/segments.cuh"
#include "normalization/welford.cuh"

// Each batch gets the two-pass algorithm in registers, and is then merged into the total. Unless the norm
// `is_centered`, the mean is taken to be 0. `read(offsets, valid)` gives a batch.
template <class V, bool ACROSS_SEGMENTS, class Read>
INLINE auto moments_of(const ThreadSlice<V, ACROSS_SEGMENTS>& slice, bool is_centered, Read read) {
    using R = Real<V>;
    constexpr int SEGMENTS = ThreadSlice<V, ACROSS_SEGMENTS>::SEGMENTS, LANES_PER_SEGMENT = V::LANES / SEGMENTS;

    Moments<R, SEGMENTS> total = {};
    slice.for_each_batch([&](const Batch<Index<V>>& offsets, int valid) {
        auto values = read(offsets, valid);
        Moments<R, SEGMENTS> batch = {R(valid * LANES_PER_SEGMENT)};
        FOR_UNROLLED(c, SEGMENTS) {
            // Σ f(value − center) over this segment's values.
            auto sum = [&](auto f) {
                R result = 0;
                FOR_UNROLLED(k, UNROLL) {
                    FOR_UNROLLED(lane, LANES_PER_SEGMENT) {
                        if (k < valid) {
                            result += f(widen(values[k])[c + lane] - batch.center[c]);
                        }
                    }
                }
                return result;
            };
            // The first center is a sample, and later ones are the mean so far.
            R sample = widen(values[0][c]);
            batch.center[c] = is_centered && total.count == 0 && is_finite(sample) ? sample : total.center[c];
            R mean = is_centered ? sum([](R value) { return value; }) * reciprocal(batch.count) : 0;
            batch.residue[c] = mean;
            batch.m2[c] = sum([&](R value) { return (value - mean) * (value - mean); });
            if (batch.m2[c] == infinity()) {
                batch.m2[c] =
                    -sum([&](R value) { return (value - mean) * OVERFLOW_SCALE * ((value - mean) * OVERFLOW_SCALE); });
            }
        }
        total.merge(batch);
    });
    return total;
}

template <class R, int N, class Slice>
INLINE void write_moments(const Moments<R, N>& moments, R* partials, const Slice& slice) {
    FOR_UNROLLED(c, N) {
        partials[partial_offset<3>(slice.segments, slice.split, 0, slice.segment + c)] = moments.center[c];
        partials[partial_offset<3>(slice.segments, slice.split, 1, slice.segment + c)] = moments.residue[c];
        partials[partial_offset<3>(slice.segments, slice.split, 2, slice.segment + c)] = moments.m2[c];
    }
}

// This thread's share of the splits of `segment`, merged.
template <class V, class Params, class R = Real<V>, class I = Index<V>>
INLINE Moments<R, 1> merge_moments(const R* partials, const Params& params, I segment) {
    const auto& segments = params.segments;
    Moments<R, 1> total = {};
    for_each_split(params, segment, [&](I split) {
        auto partial = [&](int value) { return partials[partial_offset<3>(segments, split, value, segment)]; };
        I vectors = minimum(segments.split_length, segments.length - split * segments.split_length);
        total.merge({R(vectors * V::LANES), {partial(0)}, {partial(1)}, {partial(2)}});
    });
    return total;
}
