// A gather along one axis, with a thread for each vector of the result. An index that is out of range gives zero.
// include include/dims.wgsl

fn gather_along() {
    let item = global_thread();
    if item >= args.params.dims.items {
        return;
    }
    let offsets = offsets_of(item);
    let index = load_indices(offsets.y, 0u);
    var bits = Bits();
    if index.high.x == 0u && index.low.x < args.params.size {
        bits = load_source(offsets.x + index.low.x * args.params.stride, 1u);
    }
    store_out(offsets.z, 1u, bits);
}
