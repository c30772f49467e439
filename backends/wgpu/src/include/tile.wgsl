// The threads of a workgroup as teams.

// From the lowest bit up, a thread's number counts teams that lie side by side, a team's members, and more teams.
struct Tile {
    @align(16) side_bits: u32,
    member_bits: u32,
}

fn members() -> u32 {
    return 1u << arguments.sizes.tile.member_bits;
}

fn member() -> u32 {
    return (thread >> arguments.sizes.tile.side_bits) & (members() - 1u);
}

// This thread's team, counted over workgroups of which this is number `group`.
fn team(group: u32) -> u32 {
    let tile = arguments.sizes.tile;
    let above = thread >> (tile.side_bits + tile.member_bits);
    return group * (THREADS >> tile.member_bits) + ((above << tile.side_bits) | (thread & ((1u << tile.side_bits) - 1u)));
}
