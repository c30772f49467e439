// NCHW depthwise convolution, directly. N is the output's width, and M its height. A thread has one vector along N in each of 4 rows,
// which share each load of a weight.
//
//   for each plane, 4 rows of the output and vector      threads
//     for each k, which is a row of the window
//       load the input's segment under each vector       see row_windows.wgsl
//       for each tap of that row
//         sums of each row += its segment, shifted by the tap · the tap's weight
// include include/row_windows.wgsl
// include products/epilogue.wgsl

const ROWS = 4u;

fn read_row(offset: u32) -> vec4f {
    return read_a(offset, 1u);
}

fn depthwise_rows() {
    let params = &args.params;
    if global_thread() >= params.tiles {
        return;
    }
    let tile = output_tile(global_thread(), ROWS, LANES);
    // M has one mode.
    let down = params.m_modes[0];
    let top = advance(tile.origin, down, tile.first_m);

    var sums: array<vec4f, ROWS>;
    for (var k = tile.first_k; k < tile.end_k; k++) {
        let at = position_of(K_MODES, k, top);
        var segments: array<RowSegment, ROWS>;
        for (var row = 0u; row < ROWS; row++) {
            let exists = tile.first_m + row < params.m && is_inside(at.pixel + row * down.pixel);
            segments[row] = row_segment(at.a + row * down.a, exists, tile.first_n, vec4f());
        }
        for (var position = 0u; position < POSITIONS; position++) {
            if tap_at(position) < params.window.taps {
                let weight = read_b(at.b + tap_at(position) * params.tap_stride, 0u).x;
                for (var row = 0u; row < ROWS; row++) {
                    sums[row] += pixels_at(segments[row], position) * weight;
                }
            }
        }
    }
    store_strip(tile, sums);
}
