// A gather of rows, with a thread for each vector of the result. An index that is out of range gives zeros.
#include "include/divisor.cuh"

template <class V>
KERNEL embedding(Arguments<V> args) {
    using I = Index<V>;
    const auto& params = args.params;
    I vector = global_thread<V>();
    if (vector >= params.vectors) {
        return;
    }
    I token = vector;
    I feature = params.vectors_per_row.divmod(token) * V::LANES;
    u64 row = u64(args.indices[token]) - params.first_row;
    if (row < params.rows) {
        I offset = I(row) * params.row_stride + feature * params.feature_stride;
        store<V>(args.out + vector * V::LANES, load<V>(args.weight + signed_offset(offset), params.feature_stride));
    } else if (params.first_row == 0) {
        store<V>(args.out + vector * V::LANES, Vector<V>{});
    }
}
