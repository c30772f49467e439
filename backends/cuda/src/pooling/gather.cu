// Each result from its box of terms: forward the taps of a window, and backward the windows over a place.
#include "pooling/axis.cuh"
#include "pooling/reduction.cuh"

template <class I>
struct Gather {
    Tile<I> tile;
    // Depth, height and width.
    Axis<I> axes[3];
    // The blocks of one part, and the items at one place.
    Divisor<I> groups, across;
    // An item is the same lanes at the same place in `repeats` images. There are teams only where that is 1.
    I items, images, repeats, parts, results, counts_padding;
    // The distances between places, between lanes, and between images.
    I pixel, term_lane, result_lane, term_image, result_image;
};

// The terms that one thread takes, in every image of its item.
template <class F, Mode MODE, class R = Real<F>, class I = Index<F>>
struct Box {
    static constexpr bool BACKWARD = MODE == MAX_GRADIENT || MODE == MEAN_GRADIENT;
    // The terms of a row that are loaded together. Lanes that are not packed are several loads already.
    static constexpr int BATCH = MODE != MAX_GRADIENT && (F::PACKED || F::LANES == 1) ? 3 : 1;

    const Gather<I>& sizes;
    // The result's place in its plane, as an offset and along each axis.
    I place, at[3];
    // All terms along each axis, and the number of this thread's first.
    Run<I> runs[3];
    I mine[3];

    // Takes the place off `number`.
    INLINE Box(const Gather<I>& sizes, I& number, I member) : sizes(sizes), place(number) {
        I plane = 1;
        EACH(inwards, 3) {
            int index = 2 - inwards;
            const Axis<I>& axis = sizes.axes[index];
            const Divisor<I>& side = BACKWARD ? axis.input : axis.output;
            at[index] = side.split_off(number);
            plane *= side.value;
            runs[index] = BACKWARD ? axis.windows_over(at[index]) : axis.taps(at[index]);
            mine[index] = member & (members(index) - 1);
            member >>= axis.member_bits;
        }
        place -= number * plane;
    }

    INLINE u32 members(int axis) const { return 1u << sizes.axes[axis].member_bits; }
    INLINE I term(int axis, I number) const { return runs[axis].first + number * runs[axis].step; }
    INLINE I side(int axis) const { return BACKWARD ? sizes.axes[axis].windows : sizes.axes[axis].input.value; }
    INLINE I row(I k, I j) const { return (term(0, k) * side(1) + term(1, j)) * side(2); }
    INLINE R count(int axis, I window) const { return sizes.axes[axis].count(window, sizes.counts_padding); }

    // If `divides`, each term is a window's gradient, which is shared among its taps.
    INLINE Reduction<F, MODE> reduce(const Element<F>* terms, const i64* indices, I base, bool divides) const {
        auto total = Reduction<F, MODE>::starting_at(row(0, 0) + term(2, 0));
        ONE_BY_ONE for (I k = mine[0]; k < runs[0].count; k += members(0)) {
            ONE_BY_ONE for (I j = mine[1]; j < runs[1].count; j += members(1)) {
                R rows = divides ? count(0, term(0, k)) * count(1, term(1, j)) : 1;
                ONE_BY_ONE for (I i = mine[2]; i < runs[2].count; i += BATCH * members(2)) {
                    auto exists = [&](int b) { return b == 0 || i + b * members(2) < runs[2].count; };
                    auto x = [&](int b) { return term(2, i + b * members(2)); };
                    auto offset = [&](int b) { return base + (row(k, j) + x(b)) * sizes.pixel; };
                    Lanes<F> values[BATCH];
                    EACH(b, BATCH) if (exists(b)) values[b] = load<F>(terms + offset(b), sizes.term_lane);

                    EACH(b, BATCH) if (exists(b)) {
                        if constexpr (MODE == MAX_GRADIENT) {
                            auto winners = load<F>(indices + offset(b), sizes.term_lane);
                            EACH(lane, F::LANES) total.take(lane, winners[lane] == i64(place) ? widen(values[b][lane]) : 0, 0);
                        } else {
                            R share = divides ? reciprocal(rows * count(2, x(b))) : 1;
                            EACH(lane, F::LANES) total.take(lane, widen(values[b][lane]) * share, row(k, j) + x(b));
                        }
                    }
                }
            }
        }
        return total;
    }
};

// An average is its sum times `scale`, unless that is 0: then each window has a divisor of its own.
template <class F, Mode MODE, class R = Real<F>, class I = Index<F>>
KERNEL gather(const Element<F>* terms, Element<F>* result, i64* indices, R* part_values, i64* part_indices,
              Gather<I> sizes, R scale) {
    I part = blockIdx.x, item = sizes.tile.team(sizes.groups.split_off(part));
    I image = lesser(item, sizes.items - 1), channel = sizes.across.split_off(image) * F::LANES;
    Box<F, MODE> box(sizes, image, part * sizes.tile.members() + sizes.tile.member());
    bool divides = MODE == MEAN_GRADIENT && scale == 0;
    if (MODE == MEAN && scale == 0) scale = 1 / (box.count(0, box.at[0]) * box.count(1, box.at[1]) * box.count(2, box.at[2]));

    image *= sizes.repeats;
    ONE_BY_ONE for (I end = lesser(image + sizes.repeats, sizes.images); image < end; ++image) {
        I base = image * sizes.term_image + channel;
        auto total = divides ? box.reduce(terms, indices, base, true) : box.reduce(terms, indices, base, false);
        if (sizes.tile.member_bits != 0) sizes.tile.reduce(total);
        if (item >= sizes.items || sizes.tile.member() != 0) return;

        if (MODE == MEAN || (MODE == MEAN_GRADIENT && !divides)) EACH(lane, F::LANES) total.values[lane] *= scale;
        I offset = part * sizes.results + image * sizes.result_image + box.place * sizes.pixel + channel;
        if (result) store<F>(result + offset, total.values, sizes.result_lane);
        if (part_values) store<F>(part_values + offset, total.values, sizes.result_lane);
        if constexpr (MODE == ARGMAX) {
            store<F>((part_indices ? part_indices : indices) + offset, total.places, sizes.result_lane);
        }
    }
}
