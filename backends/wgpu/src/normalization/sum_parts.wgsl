// Adds up [parts][2][lines], and sets `first` and `second` to the two weighted totals, plus what they retain of old values.
// include normalization/own_parts.wgsl
// include normalization/parts.wgsl

fn sum_parts() {
    let line = team(block);
    let total = reduce(own_parts(line, line < arguments.sizes.lines));
    let weights = arguments.scalars;
    if line < arguments.sizes.lines && member() == 0u {
        write_first(line, 0u, weights.x * read_old_first_or(line, 0u, 0.0) + weights.y * total.plain);
        write_second(line, 0u, weights.x * read_old_second_or(line, 0u, 0.0) + weights.z * total.centered);
    }
}
