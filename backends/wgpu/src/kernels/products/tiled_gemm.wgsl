// An implicit GEMM through one buffer of workgroup memory, with split-K. A workgroup has a 128 × 64 tile of the output. That is
// four slabs of 32 rows, and in each slab a thread has an outer product of 2 rows and 4 columns.
//
//   for each batch index, split of K, M tile and N tile      workgroups
//     for each K tile of the split
//       gather the tiles of A and B into workgroup memory    element by element, so that any layout and window works
//       accumulators += A tile · B tile
//     the epilogue, a slab at a time                         through workgroup memory, so that the stores coalesce
//
// An element of A is at the sum of its row's position and its k's. Both are tabulated, so the gather divides nothing.
// include include/uniform.wgsl
// include products/epilogue.wgsl

const TILE_M = 128u;
const TILE_N = 64u;
const TILE_K = 16u;
const SLAB_M = 32u;

// Both tiles have K outermost, with padding that avoids bank conflicts. Together, the arrays stay under WebGPU's 16 KiB.
const A_PITCH = TILE_M + 2u;
const B_PITCH = TILE_N + 1u;
var<workgroup> a_tile: array<f32, TILE_K * A_PITCH>;
var<workgroup> b_tile: array<f32, TILE_K * B_PITCH>;
var<workgroup> a_of_row: array<vec4u, TILE_M>;
var<workgroup> a_of_k: array<vec4u, TILE_K>;
var<workgroup> b_of_k: array<u32, TILE_K>;

// The row and the column of an item of a tile. Adjacent items have adjacent columns if `is_row_major`, and otherwise adjacent rows.
fn in_tile(item: u32, rows: u32, columns: u32, is_row_major: bool) -> vec2u {
    return select(vec2(item % rows, item / rows), vec2(item / columns, item % columns), is_row_major);
}

// Two rows from each of two slabs, times four columns.
fn outer_product(first: u32, b: vec4f) -> mat4x4f {
    return mat4x4(a_tile[first] * b, a_tile[first + 1u] * b, a_tile[first + SLAB_M] * b, a_tile[first + SLAB_M + 1u] * b);
}

// `size` is what remains of M and N from this tile on, and `depth` what remains of the split.
fn gather_tiles(size: vec2u, depth: u32) {
    for (var item = thread; item < TILE_M * TILE_K; item += THREADS) {
        let at = in_tile(item, TILE_M, TILE_K, args.params.a_is_k_major != 0u);
        var value = 0.0;
        if all(at < vec2(size.x, depth)) {
            value = a_at(a_of_row[at.x] + a_of_k[at.y]);
        }
        a_tile[at.y * A_PITCH + at.x] = value;
    }
    for (var item = thread; item < TILE_N * TILE_K; item += THREADS) {
        let at = in_tile(item, TILE_N, TILE_K, args.params.b_is_k_major != 0u);
        var value = 0.0;
        if all(at < vec2(size.y, depth)) {
            value = read_b(b_of_k[at.y] + at.x * args.params.n_mode.b, 0u).x;
        }
        b_tile[at.y * B_PITCH + at.x] = value;
    }
}

// A `vec2u` is a row and a column.
fn tiled_gemm() {
    let params = &args.params;
    let tile = output_tile(as_uniform(block), TILE_M, TILE_N);
    let size = vec2(params.m - tile.first_m, params.n_mode.size - tile.first_n);
    if thread < min(TILE_M, size.x) {
        a_of_row[thread] = in_a(row_of(tile, thread));
    }

    let own = vec2(thread / 16u * 2u, thread % 16u * 4u);
    // The accumulators of slabs 0 and 1, and of slabs 2 and 3.
    var upper = mat4x4f();
    var lower = mat4x4f();
    let end_k = tile.end_k;
    for (var first_k = tile.first_k; first_k < end_k; first_k += TILE_K) {
        if thread < min(TILE_K, end_k - first_k) {
            let k = position_of(K_MODES, first_k + thread, Position());
            a_of_k[thread] = in_a(k);
            b_of_k[thread] = tile.origin.b + k.b;
        }
        workgroupBarrier();
        gather_tiles(size, end_k - first_k);
        workgroupBarrier();
        for (var k = 0u; k < TILE_K; k++) {
            let at = k * vec2(A_PITCH, B_PITCH) + own;
            let b = vec4(b_tile[at.y], b_tile[at.y + 1u], b_tile[at.y + 2u], b_tile[at.y + 3u]);
            upper += outer_product(at.x, b);
            lower += outer_product(at.x + 2u * SLAB_M, b);
        }
    }

    // The epilogue reuses `a_tile` for a slab of results.
    var accumulators = array(upper[0], upper[1], upper[2], upper[3], lower[0], lower[1], lower[2], lower[3]);
    for (var slab = 0u; slab * SLAB_M < min(TILE_M, size.x); slab++) {
        workgroupBarrier();
        for (var number = 0u; number < 8u; number++) {
            let at = own + vec2(number / 4u, number % 4u);
            a_tile[at.x * B_PITCH + at.y] = accumulators[2u * slab + number / 4u][number % 4u];
        }
        workgroupBarrier();
        for (var item = thread; item < SLAB_M * TILE_N; item += THREADS) {
            let in_slab = in_tile(item, SLAB_M, TILE_N, params.out_is_m_major == 0u || params.splits > 1u);
            store_sums(tile, slab * SLAB_M + in_slab.x, in_slab.y, vec4(a_tile[in_slab.x * B_PITCH + in_slab.y]));
        }
    }
}
