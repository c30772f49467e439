// dx = y · (dy − Σdy·y) along each line, or for the logarithm dx = dy − exp(y) · Σdy.
// include softmax/lines.wgsl

alias Partial = vec4f;

fn merged(a: Partial, b: Partial) -> Partial {
    return a + b;
}

fn shuffled(it: Partial, distance: u32) -> Partial {
    return shuffle_reals(it, distance);
}

fn rotated(it: Partial) -> Partial {
    return it.yzwx;
}

fn softmax_gradient() {
    let share = own_share(has_dx());
    let merges = has_dx() && has_sums();
    let is_log = arguments.sizes.job.is_log != 0u;
    var total = vec4f();
    for (var part = member(); merges && share.exists && part < arguments.sizes.parts; part += members()) {
        total += read_sums(part * arguments.sizes.lines + share.line, 0u);
    }
    for (var position = share.first; !merges && position < share.end; position += BATCH * members()) {
        let batch = batch_at(share, position);
        var sum = vec4f();
        for (var k = 0u; k < BATCH; k++) {
            let term = read_dy(batch.offsets[k], 1u) * select(read_y(batch.offsets[k], 1u), vec4(1.0), is_log);
            sum += select(vec4f(), term, batch.taken[k]);
        }
        total += sum;
    }
    total = reduce_for_all(total, !merges);
    if !has_dx() && share.leads {
        write_sums(share.part * arguments.sizes.lines + share.line, 0u, total);
    }

    for (var position = share.first; has_dx() && position < share.end; position += members()) {
        let offset = batch_at(share, position).offsets.x;
        let dy = read_dy(offset, 1u);
        let y = read_y(offset, 1u);
        write_dx(offset, 1u, select(y * (dy - total), dy - exponential(y) * total, is_log));
    }
}
