// A gather of rows, with a thread for each vector of the result. An index that is out of range gives zeros.

fn embedding() {
    let params = args.params;
    let vector = global_thread();
    if vector >= params.vectors {
        return;
    }
    let words = load_indices(vector / params.vectors_per_row, 0u);
    let row = words.low.x - params.first_row;
    if words.high.x == 0u && row < params.rows {
        let feature = vector % params.vectors_per_row * LANES;
        store_out(vector * LANES, 1u, load_weight(row * params.row_stride + feature * params.feature_stride, params.feature_stride));
    } else if params.first_row == 0u {
        store_out(vector * LANES, 1u, Bits());
    }
}
