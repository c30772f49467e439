// A direct 8-bit convolution, whose sums are exact in 32 bits.
//
//   for each element of the result                  teams
//     for each tap that is no padding
//       for each channel                            the ranks of a team
//         sum += (input − its zero point) · (weight − its zero point)
//     reduce the team's sums, add the bias, and requantize
// include include/reduce.wgsl

alias Partial = u32;

fn merged(a: Partial, b: Partial) -> Partial {
    return a + b;
}

fn shuffled(partial: Partial, distance: u32) -> Partial {
    return shuffle_down(vec4(partial), distance).x;
}

// The three coordinates of a row-major index into a box of these sizes.
fn unravel(index: u32, sizes: vec3u) -> vec3u {
    return vec3(index / sizes.z / sizes.y, index / sizes.z, index) % sizes;
}

fn direct_integer_conv() {
    let params = &args.params;
    let depth = params.axes[0];
    let height = params.axes[1];
    let width = params.axes[2];
    let index = min(team_index(block), params.elements - 1u);
    let filter_index = index % params.filter_axis.size;
    let group = index / params.filter_axis.size % params.group.size;
    let rest = index / params.filter_axis.size / params.group.size;
    let pixel = unravel(rest, vec3(depth.output_size, height.output_size, width.output_size));
    let image = rest / width.output_size / height.output_size / depth.output_size;
    let entry = group * params.filter_axis.size + filter_index;
    let input_zero = load_input_zero_point(0u, 0u).low.x ^ params.input_flip;
    let weight_zero = load_weight_zero_point(entry, 0u).low.x ^ params.weight_flip;

    // A coordinate before the input wraps around, and so is beyond it too.
    let corner = pixel * vec3(depth.stride, height.stride, width.stride) - vec3(depth.begin, height.begin, width.begin);
    var own = 0u;
    for (var number = 0u; number < params.taps; number++) {
        let tap = unravel(number, vec3(depth.kernel, height.kernel, width.kernel));
        let source = corner + tap * vec3(depth.dilation, height.dilation, width.dilation);
        let channels = select(0u, params.channel.size, all(source < vec3(depth.input_size, height.input_size, width.input_size)));
        let input = image * params.image.input + group * params.group.input + dot(source, vec3(depth.input, height.input, width.input));
        let weight = group * params.group.weight + filter_index * params.filter_axis.weight + dot(tap, vec3(depth.weight, height.weight, width.weight));
        for (var channel = team_rank(); channel < channels; channel += team_size()) {
            let x = load_input(input + channel * params.channel.input, 0u).low.x ^ params.input_flip;
            let w = load_weight(weight + channel * params.channel.weight, 0u).low.x ^ params.weight_flip;
            own += (x - input_zero) * (w - weight_zero);
        }
    }
    var sum = team_reduce(own);
    if team_index(block) >= params.elements || team_rank() != 0u {
        return;
    }
    if has_bias() {
        sum += load_bias(entry, 0u).low.x;
    }
    let scaled = f32(bitcast<i32>(sum)) * read_multipliers(entry, 0u).x;
    let shifted = round(scaled) + f32(load_out_zero_point(0u, 0u).low.x ^ params.out_flip);
    let out = image * params.image.out + group * params.group.out + filter_index * params.filter_axis.out + dot(pixel, vec3(depth.out, height.out, width.out));
    store_out(out, 0u, Bits(vec4(u32(clamp(shifted, 0.0, 255.0)) ^ params.out_flip), vec4u()));
}
