// A GEMV with a weight in a block format, and an input that `round_input` has rounded.
//
//   for each element of the result                  teams
//     for each group of 32 along K                  the ranks of a team
//       8 × dp4a, and then the scales in f32
//     reduce the team's sums, and apply the epilogue
#include "quantized/formats.cuh"
#include "quantized/gemv_element.cuh"

template <class V>
INLINE float dot_product(const Arguments<V>& args, const GemvElement<V>& element, const u8* row, u32 alignment) {
    using I = Index<V>;
    float sum = 0;
    NO_UNROLL
    for (I group = team_rank(args.params.teams); group < element.k / 32; group += team_size(args.params.teams)) {
        WeightGroup weights(V::FORMAT, row, group, alignment);
        const int* input = args.input + 10 * (element.input_row * (element.k / 32) + group);
        int dots[2] = {};
        FOR_UNROLLED(word, 8) {
            dots[word / 4] = dp4a(weights.codes(word), input[word], dots[word / 4]);
        }
        float scale = __uint_as_float(input[8]);
        sum += weights.scale(0) * scale * dots[0] + weights.scale(1) * scale * dots[1];
        if (weights.has_offset()) {
            sum += weights.offset() * __uint_as_float(input[9]);
        }
    }
    return sum;
}

template <class V>
KERNEL block_gemv(Arguments<V> args) {
    GemvElement<V> element(args);
    const u8* row = args.weight + signed_offset(element.weight);
    u32 alignment = WeightGroup::block_alignment(V::FORMAT);
    bool is_aligned = u64(row) % alignment == 0;
    element.finish(args, is_aligned ? dot_product(args, element, row, alignment) : dot_product(args, element, row, 1));
}
