// dx = (g − mean(g) − x̂·mean(g·x̂))·invstd over each segment, where g is gamma times the gradient at the activation's
// input. A team has one split of one segment: one pass finds the two sums, and a second writes. With running statistics
// both means are left out.
#include "normalization/layer_backward.cuh"

template <class V>
KERNEL layer_input_gradient(Arguments<V> args) {
    using I = Index<V>;
    using R = Real<V>;
    const auto& params = args.params;
    ThreadSlice<V> slice(params, args.dx != nullptr);
    SavedStatistics<V> statistics(args, slice.exists() ? slice.segment : 0);

    TwoPassInput<V> x = {args.x}, dy = {args.dy};
    // Calls `visit(offset, inputs)` for each vector of a batch.
    auto for_each_in = [&](const Batch<I>& offsets, int valid, auto visit) {
        x.read(offsets);
        dy.read(offsets);
        FOR_UNROLLED(k, UNROLL) {
            if (k < valid) {
                visit(offsets[k], BackwardInputs<V>(args, offsets[k], x.values[k], dy.values[k], statistics));
            }
        }
    };

    Sums<R, 2> total = {};
    if (args.dx && args.partials) {
        total = sum_partials<2>(args.partials, params, slice.segment);
    } else if (params.uses_input_stats) {
        slice.for_each_batch([&](const Batch<I>& offsets, int valid) {
            Sums<R, 2> sums = {};
            for_each_in(offsets, valid, [&](I, const BackwardInputs<V>& inputs) {
                FOR_UNROLLED(lane, V::LANES) {
                    R g = inputs.gradient[lane] * inputs.gamma[lane];
                    sums.merge({{g, g * inputs.normalized[lane]}});
                }
            });
            total.merge(sums);
        });
        x.end_first_pass(slice);
        dy.end_first_pass(slice);
    }
    team_all_reduce(params.teams, total);
    if (!args.dx) {
        if (slice.is_leader()) {
            FOR_UNROLLED(value, 2) {
                args.partials[partial_offset<2>(params.segments, slice.split, value, slice.segment)] = total[value];
            }
        }
        return;
    }

    R count = params.segments.length * V::LANES;
    R mean_g = params.is_centered ? total[0] / count : 0;
    R mean_g_normalized = total[1] / count;
    slice.for_each_batch([&](const Batch<I>& offsets, int valid) {
        for_each_in(offsets, valid, [&](I offset, const BackwardInputs<V>& inputs) {
            Vector<V, R> dx;
            FOR_UNROLLED(lane, V::LANES) {
                R through_statistics =
                    params.uses_input_stats ? mean_g + inputs.normalized[lane] * mean_g_normalized : 0;
                dx[lane] = (inputs.gradient[lane] * inputs.gamma[lane] - through_statistics) * statistics.invstd;
            }
            store<V>(args.dx + offset, dx);
        });
    });
}
