// The online softmax, with a team for each split of each row: one pass finds the maximum and the sum together, and a
// second writes the row.
#include "include/segments.cuh"
#include "softmax/online_softmax.cuh"

template <class V>
KERNEL softmax(Arguments<V> args) {
    using I = Index<V>;
    using R = Real<V>;
    const auto& params = args.params;
    ThreadSlice<V> slice(params, args.y != nullptr);
    auto partial = [&](I split, int value) -> R& {
        return args.partials[partial_offset<2>(params.segments, split, value, slice.segment)];
    };

    TwoPassInput<V> x = {args.x};
    auto total = OnlineSoftmax<V>::empty();
    if (args.y && args.partials) {
        for_each_split(params, slice.segment, [&](I split) { total.merge({partial(split, 0), partial(split, 1)}); });
    } else {
        slice.for_each_batch([&](const Batch<I>& offsets, int valid) {
            const auto& values = x.read(offsets);
            R max = total.max;
            FOR_UNROLLED(k, UNROLL) {
                FOR_UNROLLED(lane, V::LANES) {
                    max = max_or_nan(max, widen(values[k])[lane]);
                }
            }
            total.raise_max(max);
            R sum = 0;
            FOR_UNROLLED(k, UNROLL) {
                sum += k < valid ? total.sum_of(values[k]) : 0;
            }
            total.sum += sum;
        });
        x.end_first_pass(slice);
    }
    team_all_reduce(params.teams, total);
    if (!args.y) {
        if (slice.is_leader()) {
            partial(slice.split, 0) = total.max;
            partial(slice.split, 1) = total.sum;
        }
        return;
    }

    R normalizer = total.normalizer(params.is_log);
    slice.for_each_batch([&](const Batch<I>& offsets, int valid) {
        const auto& values = x.read(offsets);
        FOR_UNROLLED(k, UNROLL) {
            if (k < valid) {
                store<V>(args.y + offsets[k], total.normalized(widen(values[k]), normalizer, params.is_log));
            }
        }
    });
}
