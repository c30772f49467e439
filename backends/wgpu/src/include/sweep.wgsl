// How threads cover the lines of a dense images × outer × width × inner tensor. If ACROSS, a thread's lanes are neighbouring
// lines, and otherwise neighbours in one line. A kernel's family declares its `Job`.
//
// A kernel that sums a line and then writes it is launched twice if lines have several parts. The first time it has no
// output, and leaves the sums of each part. The second time it merges those.
// include include/tile.wgsl

struct Sizes {
    job: Job,
    tile: Tile,
    // The workgroups of one part, and the positions of one plane.
    groups: u32,
    inner: u32,
    width: u32,
    lines: u32,
    positions: u32,
    part: u32,
    parts: u32,
}

// The positions that a thread loads before it uses any.
const BATCH = 4u;

// The distance between lanes in a per-channel tensor.
const APART = u32(ACROSS);

// One thread's share: every `members()`-th position from `first` up to `end`.
struct Share {
    line: u32,
    // The line's number in its image, and the offset of that image.
    column: u32,
    origin: u32,
    part: u32,
    first: u32,
    end: u32,
    exists: bool,
    leads: bool,
}

// Kernels that follow another take the workgroups backwards, and so start on what is still in the cache.
fn own_share(backwards: bool) -> Share {
    let sizes = arguments.sizes;
    let number = select(block, arguments.blocks - 1u - block, backwards);
    let part = number / sizes.groups;
    let wanted = team(number % sizes.groups) * select(1u, LANES, ACROSS);
    let exists = wanted < sizes.lines;
    let line = select(0u, wanted, exists);
    let column = line % sizes.width;
    let origin = (line - column) * sizes.positions * select(LANES, 1u, ACROSS);
    let end = select(0u, min(sizes.positions, (part + 1u) * sizes.part), exists);
    return Share(line, column, origin, part, part * sizes.part + member(), end, exists, exists && member() == 0u);
}

// The batch that starts at `position`. Offsets that are not taken repeat the first, so all can be loaded.
struct Batch {
    offsets: vec4u,
    taken: vec4<bool>,
}

fn batch_at(share: Share, position: u32) -> Batch {
    let sizes = arguments.sizes;
    let wanted = position + vec4(0u, 1u, 2u, 3u) * members();
    let taken = wanted < vec4(share.end);
    let at = select(vec4(position), wanted, taken);
    if ACROSS {
        return Batch(share.origin + at * sizes.width + share.column, taken);
    }
    return Batch(share.origin + ((at / sizes.inner * sizes.width + share.column) * sizes.inner + at % sizes.inner) * LANES, taken);
}
