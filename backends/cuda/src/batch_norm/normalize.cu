// y = (x − mean) / sqrt(variance + eps) · weight + bias. Without a variance, the weight is the whole scale.
#include "batch_norm/sweep.cuh"

template <class F, bool ACROSS, class R = Real<F>>
KERNEL normalize(const Element<F>* x, Element<F>* y, const R* mean, const R* variance, const R* weight, const R* bias,
                 R* save_mean, R* save_invstd, Sweep<Index<F>> sweep, R eps) {
    Share<F, ACROSS> share(sweep, true);
    if (!share.exists()) return;
    constexpr int CHANNELS = Share<F, ACROSS>::CHANNELS;

    R center[CHANNELS], invstd[CHANNELS], scale[CHANNELS], shift[CHANNELS];
    EACH(c, CHANNELS) {
        center[c] = mean[share.channel + c];
        invstd[c] = invstd_of<R>(nullptr, variance, eps, share.channel + c);
        scale[c] = invstd[c] * read_or(weight, share.channel + c, R(1));
        shift[c] = read_or(bias, share.channel + c, R(0));
    }
    if (share.part == 0 && share.leads()) {
        if (save_mean) EACH(c, CHANNELS) save_mean[share.channel + c] = center[c];
        if (save_invstd) EACH(c, CHANNELS) save_invstd[share.channel + c] = invstd[c];
    }

    share.each_batch([&](const Batch<Index<F>>& offsets, int taken) {
        auto values = load_batch<F>(x, offsets);
        EACH(k, BATCH) {
            Lanes<F, R> result;
            EACH(lane, F::LANES) {
                int c = share.channel_of(lane);
                result[lane] = (widen(values[k][lane]) - center[c]) * scale[c] + shift[c];
            }
            if (k < taken) store<F>(y + offsets[k], result);
        }
    });
}
