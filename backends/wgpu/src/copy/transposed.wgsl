// A workgroup reads a tile along the input's innermost dimension, and writes it along the output's.
// include copy/converted.wgsl

struct Sizes {
    // The first two dimensions count tiles along the columns and the rows.
    all: Dims,
    columns: u32,
    source_column: u32,
    destination_column: u32,
    rows: u32,
    source_row: u32,
    destination_row: u32,
}

const SIDE = 32u;

// The low words of the elements, and then the high ones. A spare word in each row spreads a column over the banks.
var<workgroup> tile: array<array<array<u32, SIDE + 1u>, SIDE>, 2>;

fn transposed() {
    let sizes = &arguments.sizes;
    let corner = offsets(block);
    let columns = sizes.columns - SIDE * (block % sizes.all.dims[0].size);
    let rows = sizes.rows - SIDE * (block / sizes.all.dims[0].size % sizes.all.dims[1].size);
    let along = thread % SIDE;

    for (var column = thread / SIDE; column < min(columns, SIDE) && along < rows; column += THREADS / SIDE) {
        let bits = load_source(corner.x + along * sizes.source_row + column * sizes.source_column, 1u);
        tile[0][column][along] = bits.low.x;
        if source_BITS == 64u {
            tile[1][column][along] = bits.high.x;
        }
    }
    workgroupBarrier();
    for (var row = thread / SIDE; row < min(rows, SIDE) && along < columns; row += THREADS / SIDE) {
        let bits = Bits(vec4(tile[0][along][row]), vec4(select(0u, tile[1][along][row], source_BITS == 64u)));
        store_destination(corner.y + row * sizes.destination_row + along * sizes.destination_column, 1u, converted(bits));
    }
}
