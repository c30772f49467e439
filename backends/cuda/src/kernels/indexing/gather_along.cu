// A gather along one axis, with a thread for each vector of the result. An index that is out of range gives zero.
#include "include/dims.cuh"

template <class V>
KERNEL gather_along(Arguments<V> args) {
    const auto& params = args.params;
    Index<V> item = global_thread<V>();
    if (item >= params.dims.items) {
        return;
    }
    auto offsets = offsets_of(params.dims, item);
    u64 index = args.indices[signed_offset(offsets.second)];
    Index<V> offset = offsets.first + Index<V>(index) * params.stride;
    store<V>(args.out + signed_offset(offsets.third),
             index < params.size ? load<V>(args.source + signed_offset(offset)) : Vector<V>{});
}
