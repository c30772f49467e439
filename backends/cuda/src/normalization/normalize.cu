// y = activation((x − mean) / sqrt(variance + eps) · weight + bias). Without a variance, the weight is the whole scale.
#include "include/activation.cuh"
#include "normalization/layer.cuh"

template <class F, bool ACROSS, class R = Real<F>>
KERNEL normalize(const Element<F>* x, Element<F>* y, const R* mean, const R* variance, const R* weight, const R* bias,
                 R* save_mean, R* save_spread, Layer<Index<F>> sweep, R p, R q, R r, R eps) {
    Share<F, ACROSS> share(sweep, true);
    if (!share.exists()) return;
    constexpr int CHANNELS = Share<F, ACROSS>::CHANNELS;

    R center[CHANNELS], invstd[CHANNELS], scale[CHANNELS], shift[CHANNELS];
    EACH(c, CHANNELS) {
        center[c] = mean[share.column + c];
        invstd[c] = invstd_of<R>(nullptr, variance, eps, share.column + c);
        scale[c] = invstd[c] * read_or(weight, share.column + c, R(1));
        shift[c] = read_or(bias, share.column + c, R(0));
    }
    if (share.part == 0 && share.leads()) EACH(c, CHANNELS) {
        if (save_mean) save_mean[share.line + c] = center[c];
        if (save_spread) save_spread[share.line + c] = sweep.is_invstd ? invstd[c] : variance[share.column + c];
    }

    auto affine = [&](const Lanes<F>& values) {
        Lanes<F, R> result;
        EACH(lane, F::LANES) {
            int c = share.channel_of(lane);
            result[lane] = (widen(values[lane]) - center[c]) * scale[c] + shift[c];
        }
        return result;
    };
    if (sweep.function > RELU) {
        Activation<R> activation = {u32(sweep.function), p, q, r};
        return share.each_position([&](Index<F> at) { store<F>(y + at, activation.of(affine(load<F>(x + at)))); });
    }
    Activation<R> activation = {sweep.function == RELU, p};
    share.each_batch([&](const Batch<Index<F>>& offsets, int taken) {
        auto values = load_batch<F>(x, offsets);
        EACH(k, BATCH) {
            if (k < taken) store<F>(y + offsets[k], activation.of(affine(values[k])));
        }
    });
}
