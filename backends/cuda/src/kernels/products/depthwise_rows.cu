// NCHW depthwise convolution, directly. N is the output's width, and M its height. A thread has one vector along N in
// each of 4 rows, which share each load of a weight.
//
//   for each plane, 4 rows of the output and vector      threads
//     for each k, which is a row of the window
//       load the input's segment under each vector       see row_windows.cuh
//       for each tap of that row
//         sums of each row += its segment, shifted by the tap · the tap's weight
#include "include/row_windows.cuh"
#include "products/epilogue.cuh"

template <class V>
KERNEL depthwise_rows(Arguments<V> args) {
    constexpr int ROWS = 4;
    const auto& params = args.params;
    if (global_thread<V>() >= params.tiles) {
        return;
    }
    OutputTile<V> tile(args, global_thread<V>(), ROWS, V::LANES);
    // M has one mode.
    const GemmMode<V>& down = params.m_modes[0];
    Position<V> top = advance(tile.origin, down, tile.first_m);

    Vector<V, float> sums[ROWS] = {};
    NO_UNROLL
    for (u32 k = tile.first_k; k < tile.end_k; ++k) {
        Position<V> at = position_of(params.k_modes, k, top);
        RowSegment<V> segments[ROWS];
        FOR_UNROLLED(row, ROWS) {
            bool exists = (tile.first_m + row < params.m) & is_inside(params.bounds, at.pixel + row * down.pixel);
            segments[row].load(params.window, args.a, at.a + row * down.a, exists, tile.first_n, 0);
        }
        for_each_tap(params.window, [&](u32 tap, int offset) {
            float weight = widen(args.b[signed_offset(at.b + tap * params.tap_stride)]);
            FOR_UNROLLED(row, ROWS) {
                auto pixels = segments[row].shifted(offset);
                FOR_UNROLLED(lane, V::LANES) {
                    sums[row][lane] += pixels[lane] * weight;
                }
            }
        });
    }
    store_strip(args, tile, sums);
}
