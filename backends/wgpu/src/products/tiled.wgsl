// A workgroup has a tile of results, or one part of its terms. The operands go through workgroup memory a few terms at a time.
// The tile is four bands of rows, and a thread has 2 rows of 4 columns in each.
// include products/product.wgsl

const ROWS = 128u;
const COLUMNS = 64u;
const TERMS = 16u;
const BAND = 32u;

// A line for each term, a little longer than it has to be, which spreads a column over the banks. In all, under WebGPU's 16 KiB.
var<workgroup> lefts: array<f32, TERMS * (ROWS + 2u)>;
var<workgroup> rights: array<f32, TERMS * (COLUMNS + 1u)>;
var<workgroup> row_places: array<vec4u, ROWS>;
var<workgroup> row_outs: array<vec2u, ROWS>;
var<workgroup> term_places: array<vec4u, TERMS>;
var<workgroup> term_rights: array<u32, TERMS>;

// The line and the index of an item of lines × len. Neighbouring items go `along` a line, or else across.
fn shared_out(item: u32, lines: u32, len: u32, along: bool) -> vec2u {
    return select(vec2(item % lines, item / lines), vec2(item / len, item % len), along);
}

// Two rows of two bands, times four columns.
fn outer_product(first: u32, right: vec4f) -> mat4x4f {
    return mat4x4(lefts[first] * right, lefts[first + 1u] * right, lefts[first + BAND] * right, lefts[first + BAND + 1u] * right);
}

var<workgroup> own_block: u32;

fn tiled() {
    // Barriers stand in loops whose length depends on it, so the compiler must know that all threads agree.
    if thread == 0u {
        own_block = block;
    }
    let index = workgroupUniformLoad(&own_block);
    let tiles = vec2(arguments.sizes.tiles_down, arguments.sizes.tiles_across);
    let corner = vec2(index / tiles.y, index) % tiles * vec2(ROWS, COLUMNS);
    let parts = arguments.sizes.parts;
    let part = index / (tiles.x * tiles.y) % parts;
    let group = index / (tiles.x * tiles.y) / parts;
    let all_results = vec2(arguments.sizes.rows, arguments.sizes.digits[COLUMN].size);
    let size = all_results - corner;
    let own = moved(place_of(OUTER, group, start()), COLUMN, corner.y);
    if thread < min(ROWS, size.x) {
        let row = place_of(ROW, corner.x + thread, own);
        row_places[thread] = row.left;
        row_outs[thread] = row.others.yw;
    }

    let mine = vec2(thread / 16u * 2u, thread % 16u * 4u);
    var upper = mat4x4f();
    var lower = mat4x4f();
    let end = min(arguments.sizes.depth, (part + 1u) * arguments.sizes.part);
    for (var first = part * arguments.sizes.part; first < end; first += TERMS) {
        if thread < min(TERMS, end - first) {
            let term = place_of(TERM, first + thread, Place());
            term_places[thread] = term.left;
            term_rights[thread] = own.others.x + term.others.x;
        }
        workgroupBarrier();
        for (var item = thread; item < ROWS * TERMS; item += THREADS) {
            let at = shared_out(item, ROWS, TERMS, arguments.sizes.left_by_terms != 0u);
            var value = 0.0;
            if all(at < vec2(size.x, end - first)) {
                value = left_at(row_places[at.x] + term_places[at.y]);
            }
            lefts[at.y * (ROWS + 2u) + at.x] = value;
        }
        for (var item = thread; item < COLUMNS * TERMS; item += THREADS) {
            let at = shared_out(item, COLUMNS, TERMS, arguments.sizes.right_by_terms != 0u);
            var value = 0.0;
            if all(at < vec2(size.y, end - first)) {
                value = read_right(term_rights[at.y] + at.x * arguments.sizes.digits[COLUMN].right, 0u).x;
            }
            rights[at.y * (COLUMNS + 1u) + at.x] = value;
        }
        workgroupBarrier();
        for (var term = 0u; term < TERMS; term++) {
            let at = term * vec2(ROWS + 2u, COLUMNS + 1u) + mine;
            let right = vec4(rights[at.y], rights[at.y + 1u], rights[at.y + 2u], rights[at.y + 3u]);
            upper += outer_product(at.x, right);
            lower += outer_product(at.x + 2u * BAND, right);
        }
    }

    // Each band changes hands in workgroup memory, so that neighbouring threads write neighbours.
    var sums = array(upper[0], upper[1], upper[2], upper[3], lower[0], lower[1], lower[2], lower[3]);
    for (var band = 0u; band * BAND < min(ROWS, size.x); band++) {
        workgroupBarrier();
        for (var sum = 0u; sum < 8u; sum++) {
            lefts[(mine.x + sum / 4u) * (COLUMNS + 1u) + mine.y + sum % 4u] = sums[2u * band + sum / 4u][sum % 4u];
        }
        workgroupBarrier();
        for (var item = thread; item < BAND * COLUMNS; item += THREADS) {
            let within = shared_out(item, BAND, COLUMNS, arguments.sizes.out_by_rows == 0u || parts > 1u);
            let sum = lefts[within.x * (COLUMNS + 1u) + within.y];
            let at = within + vec2(band * BAND, 0u);
            if all(at < size) && parts > 1u {
                let before = (group * all_results.x + corner.x + at.x) * all_results.y + corner.y + at.y;
                write_partial(part * arguments.sizes.results + before, 0u, vec4(sum));
            } else if all(at < size) {
                let row = vec4(0u, row_outs[at.x].x, own.others.z, row_outs[at.x].y);
                finish(sum, moved(Place(vec4u(), row), COLUMN, at.y).others);
            }
        }
    }
}
