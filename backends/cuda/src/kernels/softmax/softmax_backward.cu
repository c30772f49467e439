// The gradient of softmax, dx = y·(dy − Σdy·y), or of log-softmax, dx = dy − exp(y)·Σdy. A team has one split of one
// row: one pass finds the sum, and a second writes the row.
#include "include/segments.cuh"

template <class V>
KERNEL softmax_backward(Arguments<V> args) {
    using I = Index<V>;
    using R = Real<V>;
    const auto& params = args.params;
    ThreadSlice<V> slice(params, args.dx != nullptr);

    TwoPassInput<V> gradients = {args.dy}, outputs = {args.y};
    Sums<R, 1> total = {};
    if (args.dx && args.partials) {
        total = sum_partials<1>(args.partials, params, slice.segment);
    } else {
        slice.for_each_batch([&](const Batch<I>& offsets, int valid) {
            const auto& dy = gradients.read(offsets);
            const auto& y = outputs.read(offsets);
            R sum = 0;
            FOR_UNROLLED(k, UNROLL) {
                FOR_UNROLLED(lane, V::LANES) {
                    if (k < valid) {
                        sum += widen(dy[k][lane]) * (params.is_log ? 1 : widen(y[k][lane]));
                    }
                }
            }
            total[0] += sum;
        });
        gradients.end_first_pass(slice);
        outputs.end_first_pass(slice);
    }
    team_all_reduce(params.teams, total);
    R sum = total[0];
    if (!args.dx) {
        if (slice.is_leader()) {
            args.partials[partial_offset<1>(params.segments, slice.split, 0, slice.segment)] = sum;
        }
        return;
    }

    slice.for_each_batch([&](const Batch<I>& offsets, int valid) {
        const auto& batch_of_dy = gradients.read(offsets);
        const auto& batch_of_y = outputs.read(offsets);
        FOR_UNROLLED(k, UNROLL) {
            auto dy = widen(batch_of_dy[k]), y = widen(batch_of_y[k]);
            Vector<V, R> dx;
            FOR_UNROLLED(lane, V::LANES) {
                dx[lane] = params.is_log ? dy[lane] - exp(y[lane]) * sum : y[lane] * (dy[lane] - sum);
            }
            if (k < valid) {
                store<V>(args.dx + offsets[k], dx);
            }
        }
    });
}
