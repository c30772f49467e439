// Σg·x̂ and Σg over each part of each channel, through all images, where g is the gradient before the activation.
#include "normalization/terms.cuh"

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL parameter_sums(const Element<F>* dy, const Element<F>* x, const R* gamma, const R* beta, const R* mean,
                      const R* spread, R* of_gamma, R* of_beta, Layer<I> sweep, R p, R q, R r, R eps) {
    Share<F, false> share(sweep, false);
    Terms<F> terms = {dy, x, gamma, beta, mean, spread, sweep, {u32(sweep.function), p, q, r}, eps};

    auto total = share.template sum<2>([&](I offset, Sums<R, 2>& sums) {
        I statistic = (offset / sweep.image * sweep.lines + share.line) / sweep.unit;
        auto [normalized, scale, gated] = terms.at(offset, terms.center(statistic), terms.invstd(statistic));
        EACH(lane, F::LANES) sums.merge({{gated[lane] * normalized[lane], gated[lane]}});
    });
    sweep.tile.reduce(total);
    if (!share.leads()) return;
    I place = place_of_sum<2>(sweep, share.part, 0, share.line);
    if (of_gamma) of_gamma[place] = total[0];
    if (of_beta) of_beta[place] = total[1];
}
