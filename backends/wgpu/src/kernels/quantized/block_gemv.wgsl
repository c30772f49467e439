// A GEMV with a weight in a block format, and an input that `round_input` has rounded.
//
//   for each element of the result                  teams
//     for each group of 32 along K                  the ranks of a team
//       8 dot products of 4 bytes, and then the scales in f32
//     reduce the team's sums, and apply the epilogue
// include quantized/formats.wgsl
// include quantized/gemv_element.wgsl

fn block_gemv() {
    let element = gemv_element();
    let groups = element.k / 32u;
    var sum = 0.0;
    for (var group = team_rank(); group < groups; group += team_size()) {
        let weights = weight_group(FORMAT, element.weight, group);
        let input = 10u * (element.input_row * groups + group);
        var dots = vec2i();
        for (var word = 0u; word < 4u; word++) {
            dots.x += dot4I8Packed(codes_at(weights, word), load_input(input + word, 0u).low.x);
            dots.y += dot4I8Packed(codes_at(weights, 4u + word), load_input(input + 4u + word, 0u).low.x);
        }
        let terms = scales_and_offset(weights);
        let scale = bitcast<f32>(load_input(input + 8u, 0u).low.x);
        sum += dot(terms.xy * scale, vec2f(dots)) + terms.z * bitcast<f32>(load_input(input + 9u, 0u).low.x);
    }
    finish(element, sum);
}
