// The gradients of gamma and beta, Σg·x̂ and Σg, where g is the gradient at the activation's input. A team has one split
// of one channel, through all images.
#include "normalization/layer_backward.cuh"

template <class V>
KERNEL layer_parameter_gradients(Arguments<V> args) {
    using I = Index<V>;
    using R = Real<V>;
    const auto& params = args.params;
    ThreadSlice<V> slice(params, false);

    auto total = slice.template sum<2>([&](I offset, Sums<R, 2>& sums) {
        I statistic = (offset / params.image * params.segments.count + slice.segment) / params.channels_per_statistic;
        BackwardInputs<V> inputs(args, offset, load<V>(args.x + offset), load<V>(args.dy + offset), {args, statistic});
        FOR_UNROLLED(lane, V::LANES) {
            sums.merge({{inputs.gradient[lane] * inputs.normalized[lane], inputs.gradient[lane]}});
        }
    });
    team_reduce(params.teams, total);
    if (!slice.is_leader()) {
        return;
    }
    // With several splits, the two tensors are the two rows of the first split's partial results.
    I offset = partial_offset<2>(params.segments, slice.split, 0, slice.segment);
    write_if_present(args.grad_gamma, offset, total[0]);
    write_if_present(args.grad_beta, offset, total[1]);
}
