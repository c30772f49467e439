// Interprets a `map` program, with a thread for each vector. All threads take the same branches. The program's
// registers are indexed at run time, so they are a column of shared memory.
#include "elementwise/opcodes.cuh"
#include "include/divisor.cuh"

constexpr u32 REGISTERS = 12;
constexpr u32 MASK_SLOT = 7;

// The offset of a vector in the tensor or the coordinate that has `slot`.
template <class V>
INLINE auto offset_in(const InterpretParams<V>& params, u32 slot, Index<V> item) {
    Index<V> offset = 0;
    u32 axis = 0;
    NO_UNROLL
    for (; axis + 1 < params.rank; ++axis) {
        offset += params.axes[axis].size.divmod(item) * params.axes[axis].strides[slot];
    }
    return signed_offset(Index<V>(offset + item * params.axes[axis].strides[slot]));
}

template <class V>
INLINE Element<V>* tensor_in(const Arguments<V>& args, u32 slot) {
    Element<V>* low = slot & 2 ? (slot & 1 ? args.slot3 : args.slot2) : (slot & 1 ? args.slot1 : args.slot0);
    Element<V>* high = slot & 2 ? args.slot6 : (slot & 1 ? args.slot5 : args.slot4);
    return slot & 4 ? high : low;
}

// The numbers that a coordinate has in the lanes of the vector at `offset`, or with `is_random` the random numbers
// there.
template <class V, class Offset>
INLINE Vector<V, Real<V>> coordinates_in(const Arguments<V>& args, u32 slot, Offset offset, bool is_random) {
    u32 word = 2 * (slot - MASK_SLOT - 1);
    i64 first = plus(from_halves<i64>(args.origins[word], args.origins[word + 1]), i64(offset));
    Vector<V, Real<V>> numbers;
    // Four adjacent random numbers come from one block of Philox.
    PhiloxBlock block = {};
    FOR_UNROLLED(lane, V::LANES) {
        i64 coordinate = plus(first, lane * i64(signed_offset(args.params.lane_strides[slot])));
        if (is_random && (lane == 0 || u64(coordinate) / 4 != block.counter)) {
            block = philox(args.stream, u64(coordinate) / 4);
        }
        numbers[lane] = is_random ? Real<V>(block.uniform(coordinate & 3)) : Real<V>(coordinate);
    }
    return numbers;
}

template <class V>
KERNEL interpret(Arguments<V> args) {
    using R = Real<V>;
    using Lanes = Vector<V, R>;
    __shared__ Aligned<Lanes> registers[REGISTERS][V::THREADS];
    const auto& params = args.params;
    Index<V> item = global_thread<V>();
    if (item >= params.items) {
        return;
    }
    auto value_of = [&](u32 source) {
        Aligned<Lanes> lanes;
        if (source < REGISTERS) {
            lanes = registers[source][threadIdx.x];
        } else {
            u32 word = 2 * (source - REGISTERS);
            FOR_UNROLLED(lane, V::LANES) {
                lanes.value[lane] = from_halves<R>(args.uniforms[word], args.uniforms[word + 1]);
            }
        }
        return lanes.value;
    };
    auto set = [&](u32 result, const Lanes& lanes) { registers[result][threadIdx.x] = Aligned<Lanes>{lanes}; };

    NO_UNROLL
    for (u32 position = 0; position < params.count; ++position) {
        u32 kind = params.instructions[position].kind;
        u32 result = params.instructions[position].result;
        u32 sources = params.instructions[position].sources;
        if (kind == STEP_COMPUTE) {
            set(result, compute(params.instructions[position].opcode, value_of(sources & 0xff),
                                value_of(sources >> 8 & 0xff), value_of(sources >> 16)));
            continue;
        }
        u32 slot = kind == STEP_STORE ? result : sources;
        auto offset = offset_in(params, slot, item);
        Index<V> stride = params.lane_strides[slot];
        auto are_nonzero = [](const auto& values) {
            Lanes flags;
            FOR_UNROLLED(lane, V::LANES) {
                flags[lane] = values[lane] != 0;
            }
            return flags;
        };
        if (kind == STEP_STORE && slot == MASK_SLOT) {
            store_lanes(args.mask + offset, are_nonzero(value_of(sources)), stride);
        } else if (kind == STEP_STORE) {
            store_lanes(tensor_in(args, slot) + offset, value_of(sources), stride);
        } else if (kind == STEP_LOAD && slot == MASK_SLOT) {
            set(result, are_nonzero(load_lanes<V::LANES>(args.mask + offset, stride)));
        } else if (kind == STEP_LOAD) {
            set(result, widen(load_lanes<V::LANES>(tensor_in(args, slot) + offset, stride)));
        } else {
            set(result, coordinates_in(args, slot, offset, kind == STEP_RANDOM));
        }
    }
}
