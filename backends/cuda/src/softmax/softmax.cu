// Softmax of each line: one pass for its maximum and the sum of its exponentials together, and one to write it.
#include "softmax/lines.cuh"

// The maximum is finite until it meets +∞, so that a stretch of −∞ adds 0, and not NaN.
template <class R>
struct Exponentials {
    R largest, sum;

    INLINE void raise(R value) {
        if (!(value > largest)) return;
        sum *= exp(largest - value);
        largest = value;
    }

    INLINE void merge(const Exponentials& other) {
        raise(other.largest);
        sum += other.sum * exp(other.largest - largest);
    }
};

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL softmax(const Element<F>* x, Element<F>* y, R* sums, Lines<I> sweep) {
    Share<F, false> share(sweep, y != nullptr);
    auto sum = [&](I part, int which) -> R& { return sums[place_of_sum<2>(sweep, part, which, share.line)]; };

    Exponentials<R> total = {R(sizeof(R) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023), 0};
    if (y && sums) {
        share.each_part([&](I part) { total.merge({sum(part, 0), sum(part, 1)}); });
    } else {
        share.each_batch([&](const Batch<I>& offsets, int taken) {
            auto values = load_batch<F>(x, offsets);
            R largest = total.largest, batch = 0;
            EACH(k, BATCH) EACH(lane, F::LANES) largest = max_or_nan(largest, widen(values[k][lane]));
            total.raise(largest);
            EACH(k, BATCH) EACH(lane, F::LANES) batch += k < taken ? exp(widen(values[k][lane]) - total.largest) : 0;
            total.sum += batch;
        });
    }
    sweep.tile.reduce_for_all(total);
    if (!y) {
        if (share.leads()) sum(share.part, 0) = total.largest, sum(share.part, 1) = total.sum;
        return;
    }

    R of_sum = sweep.is_log ? log(total.sum) : 1 / total.sum;
    share.each_position([&](I offset) {
        Lanes<F, R> values = widen(load<F>(x + offset));
        EACH(lane, F::LANES) {
            R below = values[lane] - total.largest;
            values[lane] = sweep.is_log ? below - of_sum : exp(below) * of_sum;
        }
        store<F>(y + offset, values);
    });
}
