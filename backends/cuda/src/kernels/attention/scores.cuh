// What all attention kernels do to a score on its way through the online softmax.
#pragma once
#include "include/vector.cuh"

// What an element of the mask adds to its score. A boolean mask hides a key by 0.
template <class V>
INLINE Real<V> mask_bias(const Arguments<V>& args, Index<V> offset) {
    Real<V> mask = args.mask[signed_offset(offset)];
    return !args.params.mask_is_boolean ? mask : mask == 0 ? -infinity() : 0;
}

// The shift that is subtracted before `exp`: the maximum so far, or 0 while every score is masked, which avoids
// −∞ − −∞.
template <class R>
INLINE R softmax_shift(R max) {
    return max == -R(infinity()) ? 0 : max;
}

// What the weighted values are multiplied by in the end. A query that sees no key gives zeros.
INLINE float softmax_normalizer(float sum) {
    return sum == 0 ? 0 : 1 / sum;
}
