// A GEMV with an f32 input and a weight of floats, which are usually narrower.
//
//   for each element of the result                  teams
//     for each value along K                        the ranks of a team
//       sum += input · widen(weight)
//     reduce the team's sums, and apply the epilogue
// include quantized/gemv_element.wgsl

fn narrow_gemv() {
    let element = gemv_element();
    var sum = 0.0;
    for (var k = team_rank(); k < element.k; k += team_size()) {
        sum += read_input(element.input_row * element.k + k, 0u).x * read_weight(element.weight + k, 0u).x;
    }
    finish(element, sum);
}
