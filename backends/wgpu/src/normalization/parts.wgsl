// For the kernels in which a team merges the parts of a line.
// include include/reduce.wgsl

struct Sizes {
    tile: Tile,
    lines: u32,
    // Both in values of one line.
    count: u32,
    part: u32,
    parts: u32,
}
