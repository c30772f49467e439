// What the two GEMVs share: which element of the result a team has, and its epilogue.
// include include/activation.wgsl
// include include/reduce.wgsl

alias Partial = f32;

fn merged(a: Partial, b: Partial) -> Partial {
    return a + b;
}

fn shuffled(partial: Partial, distance: u32) -> Partial {
    return shuffle_reals(vec4(partial), distance).x;
}

// Neighbouring teams have one column and different rows, so they find its weights in the cache.
struct GemvElement {
    row: u32,
    column: u32,
    input_row: u32,
    // The offset of the weight's row, and how much of K there is to sum: none if the expert is out of range.
    weight: u32,
    k: u32,
}

fn gemv_element() -> GemvElement {
    let params = &args.params;
    let index = min(team_index(block), params.elements - 1u);
    let row = index % params.rows;
    let column = index / params.rows;
    var expert = Bits();
    if has_experts() {
        expert = load_experts(row, 0u);
    }
    let k = select(0u, params.k, expert.high.x == 0u && expert.low.x < params.experts);
    return GemvElement(row, column, row / params.rows_per_input, expert.low.x * params.expert_stride + column * params.row_stride, k);
}

// Sums the team's shares and writes the result. The whole workgroup calls it.
fn finish(element: GemvElement, share: f32) {
    let sum = team_reduce(share);
    if team_index(block) < args.params.elements && team_rank() == 0u {
        write_out(element.row * args.params.n + element.column, 0u, activate(sum + read_bias_or(element.column, 0u, 0.0)));
    }
}
