// A GEMV with an f32 input and a weight of floats, which are usually narrower.
//
//   for each element of the result                  teams
//     for each 8 values along K                     the ranks of a team
//       sum += input · widen(weight)
//     reduce the team's sums, and apply the epilogue
#include "quantized/gemv_element.cuh"

template <class V>
KERNEL narrow_gemv(Arguments<V> args) {
    using I = Index<V>;
    GemvElement<V> element(args);
    const auto* row = args.weight + signed_offset(element.weight);
    float sum = 0;
    NO_UNROLL
    for (I k = 8 * team_rank(args.params.teams); k < element.k; k += 8 * team_size(args.params.teams)) {
        int count = minimum<I>(8, element.k - k);
        auto weights = widen(load_lanes<8>(row + k, 1u, count));
        auto input = load_lanes<8>(args.input + element.input_row * element.k + k, 1u, count);
        FOR_UNROLLED(lane, 8) {
            sum += input[lane] * weights[lane];
        }
    }
    element.finish(args, sum);
}
