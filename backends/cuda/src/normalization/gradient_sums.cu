// Σdy and Σdy·(x − mean) over each part of each channel.
#include "normalization/layer.cuh"

template <class F, bool ACROSS, class R = Real<F>>
KERNEL gradient_sums(const Element<F>* dy, const Element<F>* x, const R* mean, R* sums, Layer<Index<F>> sweep) {
    Share<F, ACROSS> share(sweep, false);
    constexpr int CHANNELS = Share<F, ACROSS>::CHANNELS;

    R center[CHANNELS];
    EACH(c, CHANNELS) center[c] = share.exists() ? mean[share.line + c] : 0;

    using Pairs = Sums<R, 2 * CHANNELS>;
    Pairs total = {};
    share.each_batch([&](const Batch<Index<F>>& offsets, int taken) {
        auto gradients = load_batch<F>(dy, offsets), values = load_batch<F>(x, offsets);
        // Summed apart first, so that the total is rounded once a batch.
        Pairs batch = {};
        EACH(k, BATCH) EACH(lane, F::LANES) {
            int c = share.channel_of(lane);
            if (k >= taken) continue;
            batch[2 * c] += widen(gradients[k][lane]);
            batch[2 * c + 1] += widen(gradients[k][lane]) * (widen(values[k][lane]) - center[c]);
        }
        total.merge(batch);
    });

    sweep.tile.reduce(total);
    if (!share.leads()) return;
    EACH(which, 2) EACH(c, CHANNELS) {
        sums[place_of_sum<2>(sweep, share.part, which, share.line + c)] = total[2 * c + which];
    }
}
