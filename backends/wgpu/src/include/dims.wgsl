// Where items lie in two tensors: the sides of a copy, or the inputs of `map`. Strides may be negative,
// which an index holds by wrapping around.

struct Dim {
    @align(16) size: u32,
    source: u32,
    destination: u32,
}

struct Dims {
    @align(16) dims: array<Dim, 8>,
    rank: u32,
    items: u32,
}

// In the source, and in the destination.
fn offsets(item: u32) -> vec2u {
    var rest = item;
    var sum = vec2u();
    for (var index = 0u; index + 1u < arguments.sizes.all.rank; index++) {
        let dim = arguments.sizes.all.dims[index];
        sum += rest % dim.size * vec2(dim.source, dim.destination);
        rest /= dim.size;
    }
    // The outermost index is what remains, so a dense copy divides nothing.
    let outermost = arguments.sizes.all.dims[arguments.sizes.all.rank - 1u];
    return sum + rest * vec2(outermost.source, outermost.destination);
}
