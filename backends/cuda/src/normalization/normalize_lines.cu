// Measures a line and normalizes it, where gamma and beta vary along it. `records` are [images][2][channels].
#include "include/activation.cuh"
#include "normalization/measure.cuh"

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL normalize_lines(const Element<F>* x, Element<F>* y, const R* gamma, const R* beta, R* sums, R* save_mean,
                       R* save_spread, R* records, Layer<I> sweep, R p, R q, R r, R eps) {
    Share<F, false> share(sweep, y != nullptr);
    Moments<R, 1> total = {};
    if (y && sums) {
        share.each_part([&](I part) {
            I positions = lesser(sweep.part, sweep.positions - part * sweep.part);
            total.merge(read_moments(sums, sweep, part, share.line, positions * F::LANES));
        });
    } else {
        total = measure(share, x, sweep.is_centered);
    }
    sweep.tile.reduce_for_all(total);
    if (!y) {
        if (share.leads()) write_moments(total, sums, sweep, share.part, share.line);
        return;
    }

    Statistics<R> own(total, sweep.positions * F::LANES, eps, sweep.spares_equal_values);
    if (share.part == 0 && share.leads()) {
        if (save_mean) save_mean[share.line] = own.mean;
        if (save_spread) save_spread[share.line] = sweep.is_invstd ? own.invstd : own.variance;
        I record = 2 * share.line - share.column;
        if (records) records[record] = own.mean, records[record + sweep.width.value] = own.variance;
    }

    Activation<R> activation = {u32(sweep.function), p, q, r};
    R lost = scaled_residue(total, own.invstd);
    share.each_position([&](I offset) {
        Lanes<F, R> values = widen(load<F>(x + offset));
        auto scale = load_parameter<F>(gamma, sweep, offset, R(1)), shift = load_parameter<F>(beta, sweep, offset, R(0));
        EACH(lane, F::LANES) {
            values[lane] = ((values[lane] - total.center[0]) * own.invstd - lost) * scale[lane] + shift[lane];
        }
        store<F>(y + offset, activation.of(values));
    });
}
