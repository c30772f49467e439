// Merges the moments of each channel, moves the running statistics, and leaves the coefficients for `normalize`.
#include "batch_norm/sweep.cuh"
#include "batch_norm/welford.cuh"

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL statistics(const R* weight, const R* bias, R* sums, R* running_mean, R* running_var, R* save_mean,
                  R* save_invstd, Parts<I> sizes, R retention, R momentum, R eps) {
    I channel = sizes.tile.team(blockIdx.x);
    auto sum = [&](I part, int which) -> R& { return sums[place_of_sum<3>(sizes, part, which, channel)]; };

    Moments<R, 1> total = {};
    for (I part = sizes.tile.member(); part < sizes.parts && channel < sizes.channels; part += sizes.tile.members()) {
        R count = lesser(sizes.part, sizes.count - part * sizes.part);
        total.merge({count, {sum(part, 0)}, {sum(part, 1)}, {sum(part, 2)}});
    }
    sizes.tile.reduce(total);
    if (channel >= sizes.channels || sizes.tile.member() != 0) return;

    R mean = total.center[0] + total.residue[0], squares = total.squares[0], count = sizes.count;
    R variance = squares / count, invstd = 1 / sqrt(variance + eps);
    if (squares < 0) {
        invstd = SHRINK / sqrt(-variance);
        variance = -variance / SHRINK / SHRINK;
    }
    // As in PyTorch, a constant channel trained with an eps of 0 gets 0.
    if (variance == 0 && eps == 0) invstd = 0;

    if (running_mean) {
        running_mean[channel] = retention * running_mean[channel] + momentum * mean;
        running_var[channel] = retention * running_var[channel] + momentum * (count / (count - 1)) * variance;
    }
    if (save_mean) save_mean[channel] = mean;
    if (save_invstd) save_invstd[channel] = invstd;

    R scale = invstd * read_or(weight, channel, R(1));
    sum(0, 0) = total.center[0];
    sum(0, 1) = scale;
    // An infinite scale must not turn a residue of 0 into NaN.
    sum(0, 2) = read_or(bias, channel, R(0)) - (total.residue[0] == 0 ? 0 : total.residue[0] * scale);
}
