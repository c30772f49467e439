// The first pass of attention's gradient, with a team for each query: Δ = Σ dO ∘ O, and a log-sum-exp that is finite even if the query
// sees no key.
// include include/reduce.wgsl

alias Partial = vec4f;

fn merged(a: Partial, b: Partial) -> Partial {
    return a + b;
}

fn shuffled(partial: Partial, distance: u32) -> Partial {
    return shuffle_reals(partial, distance);
}

fn row_offset(strides: HeadStrides, at: vec4u) -> u32 {
    return dot(at, vec4(strides.sequence, strides.kv_head, strides.group, strides.row));
}

fn row_statistics() {
    let params = &args.params;
    let row = min(team_index(block), params.rows - 1u);
    let head = row / params.queries;
    let at = vec4(head / params.group / params.kv_heads, head / params.group % params.kv_heads, head % params.group, row % params.queries);
    var products = vec4f();
    for (var feature = team_rank() * LANES; feature < params.features; feature += team_size() * LANES) {
        products += read_output(row_offset(params.output, at) + feature, 1u) * read_grad_output(row_offset(params.grad_output, at) + feature, 1u);
    }
    let delta = dot(team_reduce(products), vec4(1.0));
    if team_index(block) < params.rows && team_rank() == 0u {
        // The lowest finite float has the bits of −∞, minus 1.
        let bits = load_logsumexp(row, 0u).low;
        store_statistics(2u * row, 0u, Bits(bits - vec4u(bits == vec4(SIGN | INFINITY)), vec4u()));
        write_statistics(2u * row + 1u, 0u, vec4(delta));
    }
}
