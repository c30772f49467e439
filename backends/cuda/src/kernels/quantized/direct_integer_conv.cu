// A direct 8-bit convolution, whose sums are exact in 32 bits.
//
//   for each element of the result                  teams
//     for each tap that is no padding
//       for each channel                            the ranks of a team
//         sum += (input − its zero point) · (weight − its zero point)
//     reduce the team's sums, add the bias, and requantize
#include "include/divisor.cuh"
#include "include/teams.cuh"

template <class V>
KERNEL direct_integer_conv(Arguments<V> args) {
    using I = Index<V>;
    const auto& params = args.params;
    I index = team_index(params.teams, blockIdx.x), rest = minimum<I>(index, params.elements - 1);
    I filter = params.filter_axis.size.divmod(rest), group = params.group.size.divmod(rest);
    I out = filter * params.filter_axis.out + group * params.group.out, pixel[3];
    FOR_UNROLLED(number, 3) {
        pixel[2 - number] = params.axes[2 - number].output_size.divmod(rest);
        out += pixel[2 - number] * params.axes[2 - number].out;
    }
    I entry = group * params.filter_axis.size.value + filter;
    u32 input_zero = args.input_zero_point[0] ^ params.input_flip;
    u32 weight_zero = args.weight_zero_point[entry] ^ params.weight_flip;

    Sums<u32, 1> sum = {};
    NO_UNROLL
    for (I tap = 0; tap < params.taps; ++tap) {
        I input = rest * params.image.input + group * params.group.input, outer_taps = tap;
        I weight = group * params.group.weight + filter * params.filter_axis.weight;
        bool exists = true;
        FOR_UNROLLED(number, 3) {
            const auto& axis = params.axes[2 - number];
            // A coordinate before the input wraps around, and so is beyond it too.
            I own = axis.kernel.divmod(outer_taps),
              source = pixel[2 - number] * axis.stride + own * axis.dilation - axis.begin;
            exists &= source < axis.input_size;
            input += source * axis.input;
            weight += own * axis.weight;
        }
        for (I channel = team_rank(params.teams); exists && channel < params.channel.size.value;
             channel += team_size(params.teams)) {
            u32 x = args.input[signed_offset(I(input + channel * params.channel.input))] ^ params.input_flip;
            u32 w = args.weight[signed_offset(I(weight + channel * params.channel.weight))] ^ params.weight_flip;
            sum[0] += (x - input_zero) * (w - weight_zero);
        }
    }
    team_reduce(params.teams, sum);
    if (index < params.elements && team_rank(params.teams) == 0) {
        float scaled = float(int(sum[0] + (args.bias ? args.bias[entry] : 0))) * args.multipliers[entry];
        float shifted = rint(scaled) + float(args.out_zero_point[0] ^ params.out_flip);
        args.out[signed_offset(I(out + rest * params.image.out))] =
            u32(fmin(fmax(shifted, 0.0f), 255.0f)) ^ params.out_flip;
    }
}
