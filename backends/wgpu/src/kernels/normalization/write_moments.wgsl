// Leaves the moments of a split among the partial results.
// include normalization/moments.wgsl

fn write_moments(slice: ThreadSlice, total: Partial) {
    write_partials(partial_offset(slice.split, 0u, slice.segment), SEGMENT_STRIDE, total.center);
    write_partials(partial_offset(slice.split, 1u, slice.segment), SEGMENT_STRIDE, total.residue);
    write_partials(partial_offset(slice.split, 2u, slice.segment), SEGMENT_STRIDE, total.m2);
}
