// The moments of each part of each channel. A batch is summed twice in registers: for its mean, and then its squares.
#include "batch_norm/sweep.cuh"
#include "batch_norm/welford.cuh"

template <class F, bool ACROSS>
KERNEL moments(const Element<F>* x, Real<F>* sums, Sweep<Index<F>> sweep) {
    using R = Real<F>;
    Share<F, ACROSS> share(sweep, false);
    constexpr int CHANNELS = Share<F, ACROSS>::CHANNELS, RUN = F::LANES / CHANNELS;

    Moments<R, CHANNELS> total = {};
    share.each_batch([&](const Batch<Index<F>>& offsets, int taken) {
        auto values = load_batch<F>(x, offsets);
        Moments<R, CHANNELS> batch = {R(taken * RUN)};
        EACH(c, CHANNELS) {
            // Sums `term(value − center)` over this channel's values.
            auto sum = [&](auto term) {
                R result = 0;
                EACH(k, BATCH) EACH(r, RUN) {
                    if (k < taken) result += term(widen(values[k][c + r]) - batch.center[c]);
                }
                return result;
            };
            R sample = widen(values[0][c]);
            batch.center[c] = total.count == 0 && is_finite(sample) ? sample : total.center[c];
            R mean = batch.residue[c] = sum([](R value) { return value; }) * reciprocal(batch.count);
            batch.squares[c] = sum([&](R value) { return (value - mean) * (value - mean); });
            if (batch.squares[c] == infinity()) {
                batch.squares[c] = -sum([&](R value) { return (value - mean) * SHRINK * ((value - mean) * SHRINK); });
            }
        }
        total.merge(batch);
    });

    sweep.tile.reduce(total);
    if (!share.leads()) return;
    EACH(c, CHANNELS) {
        sums[place_of_sum<3>(sweep, share.part, 0, share.channel + c)] = total.center[c];
        sums[place_of_sum<3>(sweep, share.part, 1, share.channel + c)] = total.residue[c];
        sums[place_of_sum<3>(sweep, share.part, 2, share.channel + c)] = total.squares[c];
    }
}
