// Reads back the pairs of `sums`.
// include include/pairs.wgsl

// The sum of this member's turns at the parts of a line.
fn own_parts(line: u32, exists: bool) -> Partial {
    var total = Partial();
    for (var part = member(); exists && part < arguments.sizes.parts; part += members()) {
        let plain = read_sums(place_of_sum(part, 0u, line), 0u);
        total = merged(total, Partial(plain, read_sums(place_of_sum(part, 1u, line), 0u)));
    }
    return total;
}
