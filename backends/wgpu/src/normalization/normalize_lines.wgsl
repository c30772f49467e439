// Measures a line and normalizes it, where gamma and beta vary along it. `records` are [images][2][channels].
// include normalization/measure.wgsl
// include normalization/parameters.wgsl

fn normalize_lines() {
    let sizes = arguments.sizes;
    let share = own_share(has_y());
    let merges = has_y() && has_sums();
    var total = Partial();
    for (var part = member(); merges && share.exists && part < sizes.parts; part += members()) {
        total = merged(total, read_moments(part, share.line, min(sizes.part, sizes.positions - part * sizes.part) * LANES));
    }
    if !merges {
        total = measure(share, sizes.job.is_centered != 0u);
    }
    total = reduce_for_all(total, !merges);
    if !has_y() {
        if share.leads {
            write_moments(share, total);
        }
        return;
    }

    let own = statistics_of(total, sizes.positions * LANES, arguments.scalars.w, sizes.job.spares_equal_values != 0u);
    if share.part == 0u && share.leads {
        write_save_mean(share.line, 0u, own.mean);
        write_save_spread(share.line, 0u, select(own.variance, own.invstd, sizes.job.is_invstd != 0u));
        write_records(2u * share.line - share.column, 0u, own.mean);
        write_records(2u * share.line - share.column + sizes.width, 0u, own.variance);
    }

    let lost = scaled_residue(total, own.invstd);
    for (var position = share.first; position < share.end; position += members()) {
        let offset = batch_at(share, position).offsets.x;
        let parameters = parameters_at(offset);
        let normalized = rounded(read_x(offset, 1u) - total.center) * own.invstd - lost;
        write_y(offset, 1u, evaluate(sizes.job.function, normalized * parameters.scale + parameters.shift, vec4f()).value);
    }
}
