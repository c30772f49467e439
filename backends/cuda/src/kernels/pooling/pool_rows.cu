// NCHW pooling with small windows. A thread has one vector of adjacent results.
//
//   for each plane, row of the output and vector      threads
//     for each row of the window
//       load the input's segment under the vector     see row_windows.cuh
//       for each tap of that row
//         reduce the segment, shifted by the tap, into the results
#include "include/divisor.cuh"
#include "include/row_windows.cuh"
#include "pooling/reduction.cuh"

template <class V>
KERNEL pool_rows(Arguments<V> args) {
    const auto& params = args.params;
    u32 vector = global_thread<V>(), plane = vector;
    if (vector >= params.vectors) {
        return;
    }
    u32 first_result = params.vectors_per_row.divmod(plane) * V::LANES;
    u32 top = params.output_height.divmod(plane) * params.stride - params.padding;

    auto total = Accumulator<V>::empty(0);
    float padding = total.values[0];
    NO_UNROLL
    for (u32 y = top; y != top + params.rows; ++y) {
        RowSegment<V> segment;
        u32 row = (plane * params.input_height + y) * params.window.width;
        segment.load(params.window, args.input, row, y < params.input_height, first_result, padding);
        for_each_tap(params.window, [&](u32, int offset) {
            auto pixels = segment.shifted(offset);
            FOR_UNROLLED(lane, V::LANES) {
                total.add(lane, pixels[lane], 0);
            }
        });
    }
    if constexpr (V::REDUCTION == REDUCE_MEAN) {
        FOR_UNROLLED(lane, V::LANES) {
            total.values[lane] *= params.scale;
        }
    }
    store<V>(args.out + vector * V::LANES, total.values);
}
