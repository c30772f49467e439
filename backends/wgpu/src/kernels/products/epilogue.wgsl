// The fused epilogue of the GEMM kernels: out = activation(alpha·sum + bias + beta·residual).
// include include/activation.wgsl
// include products/addressing.wgsl

// For the result at `at`, or if `is_vector` for the four that are adjacent along N from there on.
fn epilogue(sums: vec4f, at: Position, is_vector: bool) {
    let along = args.params.n_mode;
    let strides = select(vec3u(), vec3(along.out, along.bias, along.residual), is_vector);
    let addend = read_bias_or(at.bias, strides.y, 0.0) + args.beta * read_residual_or(at.residual, strides.z, 0.0);
    write_out(at.out, strides.x, activate(select(args.alpha * sums, vec4f(), args.alpha == 0.0) + addend));
}

// Finishes the vector of sums from `column` on in a `row` of `tile`, as far as they exist: by the epilogue, or with split-K by
// leaving them for `merge_split_k`.
fn store_sums(tile: OutputTile, row: u32, column: u32, sums: vec4f) {
    let params = &args.params;
    if tile.first_m + row >= params.m || tile.first_n + column >= params.n_mode.size {
        return;
    }
    let count = min(LANES, params.n_mode.size - tile.first_n - column);
    let is_vector = count == 4u;
    let at = row_of(tile, row);
    let result = (tile.batch * params.m + tile.first_m + row) * params.n_mode.size + tile.first_n + column;
    // The lanes of a partial vector go one by one.
    for (var lane = 0u; lane < count; lane += select(1u, 4u, is_vector)) {
        let values = select(vec4(sums[lane]), sums, is_vector);
        if params.splits > 1u {
            write_partials(tile.split * params.results + result + lane, u32(is_vector), values);
        } else {
            epilogue(values, advance(at, params.n_mode, column + lane), is_vector);
        }
    }
}

// The same for a tile of four rows. The loop has one copy of the epilogue, so it indexes at run time.
fn store_strip(tile: OutputTile, accumulators: array<vec4f, 4>) {
    var sums = accumulators;
    for (var row = args.zero; row < 4u; row++) {
        store_sums(tile, row, 0u, sums[row]);
    }
}
