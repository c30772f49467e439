// Merges the sums of each channel into the gradients of its weight and bias, and leaves their means for `input_gradient`.
#include "batch_norm/sweep.cuh"

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL parameter_gradients(const R* invstd, const R* variance, R* sums, R* grad_weight, R* grad_bias, Parts<I> sizes,
                           R eps) {
    I channel = sizes.tile.team(blockIdx.x);
    auto sum = [&](I part, int which) -> R& { return sums[place_of_sum<2>(sizes, part, which, channel)]; };

    Sums<R, 2> total = {};
    for (I part = sizes.tile.member(); part < sizes.parts && channel < sizes.channels; part += sizes.tile.members()) {
        EACH(which, 2) total[which] += sum(part, which);
    }
    sizes.tile.reduce(total);
    if (channel >= sizes.channels || sizes.tile.member() != 0) return;

    // An empty batch has gradients of 0, whatever its statistics.
    R normalized = sizes.count == 0 ? 0 : total[1] * invstd_of(invstd, variance, eps, channel);
    if (grad_bias) grad_bias[channel] = total[0];
    if (grad_weight) grad_weight[channel] = normalized;
    sum(0, 0) = total[0] / R(sizes.count);
    sum(0, 1) = normalized / R(sizes.count);
}
