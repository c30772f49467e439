// FlashAttention-2's backward pass. A workgroup keeps its rows of two tensors, and streams over the columns of the other two:
//
//   ROWS_ARE_KEYS    kept     streamed    scores    their gradient
//   false            Q, dO    K, V        Q·Kᵀ      dO·Vᵀ             dQ += dS·K
//   true             K, V     Q, dO       K·Qᵀ      V·dOᵀ             dK += dSᵀ·Q,  dV += Pᵀ·dO
//
//   for each head, tile of 32 rows, and 64 features of the gradients      workgroups of 64 threads
//     for each head of the group, if the rows are keys
//       for each tile of 32 columns that the causal mask leaves
//         P = exp(scale·scores + mask − logsumexp)                        see tiles.wgsl
//         dS = P ∘ (the gradient of the weights − Δ)
//         add the streamed rows, weighted by dS and by P, to the gradients
// include attention/tiles.wgsl

const FEATURE_TILES = 2u;

// The tensor that forms the scores, and the one that forms the gradient of the weights.
const KEPT = select(vec2(QUERY, GRAD_OUTPUT), vec2(KEY, VALUE), ROWS_ARE_KEYS);
const STREAMED = select(vec2(KEY, VALUE), vec2(QUERY, GRAD_OUTPUT), ROWS_ARE_KEYS);

var<private> gradients: array<mat4x4f, FEATURE_TILES>;
var<private> value_gradients: array<mat4x4f, FEATURE_TILES>;

fn read_rows(tensor: u32, offset: u32) -> vec4f {
    if tensor == QUERY {
        return read_query(offset, 1u);
    } else if tensor == KEY {
        return read_key(offset, 1u);
    } else if tensor == VALUE {
        return read_value(offset, 1u);
    }
    return read_grad_output(offset, 1u);
}

fn add_tile(head: Head, first_column: u32) {
    let params = &args.params;
    var weights = dot_products(rows_of(head, KEPT.x), head.first_row, rows_of(head, STREAMED.x), first_column);
    var grad_scores = dot_products(rows_of(head, KEPT.y), head.first_row, rows_of(head, STREAMED.y), first_column);
    for (var i = 0u; i < 4u; i++) {
        let row = vec4(head.first_row + own_rows()[i]);
        let columns = first_column + own_columns();
        let queries = select(row, columns, ROWS_ARE_KEYS);
        let mask_stride = 8u * select(params.mask_key_stride, params.mask.row, ROWS_ARE_KEYS);
        let scores = scores_of(head, weights[i], queries, select(columns, row, ROWS_ARE_KEYS), mask_stride);
        // Each query has its log-sum-exp, and then its Δ. Those that don't exist may read anything of the buffer.
        let statistics = 2u * (first_query(head) + queries.x);
        let stride = select(0u, 16u, ROWS_ARE_KEYS);
        weights[i] = weights_of(scores, read_statistics(statistics, stride));
        grad_scores[i] = select(vec4f(), weights[i] * (grad_scores[i] - read_statistics(statistics + 1u, stride)), scores.are_visible);
    }
    for (var tile = 0u; tile < FEATURE_TILES; tile++) {
        let feature = (head.feature_tile * FEATURE_TILES + tile) * TILE;
        gradients[tile] = add_weighted_rows(gradients[tile], grad_scores, rows_of(head, STREAMED.x), first_column, feature);
        if ROWS_ARE_KEYS {
            value_gradients[tile] = add_weighted_rows(value_gradients[tile], weights, rows_of(head, STREAMED.y), first_column, feature);
        }
    }
}

fn tiled_attention_backward() {
    let params = &args.params;
    let head = own_head(ROWS_ARE_KEYS);
    let first = select(0u, head.first_row, ROWS_ARE_KEYS && params.is_causal != 0u);
    let end = select(visible_keys(head), params.queries, ROWS_ARE_KEYS);
    for (var member = 0u; member < select(1u, params.group, ROWS_ARE_KEYS); member++) {
        let streamed_head = Head(head.sequence, head.kv_head, head.group + member, head.feature_tile, head.first_row);
        for (var column = first; column < end; column += TILE) {
            add_tile(streamed_head, column);
        }
    }

    // This loop indexes at run time. It takes copies, which leaves the accumulators in registers.
    var results = array(gradients, value_gradients);
    for (var number = args.zero; number < 4u * FEATURE_TILES; number++) {
        let row = head.first_row + own_rows()[number % 4u];
        let feature = (head.feature_tile * FEATURE_TILES + number / 4u) * TILE + thread % 8u * LANES;
        let exists = row < select(params.queries, params.keys, ROWS_ARE_KEYS);
        if exists && feature < params.key_features {
            let offset = head_offset(head, params.gradient) + row * params.gradient.row + feature;
            write_gradient(offset, 1u, results[0][number / 4u][number % 4u] * args.scale);
        }
        if ROWS_ARE_KEYS && exists && feature < params.value_features {
            let offset = head_offset(head, params.grad_value) + row * params.grad_value.row + feature;
            write_grad_value(offset, 1u, results[1][number / 4u][number % 4u]);
        }
    }
}
