// Merges the sums of each channel into the gradients of its weight and bias, and leaves their means for `input_gradient`.
#include "normalization/layer.cuh"

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL parameter_gradients(const R* invstd, const R* variance, R* sums, R* grad_weight, R* grad_bias, Parts<I> sizes,
                           R eps) {
    I channel = sizes.tile.team(blockIdx.x);
    Sums<R, 2> total = sum_of_pairs(sums, sizes, channel);
    if (channel >= sizes.lines || sizes.tile.member() != 0) return;

    // An empty batch has gradients of 0, whatever its statistics.
    R normalized = sizes.count == 0 ? 0 : total[1] * invstd_of(invstd, variance, eps, channel);
    if (grad_bias) grad_bias[channel] = total[0];
    if (grad_weight) grad_weight[channel] = normalized;
    sums[channel] = total[0] / R(sizes.count);
    sums[sizes.lines + channel] = normalized / R(sizes.count);
}
