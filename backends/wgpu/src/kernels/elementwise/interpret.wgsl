// Interprets a `map` program, with a thread for each vector. All threads take the same branches.
// include elementwise/opcodes.wgsl

const DTYPE = slot0_DTYPE;
const REGISTERS = 12u;
const MASK_SLOT = 7u;

// A number for each lane. Lanes are indexed at run time too, so that the shader has one copy of each function.
var<private> registers: array<array<vec2u, LANES>, REGISTERS>;

// The offset of a vector in the tensor or the coordinate that has `slot`.
fn offset_in(slot: u32, item: u32) -> u32 {
    var rest = item;
    var offset = 0u;
    var axis = 0u;
    for (; axis + 1u < args.params.rank; axis++) {
        offset += rest % args.params.axes[axis].size * args.params.axes[axis].strides[slot / 4u][slot % 4u];
        rest /= args.params.axes[axis].size;
    }
    return offset + rest * args.params.axes[axis].strides[slot / 4u][slot % 4u];
}

// One of the two numbers in four words.
fn half_of(words: vec4u, index: u32) -> vec2u {
    return select(words.xy, words.zw, index % 2u == 1u);
}

fn value_of(source: u32, lane: u32) -> vec2u {
    if source < REGISTERS {
        return registers[source][lane];
    }
    return half_of(args.uniforms[(source - REGISTERS) / 2u], source - REGISTERS);
}

// The elements as they are stored.
fn load_slot(slot: u32, offset: u32, stride: u32) -> Bits {
    switch slot {
        case 0u: {
            return load_slot0(offset, stride);
        }
        case 1u: {
            return load_slot1(offset, stride);
        }
        case 2u: {
            return load_slot2(offset, stride);
        }
        case 3u: {
            return load_slot3(offset, stride);
        }
        case 4u: {
            return load_slot4(offset, stride);
        }
        case 5u: {
            return load_slot5(offset, stride);
        }
        case 6u: {
            return load_slot6(offset, stride);
        }
        default: {
            return load_mask(offset, stride);
        }
    }
}

fn store_slot(slot: u32, offset: u32, stride: u32, bits: Bits) {
    switch slot {
        case 0u: {
            store_slot0(offset, stride, bits);
        }
        case 1u: {
            store_slot1(offset, stride, bits);
        }
        case 2u: {
            store_slot2(offset, stride, bits);
        }
        case 3u: {
            store_slot3(offset, stride, bits);
        }
        case 4u: {
            store_slot4(offset, stride, bits);
        }
        case 5u: {
            store_slot5(offset, stride, bits);
        }
        case 6u: {
            store_slot6(offset, stride, bits);
        }
        default: {
            store_mask(offset, stride, bits);
        }
    }
}

// The coordinate in `slot` as a number, or with `is_random` the random number there.
fn coordinate_in(slot: u32, offset: u32, is_random: bool) -> vec2u {
    let coordinate = add_64(half_of(args.origins[0], slot - MASK_SLOT - 1u), vec2(offset, select(0u, ~0u, offset >= SIGN)));
    if is_random {
        return of_float(philox(args.stream[0], coordinate));
    }
    // A coordinate that is a number counts rows or columns, so it fits the low word.
    return select(of_float(f32(bitcast<i32>(coordinate.x))), coordinate, IS_INTEGER);
}

fn interpret() {
    let item = global_thread();
    if item >= args.params.items {
        return;
    }
    for (var position = 0u; position < args.params.count; position++) {
        let instruction = args.params.instructions[position];
        let sources = (vec3(instruction.sources) >> vec3(0u, 8u, 16u)) & vec3(0xffu);
        let slot = select(sources.x, instruction.result, instruction.kind == STEP_STORE);
        var offset = 0u;
        var stride = 0u;
        if instruction.kind != STEP_COMPUTE {
            offset = offset_in(slot, item);
            stride = args.params.lane_strides[slot / 4u][slot % 4u];
        }
        var elements = Bits();
        if instruction.kind == STEP_LOAD {
            elements = load_slot(slot, offset, stride);
        }
        for (var lane = args.zero; lane < LANES; lane++) {
            var number: vec2u;
            if instruction.kind == STEP_COMPUTE {
                number = compute(instruction.opcode, value_of(sources.x, lane), value_of(sources.y, lane), value_of(sources.z, lane));
            } else if instruction.kind == STEP_LOAD {
                number = select(widened(in_lane(elements, lane)), of_flag(elements.low[lane] != 0u), slot == MASK_SLOT);
            } else if instruction.kind == STEP_STORE {
                let value = value_of(sources.x, lane);
                let words = select(words_of(narrowed(value)), vec2(u32(is_nonzero(value)), 0u), slot == MASK_SLOT);
                elements.low[lane] = words.x;
                elements.high[lane] = words.y;
                continue;
            } else {
                number = coordinate_in(slot, offset + lane * stride, instruction.kind == STEP_RANDOM);
            }
            registers[instruction.result][lane] = number;
        }
        if instruction.kind == STEP_STORE {
            store_slot(slot, offset, stride, elements);
        }
    }
}
