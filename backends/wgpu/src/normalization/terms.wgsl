// What the gradients of normalization are made of, where they must go back through gamma and an activation.
// include include/pairs.wgsl
// include include/summing.wgsl
// include normalization/parameters.wgsl

// x̂, gamma, and the gradient before the activation.
struct Terms {
    normalized: vec4f,
    scale: vec4f,
    gated: vec4f,
}

fn invstd_at(statistic: u32) -> vec4f {
    let spread = read_spread(statistic, 0u);
    return select(inverseSqrt(spread + arguments.scalars.w), spread, arguments.sizes.job.is_invstd != 0u);
}

fn terms_at(offset: u32, statistic: u32) -> Terms {
    let center = select(vec4f(), read_mean(statistic, 0u), arguments.sizes.job.is_centered != 0u);
    let normalized = rounded(read_x(offset, 1u) - center) * invstd_at(statistic);
    let parameters = parameters_at(offset);
    let it = evaluate(arguments.sizes.job.function, normalized * parameters.scale + parameters.shift, read_dy(offset, 1u));
    return Terms(normalized, parameters.scale, it.gradient);
}

// Σg and Σg·x̂ over a share, where g is the gradient before the activation. Along a line that has one statistic, g is also
// multiplied by gamma. A few terms are summed apart, so that the total is rounded less often.
fn sum_terms(share: Share, is_one_statistic: bool) -> Partial {
    let sizes = arguments.sizes;
    var total = Partial();
    var batch = Partial();
    var taken = 0u;
    for (var position = share.first; position < share.end; position += members()) {
        let offset = batch_at(share, position).offsets.x;
        let of_channel = (offset / sizes.job.image * sizes.lines + share.line) / sizes.job.unit;
        let it = terms_at(offset, select(of_channel, share.line, is_one_statistic));
        let term = select(it.gated, it.gated * it.scale, is_one_statistic);
        batch = merged(batch, Partial(term, term * it.normalized));
        taken++;
        if taken % (2u * BATCH) == 0u {
            total = merged(total, batch);
            batch = Partial();
        }
    }
    return merged(total, batch);
}
