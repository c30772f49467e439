// What becomes of the terms of one result, in each of N lanes.
#pragma once
#include "include/tile.cuh"

enum Mode { MAX, ARGMAX, MEAN, MAX_GRADIENT, MEAN_GRADIENT };

template <class F, Mode MODE>
struct Reduction {
    using R = Real<F>;
    static constexpr bool IS_MAXIMUM = MODE == MAX || MODE == ARGMAX;

    Lanes<F, R> values;
    Array<Index<F>, MODE == ARGMAX ? F::LANES : 1> places;

    // `first` is the place of the first term of all, which wins if nothing is larger than −∞.
    INLINE static Reduction starting_at(Index<F> first) {
        Reduction empty = {};
        if (IS_MAXIMUM) EACH(lane, F::LANES) empty.values[lane] = -infinity();
        if constexpr (MODE == ARGMAX) EACH(lane, F::LANES) empty.places[lane] = first;
        return empty;
    }

    // Takes a term that lies after all those so far.
    INLINE void take(int lane, R value, Index<F> place) {
        if constexpr (MODE == ARGMAX) {
            if (value > values[lane] || value != value) values[lane] = value, places[lane] = place;
        } else {
            values[lane] = IS_MAXIMUM ? max_or_nan(values[lane], value) : values[lane] + value;
        }
    }

    // The first maximum wins, or else the last NaN.
    INLINE void merge(const Reduction& other) {
        EACH(lane, F::LANES) {
            R ours = values[lane], theirs = other.values[lane];
            if constexpr (MODE == ARGMAX) {
                bool later = other.places[lane] > places[lane];
                bool wins = theirs != theirs ? ours == ours || later : theirs > ours || (theirs == ours && !later);
                if (wins) values[lane] = theirs, places[lane] = other.places[lane];
            } else {
                take(lane, theirs, 0);
            }
        }
    }
};
