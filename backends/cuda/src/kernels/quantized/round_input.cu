// Rounds each group of 32 values to 8 bits, with a thread for each. A group becomes 10 words: 8 of codes, its scale,
// and the scale times the sum of its codes.
#include "include/vector.cuh"

template <class V>
KERNEL round_input(Arguments<V> args) {
    Index<V> group = global_thread<V>();
    if (group >= args.params.groups) {
        return;
    }
    const float* values = args.input + 32 * group;
    int* rounded = args.rounded + 10 * group;
    float largest = 0;
    FOR_UNROLLED(index, 32) {
        largest = max_or_nan(largest, fabs(values[index]));
    }
    // The inverse of a tiny number might overflow.
    float scale = largest / 127, inverse = largest > 1e-36f ? 127 / largest : 0;
    int sum = 0;
    FOR_UNROLLED(word, 8) {
        u32 codes = 0;
        FOR_UNROLLED(byte, 4) {
            // Adding 1.5 · 2²³ rounds to an integer, and leaves that in the lowest bits.
            codes |= (__float_as_uint(values[4 * word + byte] * inverse + 12582912.0f) & 255) << 8 * byte;
        }
        rounded[word] = codes;
        sum = dp4a(codes, 0x01010101, sum);
    }
    rounded[8] = __float_as_uint(scale);
    rounded[9] = __float_as_uint(scale * sum);
}
