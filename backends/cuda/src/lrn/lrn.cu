// out = x · base^−beta, where base = k + weight · Σx² over a window. With a `dy`, its gradient. A thread has one element.
#include "include/divisor.cuh"
#include "include/tile.cuh"

template <class I>
struct Windows {
    struct {
        Divisor<I> length, inner;
    } axes[3];
    I before, after, items;

    // Calls `visit(offset)` for the elements from `back` before `center` to `ahead` after it.
    template <class Visit>
    INLINE void each_around(I center, I back, I ahead, Visit visit) const {
        I counts[3], first = center;
        EACH(axis, 3) {
            I slab = center / axes[axis].inner, own = axes[axis].length.split_off(slab);
            first -= lesser(back, own) * axes[axis].inner.value;
            counts[axis] = lesser(back, own) + 1 + lesser(ahead, axes[axis].length.value - 1 - own);
        }
        ONE_BY_ONE for (I d = 0; d < counts[0]; ++d) ONE_BY_ONE for (I h = 0; h < counts[1]; ++h) {
            I row = first + d * axes[0].inner.value + h * axes[1].inner.value;
            ONE_BY_ONE for (I w = 0; w < counts[2]; ++w) visit(row + w * axes[2].inner.value);
        }
    }
};

template <class R>
OUT_OF_LINE R power(R base, R beta) {
    // Every model's.
    return beta == R(0.75) ? 1 / (sqrt(base) * sqrt(sqrt(base))) : pow(base, -beta);
}

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL lrn(const Element<F>* x, const Element<F>* dy, Element<F>* out, Windows<I> sizes, R weight, R beta, R k) {
    I own = I(blockIdx.x) * THREADS + threadIdx.x;
    if (own >= sizes.items) return;
    auto base_at = [&](I center) {
        R sum = 0;
        sizes.each_around(center, sizes.before, sizes.after, [&](I at) { sum += widen(x[at]) * widen(x[at]); });
        return k + weight * sum;
    };

    R result = widen(dy ? dy[own] : x[own]) * power(base_at(own), beta);
    if (dy) {
        // The element also moves the result of each window that holds it.
        R through_sums = 0;
        sizes.each_around(own, sizes.after, sizes.before, [&](I at) {
            R base = base_at(at);
            through_sums += widen(dy[at]) * widen(x[at]) * (power(base, beta) / base);
        });
        result -= 2 * weight * beta * widen(x[own]) * through_sums;
    }
    convert(out[own], result);
}
