// A thread has one result, or every `parts`-th term of one, or merges the parts of one.
#include "products/product.cuh"

template <class F, class T = Element<F>, class R = Real<F>, class I = Index<F>>
KERNEL direct(const T* left, const T* right, T* out, const T* bias, const T* residual, R* partial, Product<I> sizes, R a, R b,
              R c, R alpha, R beta) {
    I item = I(blockIdx.x) * THREADS + threadIdx.x, parts = sizes.parts.value, results = sizes.results.value;
    if (item >= (sizes.merges ? results : results * parts)) return;
    I result = item, part = item;
    if (sizes.right_by_terms && !sizes.merges) {
        part = sizes.parts.split_off(result);
    } else {
        result = sizes.results.split_off(part);
    }

    Place<I> own = place_of(sizes.outer, result, sizes.start);
    R sum = 0;
    if (sizes.merges) {
        for (part = 0; part < parts; ++part) sum += partial[part * results + result];
    } else {
        const Digit<I>& fastest = sizes.depth_digits[0];
        for (I term = part; term < sizes.depth;) {
            // Along the fastest digit there is nothing to divide.
            Place<I> at = place_of(sizes.depth_digits, term, own);
            for (I end = (term / fastest.size + 1) * fastest.size.value; term < end; term += parts) {
                sum += widen(sizes.read_left(left, at.left, at.z, at.y, at.x)) * widen(right[signed_offset(at.right)]);
                at = fastest.moved(at, parts);
            }
        }
        if (parts > 1) {
            partial[part * results + result] = sum;
            return;
        }
    }
    Finish<T, R>{out, bias, residual, {u32(sizes.function), a, b, c}, alpha, beta}.write(sum, own.out, own.bias, own.residual);
}
