// With g the gradient before the activation, times gamma: dx = (g − mean(g) − x̂ · mean(g · x̂)) · invstd along each line.
// Moving statistics leave out both means.
#include "normalization/terms.cuh"

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL lines_gradient(const Element<F>* dy, const Element<F>* x, Element<F>* dx, const R* gamma, const R* beta,
                      const R* mean, const R* spread, R* sums, Layer<I> sweep, R p, R q, R r, R eps) {
    Share<F, false> share(sweep, dx != nullptr);
    Terms<F> terms = {dy, x, gamma, beta, mean, spread, sweep, {u32(sweep.function), p, q, r}, eps};
    I line = share.exists() ? share.line : 0;
    R center = terms.center(line), invstd = terms.invstd(line);
    auto sum = [&](I part, int which) -> R& { return sums[place_of_sum<2>(sweep, part, which, line)]; };

    Sums<R, 2> total = {};
    if (dx && sums) {
        share.each_part([&](I part) { EACH(which, 2) total[which] += sum(part, which); });
    } else if (sweep.is_own) {
        total = share.template sum<2>([&](I offset, Sums<R, 2>& sums) {
            auto [normalized, scale, gated] = terms.at(offset, center, invstd);
            EACH(lane, F::LANES) sums.merge({{gated[lane] * scale[lane], gated[lane] * scale[lane] * normalized[lane]}});
        });
    }
    sweep.tile.reduce_for_all(total);
    if (!dx) {
        if (share.leads()) EACH(which, 2) sum(share.part, which) = total[which];
        return;
    }

    R count = sweep.positions * F::LANES, through_mean = sweep.is_centered ? total[0] / count : 0;
    R through_variance = total[1] / count;
    share.each_position([&](I offset) {
        auto [normalized, scale, gated] = terms.at(offset, center, invstd);
        EACH(lane, F::LANES) {
            R lost = sweep.is_own ? through_mean + normalized[lane] * through_variance : 0;
            gated[lane] = (gated[lane] * scale[lane] - lost) * invstd;
        }
        store<F>(dx + offset, gated);
    });
}
