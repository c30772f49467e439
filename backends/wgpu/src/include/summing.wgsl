// For the kernels that sum each part. Their `Partial` can also have its lanes `rotated`.
// include include/reduce.wgsl
// include include/sweep.wgsl

// Merges the lanes where they are of one line.
fn folded(own: Partial) -> Partial {
    var value = own;
    if !ACROSS && LANES > 1u {
        value = merged(value, rotated(value));
        value = merged(value, rotated(rotated(value)));
    }
    return value;
}

fn reduce_channels(own: Partial) -> Partial {
    return reduce(folded(own));
}

// As `reduce`, and every member gets the result. Lanes that hold one value four times are not `distinct`.
fn reduce_for_all(own: Partial, distinct: bool) -> Partial {
    var value = own;
    if distinct {
        value = folded(value);
    }
    value = reduce(value);
    // Member 0 has handed nothing over, so its place is free.
    if member() == 0u {
        handed[thread] = value;
    }
    workgroupBarrier();
    return handed[thread - (member() << arguments.sizes.tile.side_bits)];
}
