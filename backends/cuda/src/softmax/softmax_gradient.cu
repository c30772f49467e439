// dx = y · (dy − Σdy·y) along each line, or for the logarithm dx = dy − exp(y) · Σdy.
#include "softmax/lines.cuh"

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL softmax_gradient(const Element<F>* dy, const Element<F>* y, Element<F>* dx, R* sums, Lines<I> sweep) {
    Share<F, false> share(sweep, dx != nullptr);

    Sums<R, 1> total = {};
    if (dx && sums) {
        share.each_part([&](I part) { total[0] += sums[place_of_sum<1>(sweep, part, 0, share.line)]; });
    } else {
        share.each_batch([&](const Batch<I>& offsets, int taken) {
            auto gradients = load_batch<F>(dy, offsets), values = load_batch<F>(y, offsets);
            R batch = 0;
            EACH(k, BATCH) EACH(lane, F::LANES) {
                if (k < taken) batch += widen(gradients[k][lane]) * (sweep.is_log ? 1 : widen(values[k][lane]));
            }
            total[0] += batch;
        });
    }
    sweep.tile.reduce_for_all(total);
    if (!dx) {
        if (share.leads()) sums[place_of_sum<1>(sweep, share.part, 0, share.line)] = total[0];
        return;
    }

    share.each_position([&](I offset) {
        Lanes<F, R> gradients = widen(load<F>(dy + offset)), values = widen(load<F>(y + offset));
        EACH(lane, F::LANES) {
            R gradient = gradients[lane], value = values[lane];
            gradients[lane] = sweep.is_log ? gradient - exp(value) * total[0] : value * (gradient - total[0]);
        }
        store<F>(dx + offset, gradients);
    });
}
