// A register-tiled implicit GEMM that loads vectors, with split-K. A workgroup is 16 × 8 threads, and has a tile of 128 × 64 or
// 64 × 64 results. A thread has two or four register tiles of 4 × 4.
//
//   for each batch index, split of K, M tile and N tile      workgroups
//     for each K tile of the split
//       move the vectors that were loaded for it into workgroup memory
//       load the next K tile's vectors into registers        they arrive during the multiplications
//       accumulators += A tile · B tile
//     the epilogue, from the registers
//
// A vector's address is the sum of its row's position and its k's. A thread has the same few rows in every K tile, so it keeps their
// positions, and finds only that of its one k anew. The rows of A are along M, and those of B along N.
// include include/matrices.wgsl
// include include/uniform.wgsl
// include products/epilogue.wgsl

const TILE_M = select(128u, 64u, TILE == TILE_64X64);
const TILE_N = 64u;
const TILE_K = 16u;

// The vectors of each factor that a thread loads for a K tile, and its register tiles along M and along N.
const A_LOADS = TILE_M / 32u;
const B_LOADS = TILE_N / 32u;
const OWN_M = TILE_M / 64u;
const OWN_N = 2u;

// In workgroup memory, a factor consists of blocks of 4 rows × 4 values of k, each as four vectors in the orientation that they were
// loaded in. Its index counts the blocks along the rows fastest, then those along K, and then the vectors of a block. With the padding,
// adjacent threads both write and read different banks.
const A_PITCH = TILE_M / 4u + 1u;
const B_PITCH = TILE_N / 4u + 1u;
var<workgroup> a_tile: array<vec4f, TILE_K * A_PITCH>;
var<workgroup> b_tile: array<vec4f, TILE_K * B_PITCH>;

// The row and the k within the K tile at which one of this thread's vectors starts.
fn own_vector(number: u32, is_k_major: bool) -> vec2u {
    return select(vec2((thread % 8u + 8u * number) * 4u, thread / 8u), vec2(thread / 4u + 32u * number, thread % 4u * 4u), is_k_major);
}

// Where that vector lies in workgroup memory.
fn slot_of(number: u32, is_k_major: bool, pitch: u32) -> u32 {
    let at = own_vector(number, is_k_major);
    return (select(at.y, at.x, is_k_major) % 4u * 4u + at.y / 4u) * pitch + at.x / 4u;
}

// Its row, of which `remaining` exist. Those beyond repeat the last ones, and their results are never stored.
fn own_row(number: u32, is_k_major: bool, remaining: u32) -> u32 {
    return min(own_vector(number, is_k_major).x, remaining - select(4u, 1u, is_k_major));
}

fn position_along_k(k: u32) -> Position {
    if GATHERS {
        return position_of(K_MODES, k, Position());
    }
    return advance(Position(), args.params.k_modes[0], k);
}

// The offset of each of this thread's rows. Those of A have their packed pixel beside it.
var<private> a_rows: array<vec2u, A_LOADS>;
var<private> b_rows: array<u32, B_LOADS>;

var<private> a_loaded: array<vec4f, A_LOADS>;
var<private> b_loaded: array<vec4f, B_LOADS>;

// What lies in the padding or beyond `end_k` becomes 0.
fn load_tiles(first_k: u32, end_k: u32) {
    let k = first_k + vec2(own_vector(0u, A_IS_K_MAJOR).y, own_vector(0u, B_IS_K_MAJOR).y);
    let in_a = position_along_k(min(k.x, end_k - 1u));
    var in_b = in_a;
    if A_IS_K_MAJOR != B_IS_K_MAJOR {
        in_b = position_along_k(min(k.y, end_k - 1u));
    }
    for (var number = 0u; number < A_LOADS; number++) {
        a_loaded[number] = vec4f();
        if k.x < end_k && (!GATHERS || is_inside(a_rows[number].y + in_a.pixel)) {
            a_loaded[number] = read_a(a_rows[number].x + in_a.a, 1u);
        }
    }
    for (var number = 0u; number < B_LOADS; number++) {
        b_loaded[number] = vec4f();
        if k.y < end_k {
            b_loaded[number] = read_b(b_rows[number] + in_b.b, 1u);
        }
    }
}

// A block of A as M × K.
fn a_block(row_block: u32, k_block: u32) -> mat4x4f {
    let at = (k_block + vec4(0u, 4u, 8u, 12u)) * A_PITCH + row_block;
    let vectors = mat4x4(a_tile[at.x], a_tile[at.y], a_tile[at.z], a_tile[at.w]);
    if A_IS_K_MAJOR {
        return vectors;
    }
    return transpose(vectors);
}

// A block of B as K × N.
fn b_block(row_block: u32, k_block: u32) -> mat4x4f {
    let at = (k_block + vec4(0u, 4u, 8u, 12u)) * B_PITCH + row_block;
    let vectors = mat4x4(b_tile[at.x], b_tile[at.y], b_tile[at.z], b_tile[at.w]);
    if B_IS_K_MAJOR {
        return transpose(vectors);
    }
    return vectors;
}

fn pipelined_gemm() {
    let params = &args.params;
    let tile = output_tile(as_uniform(block), TILE_M, TILE_N);
    for (var number = 0u; number < A_LOADS; number++) {
        let row = row_of(tile, own_row(number, A_IS_K_MAJOR, params.m - tile.first_m));
        a_rows[number] = vec2(row.a, row.pixel);
    }
    for (var number = 0u; number < B_LOADS; number++) {
        b_rows[number] = tile.origin.b + own_row(number, B_IS_K_MAJOR, params.n_mode.size - tile.first_n) * params.n_mode.b;
    }

    var accumulators: array<mat4x4f, OWN_M * OWN_N>;
    load_tiles(tile.first_k, tile.end_k);
    for (var k = tile.first_k; k < tile.end_k; k += TILE_K) {
        workgroupBarrier();
        for (var number = 0u; number < A_LOADS; number++) {
            a_tile[slot_of(number, A_IS_K_MAJOR, A_PITCH)] = a_loaded[number];
        }
        for (var number = 0u; number < B_LOADS; number++) {
            b_tile[slot_of(number, B_IS_K_MAJOR, B_PITCH)] = b_loaded[number];
        }
        workgroupBarrier();
        load_tiles(k + TILE_K, tile.end_k);
        for (var k_block = 0u; k_block < TILE_K / 4u; k_block++) {
            let b = array(b_block(thread % 8u, k_block), b_block(thread % 8u + 8u, k_block));
            for (var i = 0u; i < OWN_M; i++) {
                let a = a_block(thread / 8u + 16u * i, k_block);
                accumulators[OWN_N * i] = add_product(accumulators[OWN_N * i], a, b[0]);
                accumulators[OWN_N * i + 1u] = add_product(accumulators[OWN_N * i + 1u], a, b[1]);
            }
        }
    }

    // This loop has one copy of the epilogue, so it indexes at run time. It takes a copy, which leaves the accumulators in registers.
    var sums = accumulators;
    for (var number = args.zero; number < 4u * OWN_M * OWN_N; number++) {
        let own = number / 4u;
        let row = (thread / 8u + 16u * (own / OWN_N)) * 4u + number % 4u;
        store_sums(tile, row, (thread % 8u + 8u * (own % OWN_N)) * 4u, sums[own][number % 4u]);
    }
}
