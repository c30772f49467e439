// Adds up [parts][2][lines], and sets `first` and `second` to the two weighted totals, plus what they retain of old values.
#include "normalization/layer.cuh"

template <class F, class R = Real<F>, class I = Index<F>>
KERNEL sum_parts(const R* sums, const R* old_first, const R* old_second, R* first, R* second, Parts<I> sizes,
                 R retention, R first_weight, R second_weight) {
    I line = sizes.tile.team(blockIdx.x);
    Sums<R, 2> total = sum_of_pairs(sums, sizes, line);
    if (line >= sizes.lines || sizes.tile.member() != 0) return;
    if (first) first[line] = retention * read_or(old_first, line, R(0)) + first_weight * total[0];
    if (second) second[line] = retention * read_or(old_second, line, R(0)) + second_weight * total[1];
}
