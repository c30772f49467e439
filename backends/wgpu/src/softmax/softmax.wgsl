// Softmax of each line: one pass for its maximum and the sum of its exponentials together, and one to write it.
// include softmax/lines.wgsl

// The maximum is finite until it meets +∞, so that a stretch of −∞ adds 0, and not NaN.
struct Partial {
    largest: vec4f,
    sum: vec4f,
}

const LOWEST = vec4(-0x1.fffffep127f);

fn place_of_sum(part: u32, sum: u32, line: u32) -> u32 {
    return (part * 2u + sum) * arguments.sizes.lines + line;
}

fn merged(a: Partial, b: Partial) -> Partial {
    let shrunk = exponential(-abs(a.largest - b.largest));
    return Partial(max(a.largest, b.largest), select(a.sum + b.sum * shrunk, b.sum + a.sum * shrunk, a.largest < b.largest));
}

fn shuffled(it: Partial, distance: u32) -> Partial {
    return Partial(shuffle_reals(it.largest, distance), shuffle_reals(it.sum, distance));
}

fn rotated(it: Partial) -> Partial {
    return Partial(it.largest.yzwx, it.sum.yzwx);
}

fn softmax() {
    let share = own_share(has_y());
    let merges = has_y() && has_sums();
    var total = Partial(LOWEST, vec4f());
    for (var part = member(); merges && share.exists && part < arguments.sizes.parts; part += members()) {
        let largest = read_sums(place_of_sum(part, 0u, share.line), 0u);
        total = merged(total, Partial(largest, read_sums(place_of_sum(part, 1u, share.line), 0u)));
    }
    for (var position = share.first; !merges && position < share.end; position += BATCH * members()) {
        let batch = batch_at(share, position);
        var values: array<vec4f, BATCH>;
        var own = Partial(LOWEST, vec4f());
        for (var k = 0u; k < BATCH; k++) {
            values[k] = read_x(batch.offsets[k], 1u);
            own.largest = select(own.largest, values[k], below(own.largest, values[k]));
        }
        for (var k = 0u; k < BATCH; k++) {
            own.sum += select(vec4f(), exponential(values[k] - own.largest), batch.taken[k]);
        }
        total = merged(total, own);
    }
    total = reduce_for_all(total, !merges);
    if !has_y() && share.leads {
        write_sums(place_of_sum(share.part, 0u, share.line), 0u, total.largest);
        write_sums(place_of_sum(share.part, 1u, share.line), 0u, total.sum);
    }

    let is_log = arguments.sizes.job.is_log != 0u;
    let is_sound = is_finite(total.largest) & (magnitude(total.sum) != vec4u());
    let of_sum = select(not_a_number(), select(1.0 / total.sum, logarithm(total.sum), is_log), is_sound);
    for (var position = share.first; has_y() && position < share.end; position += members()) {
        let offset = batch_at(share, position).offsets.x;
        let lowered = rounded(read_x(offset, 1u) - total.largest);
        write_y(offset, 1u, select(exponential(lowered) * of_sum, lowered - of_sum, is_log));
    }
}
