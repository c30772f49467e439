// The addressing of an implicit GEMM: from an index along the batch, M, N or K to the offsets in all tensors.

// The lists of modes. WGSL can't pass a pointer to a uniform, so they are passed by these numbers.
const OUTER_MODES = 0u;
const M_MODES = 1u;
const K_MODES = 2u;

fn mode_of(list: u32, index: u32) -> GemmMode {
    if list == OUTER_MODES {
        return args.params.outer_modes[index];
    }
    if list == M_MODES {
        return args.params.m_modes[index];
    }
    return args.params.k_modes[index];
}

// `base`, moved `count` steps along `mode`.
fn advance(base: Position, mode: GemmMode, count: u32) -> Position {
    let pixels = select(vec3u(), vec3(count * mode.step), vec3(mode.axis) == vec3(0u, 1u, 2u));
    var to = base;
    to.a += count * mode.a;
    to.b += count * mode.b;
    to.out += count * mode.out;
    to.bias += count * mode.bias;
    to.residual += count * mode.residual;
    to.z += pixels[0];
    to.y += pixels[1];
    to.x += pixels[2];
    to.pixel += count * mode.pixel;
    return to;
}

// `base`, moved to the linear `index` of a list of modes whose first is the fastest. The index is less than their volume.
fn position_of(list: u32, index: u32, base: Position) -> Position {
    var position = base;
    var rest = index;
    for (var number = 0u; rest > 0u; number++) {
        let mode = mode_of(list, number);
        position = advance(position, mode, rest % mode.size);
        rest /= mode.size;
    }
    return position;
}

// Whether the packed coordinates `pixel` lie inside the input. `Bounds` in Rust describes them.
fn is_inside(pixel: u32) -> bool {
    return ((~pixel | (pixel - args.params.bounds.packed)) & args.params.bounds.guards) == 0u;
}

// One tile of the output, and its split of K.
struct OutputTile {
    batch: u32,
    split: u32,
    first_m: u32,
    first_n: u32,
    first_k: u32,
    end_k: u32,
    // The position of its first column, in row 0 of the whole matrix.
    origin: Position,
}

// `index` counts the tiles along N fastest, then along M, then the splits, and then the batch.
fn output_tile(index: u32, rows: u32, columns: u32) -> OutputTile {
    let params = &args.params;
    let matrix = index / (params.m_tiles * params.n_tiles);
    var tile: OutputTile;
    tile.batch = matrix / params.splits;
    tile.split = matrix % params.splits;
    tile.first_m = index / params.n_tiles % params.m_tiles * rows;
    tile.first_n = index % params.n_tiles * columns;
    tile.first_k = tile.split * params.split_length;
    tile.end_k = min(params.k, tile.first_k + params.split_length);
    tile.origin = advance(position_of(OUTER_MODES, tile.batch, params.origin), params.n_mode, tile.first_n);
    return tile;
}

// The position of the first column in a row of `tile`. Rows beyond M repeat the last one, so all can be loaded.
fn row_of(tile: OutputTile, row: u32) -> Position {
    return position_of(M_MODES, min(tile.first_m + row, args.params.m - 1u), tile.origin);
}

// The pixel of an element of A, and then its offset.
fn in_a(position: Position) -> vec4u {
    return vec4(position.z, position.y, position.x, position.a);
}

// An element of A: 0 in the padding, and 1 if there is no A. Negative coordinates have wrapped around, and so fail the same test.
fn a_at(at: vec4u) -> f32 {
    let bounds = args.params.bounds;
    if all(at.xyz < vec3(bounds.z, bounds.y, bounds.x)) {
        return read_a_or(at.w, 0u, 1.0).x;
    }
    return 0.0;
}
