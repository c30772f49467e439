// Merges the moments of each channel, moves the running statistics, and leaves the coefficients for `normalize`.
#include "normalization/measure.cuh"

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL statistics(const R* weight, const R* bias, R* sums, R* running_mean, R* running_var, R* save_mean,
                  R* save_invstd, R* save_variance, Parts<I> sizes, R retention, R momentum, R eps) {
    I channel = sizes.tile.team(blockIdx.x);
    Moments<R, 1> total = {};
    for (I part = sizes.tile.member(); part < sizes.parts && channel < sizes.lines; part += sizes.tile.members()) {
        total.merge(read_moments(sums, sizes, part, channel, lesser(sizes.part, sizes.count - part * sizes.part)));
    }
    sizes.tile.reduce(total);
    if (channel >= sizes.lines || sizes.tile.member() != 0) return;

    R count = sizes.count;
    auto [mean, variance, invstd] = Statistics(total, count, eps, true);
    if (running_mean) {
        running_mean[channel] = retention * running_mean[channel] + momentum * mean;
        running_var[channel] = retention * running_var[channel] + momentum * (count / (count - 1)) * variance;
    }
    if (save_mean) save_mean[channel] = mean;
    if (save_invstd) save_invstd[channel] = invstd;
    if (save_variance) save_variance[channel] = variance;

    R scale = invstd * read_or(weight, channel, R(1));
    sums[channel] = total.center[0];
    sums[sizes.lines + channel] = scale;
    sums[2 * sizes.lines + channel] = read_or(bias, channel, R(0)) - scaled_residue(total, scale);
}
