// A product with few rows, which is bound by reading B. A team of threads has a tile of one row or four, and four columns.
//
//   for each batch index, split of K, M tile and N tile      teams
//     for each vector along K                                the ranks of a team
//       load a block of 4 × 4 of B, in vectors along K or along N
//       sums += the vector of each row of A · the block
//     reduce the team's sums, and apply the epilogue
// include include/matrices.wgsl
// include include/reduce.wgsl
// include products/epilogue.wgsl

const ROWS = select(1u, 4u, HAS_FOUR_ROWS);

alias Partial = array<vec4f, ROWS>;

fn merged(a: Partial, b: Partial) -> Partial {
    var sums = a;
    for (var row = 0u; row < ROWS; row++) {
        sums[row] += b[row];
    }
    return sums;
}

fn shuffled(partial: Partial, distance: u32) -> Partial {
    var theirs: Partial;
    for (var row = 0u; row < ROWS; row++) {
        theirs[row] = shuffle_reals(partial[row], distance);
    }
    return theirs;
}

fn gemv() {
    let params = &args.params;
    let index = team_index(block);
    let tile = output_tile(min(index, params.tiles - 1u), ROWS, 4u);
    var a_offsets: array<u32, ROWS>;
    for (var row = 0u; row < ROWS; row++) {
        a_offsets[row] = row_of(tile, row).a;
    }
    // Columns beyond N repeat the last one.
    let columns = min(vec4(0u, 1u, 2u, 3u), vec4(params.n_mode.size - 1u - tile.first_n));
    let k_stride = params.k_modes[0].b;
    let b_offsets = tile.origin.b + select(vec4(0u, 1u, 2u, 3u) * k_stride, columns * params.n_mode.b, B_IS_K_MAJOR);

    var own: Partial;
    for (var k = tile.first_k + team_rank() * LANES; k < tile.end_k; k += team_size() * LANES) {
        let at = b_offsets + k * k_stride;
        var b = mat4x4(read_b(at.x, 1u), read_b(at.y, 1u), read_b(at.z, 1u), read_b(at.w, 1u));
        if B_IS_K_MAJOR {
            b = transpose(b);
        }
        for (var row = 0u; row < ROWS; row++) {
            own[row] = add_row(own[row], read_a_or(a_offsets[row] + k, 1u, 1.0), b);
        }
    }
    var sums = team_reduce(own);
    for (var row = args.zero; row < ROWS && index < params.tiles && team_rank() == 0u; row++) {
        store_sums(tile, row, 0u, sums[row]);
    }
}
