// What the two GEMVs share: which element of the result a team has, and its epilogue.
#pragma once
#include "include/activation.cuh"
#include "include/divisor.cuh"
#include "include/teams.cuh"

// Neighbouring teams have one column and different rows, so they find its weights in the cache.
template <class V>
struct GemvElement {
    using I = Index<V>;

    I index, row, column, input_row;
    // The offset of the weight's row, and how much of K there is to sum: none if the expert is out of range.
    I weight, k;

    INLINE GemvElement(const Arguments<V>& args) {
        const auto& params = args.params;
        index = team_index(params.teams, blockIdx.x);
        column = minimum<I>(index, params.elements - 1);
        input_row = row = params.rows.divmod(column);
        params.rows_per_input.divmod(input_row);
        u64 expert = args.experts ? args.experts[row] : 0;
        k = expert < params.experts ? params.k : 0;
        weight = k == 0 ? 0 : I(expert) * params.expert_stride + column * params.row_stride;
    }

    // Sums the team's shares and writes the result. The whole block calls it.
    INLINE void finish(const Arguments<V>& args, float share) const {
        Sums<float, 1> sum = {{{share}}};
        team_reduce(args.params.teams, sum);
        if (index < args.params.elements && team_rank(args.params.teams) == 0) {
            Array<float, 1> value = {{sum[0] + read_or(args.bias, column, 0.0f)}};
            args.out[row * args.params.n + column] = activate(args.activation, value)[0];
        }
    }
};
