// NCHW pooling with small windows. A thread has one vector of adjacent results.
//
//   for each plane, row of the output and vector      threads
//     for each row of the window
//       load the input's segment under the vector     see row_windows.wgsl
//       for each tap of that row
//         reduce the segment, shifted by the tap, into the results
// include include/row_windows.wgsl
// include pooling/reduction.wgsl

fn read_row(offset: u32) -> vec4f {
    return read_input(offset, 1u);
}

fn pool_rows() {
    let params = &args.params;
    let vector = global_thread();
    if vector >= params.vectors {
        return;
    }
    let row = vector / params.vectors_per_row;
    let plane = row / params.output_height;
    let top = row % params.output_height * params.stride - params.padding;

    var total = empty(0u);
    let padding = total.values;
    for (var y = top; y != top + params.rows; y++) {
        let offset = (plane * params.input_height + y) * params.window.width;
        let segment = row_segment(offset, y < params.input_height, vector % params.vectors_per_row * LANES, padding);
        for (var position = 0u; position < POSITIONS; position++) {
            if tap_at(position) < params.window.taps {
                total = merged(total, Partial(pixels_at(segment, position), vec4u()));
            }
        }
    }
    write_out(vector * LANES, 1u, select(total.values * params.scale, total.values, IS_MAXIMUM));
}
