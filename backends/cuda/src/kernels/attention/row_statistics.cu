// The first pass of attention's gradient, with a team for each query: Δ = Σ dO ∘ O, and a log-sum-exp that is finite
// even if the query sees no key. Its weights are then exp(−∞) = 0, and not NaN.
#include "include/divisor.cuh"
#include "include/teams.cuh"

template <class V>
KERNEL row_statistics(Arguments<V> args) {
    const auto& params = args.params;
    u32 row = team_index(params.teams, blockIdx.x), sequence = minimum(row, params.rows - 1);
    u32 query = params.queries.divmod(sequence);
    u32 group = params.group.divmod(sequence);
    u32 kv_head = params.kv_heads.divmod(sequence);
    auto load_row = [&](const Element<V>* tensor, const HeadStrides<V>& strides, u32 feature) {
        u32 head = sequence * strides.sequence + kv_head * strides.kv_head + group * strides.group;
        return widen(load<V>(tensor + signed_offset(head + query * strides.row + feature)));
    };

    Sums<float, 1> delta = {};
    for (u32 feature = team_rank(params.teams) * V::LANES; feature < params.features;
         feature += team_size(params.teams) * V::LANES) {
        auto output = load_row(args.output, params.output, feature);
        auto gradient = load_row(args.grad_output, params.grad_output, feature);
        FOR_UNROLLED(lane, V::LANES) {
            delta[0] += output[lane] * gradient[lane];
        }
    }
    team_reduce(params.teams, delta);
    if (row < params.rows && team_rank(params.teams) == 0) {
        args.statistics[2 * row] = max_or_nan(args.logsumexp[row], -0x1.fffffep127f);
        args.statistics[2 * row + 1] = delta[0];
    }
}
