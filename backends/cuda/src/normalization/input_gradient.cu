// dx = (dy − mean(dy) − x̂ · mean(dy · x̂)) · invstd · weight. Inference has no `x` and no `sums`, and leaves out both means.
#include "normalization/layer.cuh"

template <class F, bool ACROSS, class R = Real<F>>
KERNEL input_gradient(const Element<F>* dy, const Element<F>* x, Element<F>* dx, const R* mean, const R* invstd,
                      const R* variance, const R* weight, const R* sums, Layer<Index<F>> sweep, R eps) {
    Share<F, ACROSS> share(sweep, true);
    if (!share.exists()) return;
    constexpr int CHANNELS = Share<F, ACROSS>::CHANNELS;

    R center[CHANNELS], scale[CHANNELS], through_mean[CHANNELS], through_variance[CHANNELS];
    EACH(c, CHANNELS) {
        Index<F> channel = share.line + c;
        R spread = invstd_of(invstd, variance, eps, channel);
        center[c] = sums ? mean[channel] : 0;
        scale[c] = spread * read_or(weight, channel, R(1));
        through_mean[c] = read_or(sums, channel, R(0));
        through_variance[c] = sums ? sums[sweep.lines + channel] * spread : 0;
    }

    share.each_batch([&](const Batch<Index<F>>& offsets, int taken) {
        Batch<Lanes<F>> gradients = load_batch<F>(dy, offsets), values = {};
        if (x) values = load_batch<F>(x, offsets);
        EACH(k, BATCH) {
            Lanes<F, R> result;
            EACH(lane, F::LANES) {
                int c = share.channel_of(lane);
                R lost = through_mean[c] + (widen(values[k][lane]) - center[c]) * through_variance[c];
                result[lane] = (widen(gradients[k][lane]) - lost) * scale[c];
            }
            if (k < taken) store<F>(dx + offsets[k], result);
        }
    });
}
