// A team of threads reduces one split of one result's elements. Its ranks take the vectors in turn, each into a
// partial result of its own, and those are then merged in a tree.
#include "include/dims.cuh"
#include "include/numbers.cuh"
#include "include/teams.cuh"

template <class V>
struct Partial {
    using R = Real<V>;

    // The sum, the product, the extreme or the mean.
    R value;
    // The sum of the exponentials, or of the squared deviations.
    R extra;
    // The number of elements, or for an extreme 1 plus its index. It is 0 while there are none.
    Index<V> count;
    u32 reducer;

    INLINE bool seeks_max() const {
        return reducer == REDUCER_MAX || reducer == REDUCER_ARGMAX || reducer == REDUCER_ANY;
    }

    INLINE bool seeks_extreme() const {
        return seeks_max() || reducer == REDUCER_MIN || reducer == REDUCER_ARGMIN || reducer == REDUCER_ALL;
    }

    INLINE static Partial of(u32 reducer, R x, Index<V> index) {
        Partial one = {x, 1, 1, reducer};
        if (one.seeks_extreme()) {
            one.count += index;
        }
        if (reducer == REDUCER_ANY || reducer == REDUCER_ALL) {
            one.value = x != 0;
        }
        if constexpr (!IS_INTEGER<R>) {
            one.value = reducer == REDUCER_NORM1 ? fabs(x) : reducer == REDUCER_NORM2 ? x * x : one.value;
            // This is NaN for an infinite element.
            one.extra = reducer == REDUCER_VARIANCE ? x - x : 1;
        }
        return one;
    }

    INLINE void merge(const Partial& other) {
        if (count == 0 || other.count == 0) {
            *this = count == 0 ? other : *this;
            return;
        }
        if (seeks_extreme()) {
            bool is_nan = value != value, other_is_nan = other.value != other.value;
            bool is_better = (seeks_max() ? other.value > value : other.value < value) || (other_is_nan && !is_nan);
            bool is_tied = other.value == value || (other_is_nan && is_nan);
            *this = is_better || (is_tied && other.count < count) ? other : *this;
            return;
        }
        Index<V> earlier = count;
        count += other.count;
        if constexpr (!IS_INTEGER<R>) {
            R rise = other.value - value;
            if (reducer == REDUCER_LOGSUMEXP) {
                R factor = other.value == value ? 1 : exp(-fabs(rise));
                extra = rise > 0 ? extra * factor + other.extra : extra + other.extra * factor;
                value = rise > 0 ? other.value : value;
                return;
            }
            // The pairwise update of Chan, Golub and LeVeque.
            if (reducer == REDUCER_VARIANCE) {
                R share = R(other.count) / R(count);
                extra += other.extra + rise * rise * share * R(earlier);
                value = is_finite(rise) ? value + rise * share : value + other.value;
                return;
            }
        }
        value = reducer == REDUCER_PRODUCT ? times(value, other.value) : plus(value, other.value);
    }

    INLINE R result(R divisor) const {
        if constexpr (!IS_INTEGER<R>) {
            switch (reducer) {
            case REDUCER_SUM:
                return value / divisor;
            case REDUCER_NORM2:
                return sqrt(value);
            case REDUCER_LOGSUMEXP:
                return value + log(extra);
            case REDUCER_VARIANCE:
                return extra / divisor;
            }
        }
        return value;
    }
};

// The vectors that a thread loads before it uses any.
constexpr int UNROLL = 4;

// Whether a reducer folds elements into one plain number, with no count, index or second sum beside it.
INLINE bool is_plain(u32 reducer) {
    return reducer == REDUCER_SUM || reducer == REDUCER_NORM2 || reducer == REDUCER_MAX || reducer == REDUCER_MIN;
}

// Such a reducer's result for the first `valid` of some vectors. The choice among them is made once for all elements.
template <class V>
INLINE Partial<V> fold(u32 reducer, const Vector<V> (&vectors)[UNROLL], int valid) {
    using R = Real<V>;
    auto with = [&](R value, auto combine) {
        FOR_UNROLLED(k, UNROLL) {
            if (k < valid) {
                FOR_UNROLLED(lane, V::LANES) {
                    value = combine(value, widen(vectors[k][lane]));
                }
            }
        }
        return Partial<V>{value, 1, 1, reducer};
    };
    R first = widen(vectors[0][0]);
    switch (reducer) {
    case REDUCER_SUM:
        return with(-R(0), [](R sum, R x) { return plus(sum, x); });
    case REDUCER_NORM2:
        return with(0, [](R sum, R x) { return plus(sum, times(x, x)); });
    case REDUCER_MAX:
        return with(first, [](R max, R x) { return max_or_nan(max, x); });
    default:
        return with(first, [](R min, R x) { return min_or_nan(min, x); });
    }
}

template <class V>
KERNEL reduce_axes(Arguments<V> args) {
    using I = Index<V>;
    const auto& params = args.params;
    I split = team_index(params.teams, I(blockIdx.x));
    I result = params.results.divmod(split);
    bool has_work = split < params.splits;
    auto offsets = offsets_of(params.dims, result);
    auto* partials = reinterpret_cast<Partial<V>*>(args.partials);

    Partial<V> total = {0, 0, 0, u32(params.reducer)};
    I end = has_work ? minimum<I>(params.count, (split + 1) * params.per_split) : 0;
    I index = split * params.per_split + team_rank(params.teams), step = team_size(params.teams);
    auto load_vector = [&](I number) {
        return load<V>(args.input + signed_offset(I(offsets.first + offsets_of(params.reduced, number).first)));
    };
    if (!args.input) {
        for (; index < end; index += step) {
            total.merge(partials[result * params.count + index]);
        }
    } else if (is_plain(params.reducer)) {
        NO_UNROLL
        for (; index < end; index += UNROLL * step) {
            int valid = minimum<I>(((end - 1 - index) >> params.teams.rank_bits) + 1, UNROLL);
            Vector<V> vectors[UNROLL];
            FOR_UNROLLED(k, UNROLL) {
                vectors[k] = load_vector(k < valid ? index + k * step : index);
            }
            total.merge(fold<V>(params.reducer, vectors, valid));
        }
    } else {
        NO_UNROLL
        for (; index < end; index += step) {
            Vector<V> vector = load_vector(index);
            FOR_UNROLLED(lane, V::LANES) {
                total.merge(Partial<V>::of(params.reducer, widen(vector[lane]), index * V::LANES + lane));
            }
        }
    }
    team_reduce(params.teams, total);

    if (!has_work || team_rank(params.teams) != 0) {
        return;
    }
    if (!args.out) {
        partials[result * params.splits + split] = total;
        return;
    }
    args.out[signed_offset(offsets.second)] =
        total.result(from_halves<Real<V>>(params.divisor.low, params.divisor.high));
    write_if_present(args.mean, signed_offset(offsets.third), total.value);
    write_if_present(args.indices, signed_offset(offsets.third), i64(total.count) - 1);
}
