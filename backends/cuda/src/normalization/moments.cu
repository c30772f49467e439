// The moments of each part of each channel.
#include "normalization/measure.cuh"

template <class F, bool ACROSS>
KERNEL moments(const Element<F>* x, Real<F>* sums, Layer<Index<F>> sweep) {
    Share<F, ACROSS> share(sweep, false);
    auto total = measure(share, x, true);
    sweep.tile.reduce(total);
    if (share.leads()) write_moments(total, sums, sweep, share.part, share.line);
}
