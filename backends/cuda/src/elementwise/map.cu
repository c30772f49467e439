// out = activation(a ∘ alpha·b). An input that is broadcast along the lanes comes as `a_each` or `b_each`.
#include "include/activation.cuh"
#include "include/dims.cuh"

// For the activation's GRADIENT, `a` is dy and `b` is x. ALONE has no `b`.
enum Algorithm { ADD, SUB, MUL, DIV, MAX, MIN, GRADIENT, ALONE };

template <class I>
struct Mapping {
    Dims<I> all;
    I algorithm, function;
};

template <class F>
INLINE Lanes<F> fetch(const Element<F>* along, const Element<F>* each, Index<F> offset) {
    Lanes<F> lanes = {};
    if (along) lanes = load<F>(along + offset);
    if (each) EACH(lane, F::LANES) lanes[lane] = each[offset];
    return lanes;
}

template <class R>
OUT_OF_LINE R combined(u32 algorithm, R a, R b) {
    return algorithm == DIV ? a / b : algorithm == MAX ? max_or_nan(a, b) : -max_or_nan(-a, -b);
}

template <class F, class R = Real<F>, class E = Element<F>>
KERNEL map(const E* a, const E* b, const E* a_each, const E* b_each, E* out, Mapping<Index<F>> sizes, R p, R q, R r,
           R alpha) {
    constexpr int BATCH = 2;
    Index<F> first = Index<F>(blockIdx.x) * BATCH * THREADS + threadIdx.x;
    Lanes<F> loaded[BATCH][2];
    EACH(k, BATCH) {
        auto offsets = sizes.all.offsets(lesser<Index<F>>(first + k * THREADS, sizes.all.items - 1));
        loaded[k][0] = fetch<F>(a, a_each, offsets.from);
        loaded[k][1] = fetch<F>(b, b_each, offsets.to);
    }

    Activation<R> activation = {u32(sizes.function), p, q, r};
    u32 algorithm = sizes.algorithm;
    EACH(k, BATCH) {
        Lanes<F, R> x = widen(loaded[k][0]), y = widen(loaded[k][1]);
        if (algorithm <= SUB) EACH(lane, F::LANES) x[lane] += (algorithm == SUB ? -alpha : alpha) * y[lane];
        else if (algorithm == MUL) EACH(lane, F::LANES) x[lane] *= alpha * y[lane];
        else if (algorithm <= MIN) EACH(lane, F::LANES) x[lane] = combined(algorithm, x[lane], alpha * y[lane]);
        x = algorithm == GRADIENT ? activation.gradient(y, x) : activation.of(x);
        if (first + k * THREADS < sizes.all.items) store<F>(out + (first + k * THREADS) * F::LANES, x);
    }
}
