// The online softmax, with a team for each split of each row: one pass finds the maximum and the sum together, and a second
// writes the row.
// include include/horizontal.wgsl
// include include/math.wgsl
// include include/partials.wgsl
// include include/two_passes.wgsl

const ACROSS_SEGMENTS = false;
const PARTIAL_VALUES = 2u;

// The maximum starts at the lowest finite number, so that a run of −∞ adds exp(−∞) = 0, and not NaN.
const LOWEST = vec4(-0x1.fffffep127f);

// The running maximum, and Σ exp(x − maximum).
struct Partial {
    maximum: vec4f,
    sum: vec4f,
}

fn merged(a: Partial, b: Partial) -> Partial {
    let rescale = exponential(-abs(a.maximum - b.maximum));
    let sum = select(a.sum + b.sum * rescale, b.sum + a.sum * rescale, a.maximum < b.maximum);
    return Partial(max(a.maximum, b.maximum), sum);
}

fn shuffled(partial: Partial, distance: u32) -> Partial {
    return Partial(shuffle_reals(partial.maximum, distance), shuffle_reals(partial.sum, distance));
}

fn rotated(partial: Partial) -> Partial {
    return Partial(partial.maximum.yzwx, partial.sum.yzwx);
}

fn reduce_slice(slice: ThreadSlice) -> Partial {
    var total = Partial(LOWEST, vec4f());
    for (var vector = slice.first; vector < slice.end; vector += UNROLL * team_size()) {
        let batch = batch_at(slice, vector);
        let values = read_batch(slice, batch);
        var partial = Partial(LOWEST, vec4f());
        for (var k = 0u; k < UNROLL; k++) {
            partial.maximum = select(partial.maximum, values[k], less(partial.maximum, values[k]));
        }
        for (var k = 0u; k < UNROLL; k++) {
            partial.sum += select(vec4f(), exponential(values[k] - partial.maximum), batch.valid[k]);
        }
        total = merged(total, partial);
    }
    return reduce_lanes(total);
}

fn softmax() {
    let slice = thread_slice(has_y());
    var total = Partial(LOWEST, vec4f());
    if has_y() && has_partials() {
        for (var split = team_rank(); slice.exists && split < args.params.segments.splits; split += team_size()) {
            let maximum = read_partials(partial_offset(split, 0u, slice.segment), 0u);
            total = merged(total, Partial(maximum, read_partials(partial_offset(split, 1u, slice.segment), 0u)));
        }
    } else {
        total = reduce_slice(slice);
    }
    total = team_all_reduce(total);
    if !has_y() && slice.is_leader {
        write_partials(partial_offset(slice.split, 0u, slice.segment), 0u, total.maximum);
        write_partials(partial_offset(slice.split, 1u, slice.segment), 0u, total.sum);
    }

    let is_log = args.params.is_log != 0u;
    let is_defined = is_finite(total.maximum) & (magnitude(total.sum) != vec4u());
    let normalizer = select(not_a_number(), select(1.0 / total.sum, logarithm(total.sum), is_log), is_defined);
    for (var vector = slice.first; has_y() && vector < slice.end; vector += team_size()) {
        let offset = offset_at(slice, vector);
        let shifted = rounded(read_again(offset) - total.maximum);
        write_y(offset, 1u, select(exponential(shifted) * normalizer, shifted - normalizer, is_log));
    }
}
