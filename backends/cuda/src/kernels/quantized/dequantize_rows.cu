// Dequantization, with a thread for each 4 values of the result. An index that is out of range gives zeros.
#include "include/divisor.cuh"
#include "quantized/formats.cuh"

template <class V>
KERNEL dequantize_rows(Arguments<V> args) {
    using I = Index<V>;
    const auto& params = args.params;
    I index = global_thread<V>();
    if (index >= params.words) {
        return;
    }
    I token = index;
    I word = params.words_per_row.divmod(token);
    u64 row = (args.indices ? u64(args.indices[token]) : token) - params.first_row;
    Array<float, 4> values = {};
    if (row < params.rows) {
        WeightGroup weights(params.format, args.weight + signed_offset(I(I(row) * params.row_stride)), word / 8, 1);
        u32 codes = weights.codes(word % 8);
        FOR_UNROLLED(byte, 4) {
            values[byte] = weights.scale(word % 8 / 4) * (signed char)(codes >> 8 * byte) + weights.offset();
        }
    } else if (params.first_row != 0) {
        return;
    }
    store_lanes(args.out + 4 * index, values, 1u);
}
