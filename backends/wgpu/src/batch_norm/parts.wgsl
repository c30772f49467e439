// For the kernels in which a team merges the parts of a channel.
// include include/reduce.wgsl

struct Sizes {
    tile: Tile,
    channels: u32,
    // Both in values of one channel.
    count: u32,
    part: u32,
    parts: u32,
}
