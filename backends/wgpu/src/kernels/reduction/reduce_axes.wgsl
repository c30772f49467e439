// A team of threads reduces one split of one result's elements. Its ranks take the vectors in turn, each into a partial result
// of its own, and those are then merged in a tree.
// include include/dims.wgsl
// include include/math.wgsl
// include include/numbers.wgsl
// include include/reduce.wgsl

const DTYPE = input_DTYPE;

struct Partial {
    // The sum, the product, the extreme or the mean.
    value: vec2u,
    // The sum of the exponentials, or of the squared deviations.
    extra: f32,
    // The number of elements, or for an extreme 1 plus its index. It is 0 while there are none.
    count: u32,
}

fn packed_partial(partial: Partial) -> vec4u {
    return vec4(partial.value, bitcast<u32>(partial.extra), partial.count);
}

fn unpacked_partial(words: vec4u) -> Partial {
    return Partial(words.xy, bitcast<f32>(words.z), words.w);
}

fn shuffled(partial: Partial, distance: u32) -> Partial {
    return unpacked_partial(shuffle_down(packed_partial(partial), distance));
}

fn is_reducer(reducer: u32) -> bool {
    return args.params.reducer == reducer;
}

fn seeks_max() -> bool {
    return is_reducer(REDUCER_MAX) || is_reducer(REDUCER_ARGMAX) || is_reducer(REDUCER_ANY);
}

fn seeks_extreme() -> bool {
    return seeks_max() || is_reducer(REDUCER_MIN) || is_reducer(REDUCER_ARGMIN) || is_reducer(REDUCER_ALL);
}

fn partial_of(x: vec2u, index: u32) -> Partial {
    var one = Partial(x, 1.0, select(1u, 1u + index, seeks_extreme()));
    if is_reducer(REDUCER_ANY) || is_reducer(REDUCER_ALL) {
        one.value = of_flag(is_nonzero(x));
    } else if is_reducer(REDUCER_NORM1) {
        one.value.x &= ~SIGN;
    } else if is_reducer(REDUCER_NORM2) {
        one.value = times(x, x);
    } else if is_reducer(REDUCER_VARIANCE) {
        one.extra = select(not_a_number(), vec4f(), is_finite(vec4(to_float(x)))).x;
    }
    return one;
}

fn merged(a: Partial, b: Partial) -> Partial {
    if a.count == 0u || b.count == 0u {
        return unpacked_partial(select(packed_partial(a), packed_partial(b), a.count == 0u));
    }
    let is_tied = all(key_of(a.value) == key_of(b.value));
    let rises = is_less(a.value, b.value);
    if seeks_extreme() {
        let has_nan = is_not_a_number(a.value) || is_not_a_number(b.value);
        let is_better = select(rises == (seeks_max() || has_nan), b.count < a.count, is_tied);
        return unpacked_partial(select(packed_partial(a), packed_partial(b), is_better));
    }
    let count = a.count + b.count;
    let rise = to_float(b.value) - to_float(a.value);
    if !IS_INTEGER && is_reducer(REDUCER_LOGSUMEXP) {
        let factor = select(exponential(vec4(-abs(rise))).x, 1.0, is_tied);
        return Partial(select(a.value, b.value, rises), select(a.extra + b.extra * factor, a.extra * factor + b.extra, rises), count);
    }
    // The pairwise update of Chan, Golub and LeVeque.
    if !IS_INTEGER && is_reducer(REDUCER_VARIANCE) {
        let share = f32(b.count) / f32(count);
        let mean = select(plus(a.value, b.value), of_float(to_float(a.value) + rise * share), is_finite(vec4(rise)).x);
        return Partial(mean, a.extra + b.extra + rise * rise * share * f32(a.count), count);
    }
    return Partial(select(plus(a.value, b.value), times(a.value, b.value), is_reducer(REDUCER_PRODUCT)), 0.0, count);
}

fn result_of(total: Partial) -> vec2u {
    let value = to_float(total.value);
    let divisor = bitcast<f32>(args.params.divisor.low);
    if IS_INTEGER {
        return total.value;
    } else if is_reducer(REDUCER_SUM) && divisor != 1.0 {
        return of_float(value / divisor);
    } else if is_reducer(REDUCER_NORM2) {
        return of_float(square_root(vec4(value)).x);
    } else if is_reducer(REDUCER_LOGSUMEXP) {
        return of_float(value + logarithm(vec4(total.extra)).x);
    } else if is_reducer(REDUCER_VARIANCE) {
        return of_float(total.extra / divisor);
    }
    return total.value;
}

// The offset in the input of one of a result's vectors.
fn reduced_offset(index: u32) -> u32 {
    var rest = index;
    var offset = 0u;
    var axis = 0u;
    for (; axis + 1u < args.params.reduced.rank; axis++) {
        offset += rest % args.params.reduced.dims[axis].size * args.params.reduced.dims[axis].first_stride;
        rest /= args.params.reduced.dims[axis].size;
    }
    return offset + rest * args.params.reduced.dims[axis].first_stride;
}

fn reduce_axes() {
    let split = team_index(block) / args.params.results;
    let result = team_index(block) % args.params.results;
    let has_work = split < args.params.splits;
    let offsets = offsets_of(result);

    var own = Partial();
    let end = select(0u, min(args.params.count, (split + 1u) * args.params.per_split), has_work);
    for (var index = split * args.params.per_split + team_rank(); index < end; index += team_size()) {
        var elements = Bits();
        if has_input() {
            elements = load_input(offsets.x + reduced_offset(index), 1u);
        }
        for (var lane = 0u; lane < select(1u, LANES, has_input()); lane++) {
            var next = partial_of(widened(in_lane(elements, lane)), index * LANES + lane);
            if !has_input() {
                let first = 2u * (result * args.params.count + index);
                next = unpacked_partial(vec4(words_of(load_partials(first, 0u)), words_of(load_partials(first + 1u, 0u))));
            }
            own = merged(own, next);
        }
    }
    let total = team_reduce(own);

    if !has_work || team_rank() != 0u {
        return;
    }
    if !has_out() {
        let first = 2u * (result * args.params.splits + split);
        store_partials(first, 0u, bits_of(packed_partial(total).xy));
        store_partials(first + 1u, 0u, bits_of(packed_partial(total).zw));
        return;
    }
    store_out(offsets.y, 0u, bits_of(result_of(total)));
    write_mean(offsets.z, 0u, vec4(to_float(total.value)));
    if has_indices() {
        store_indices(offsets.z, 0u, bits_of(vec2(total.count - 1u, 0u)));
    }
}
