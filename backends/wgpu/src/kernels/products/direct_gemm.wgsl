// A GEMM without tiling, for thin products in any layout. A thread has one result. With split-K it has every
// `splits`-th k of that result, and leaves its sum for `merge_split_k`.
// include products/epilogue.wgsl

fn direct_gemm() {
    let params = &args.params;
    let item = global_thread();
    if item >= params.results * params.splits {
        return;
    }
    // Adjacent threads take adjacent k or adjacent results, whichever coalesces the loads of B.
    let result = select(item % params.results, item / params.splits, params.b_is_k_major != 0u);
    let split = select(item / params.results, item % params.splits, params.b_is_k_major != 0u);

    let origin = position_of(OUTER_MODES, result, params.origin);
    let fastest = params.k_modes[0];
    var sum = 0.0;
    for (var k = split; k < params.k;) {
        var at = position_of(K_MODES, k, origin);
        // Along the fastest mode of K, the position advances without a division.
        for (let end = (k / fastest.size + 1u) * fastest.size; k < end; k += params.splits) {
            sum += a_at(in_a(at)) * read_b(at.b, 0u).x;
            at = advance(at, fastest, params.splits);
        }
    }
    if params.splits > 1u {
        write_partials(split * params.results + result, 0u, vec4(sum));
    } else {
        epilogue(vec4(sum), origin, false);
    }
}
