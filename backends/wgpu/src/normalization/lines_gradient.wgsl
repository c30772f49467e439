// With g the gradient before the activation, times gamma: dx = (g − mean(g) − x̂ · mean(g · x̂)) · invstd along each line.
// Moving statistics leave out both means.
// include normalization/terms.wgsl
// include normalization/own_parts.wgsl

fn lines_gradient() {
    let sizes = arguments.sizes;
    let share = own_share(has_dx());
    let merges = has_dx() && has_sums();
    var total = Partial();
    if merges {
        total = own_parts(share.line, share.exists);
    } else if sizes.job.is_own != 0u {
        total = sum_terms(share, true);
    }
    total = reduce_for_all(total, !merges);
    if !has_dx() && share.leads {
        write_sums(place_of_sum(share.part, 0u, share.line), 0u, total.plain);
        write_sums(place_of_sum(share.part, 1u, share.line), 0u, total.centered);
    }

    let count = f32(sizes.positions * LANES);
    let through_mean = select(vec4f(), total.plain / count, sizes.job.is_centered != 0u);
    for (var position = share.first; has_dx() && position < share.end; position += members()) {
        let offset = batch_at(share, position).offsets.x;
        let it = terms_at(offset, share.line);
        let lost = select(vec4f(), through_mean + it.normalized * (total.centered / count), sizes.job.is_own != 0u);
        write_dx(offset, 1u, (it.gated * it.scale - lost) * invstd_at(share.line));
    }
}
