// Windows that slide along a contiguous row, for a thread that has one vector of adjacent results. The kernel declares `read_row`.
//
// A thread loads the aligned vectors that lie under its results, and one more on each side as the halo. Each tap is then a shift
// within its registers. Which of the 7 possible taps exist is known only at run time.

const STRIDE = select(1u, 2u, HAS_STRIDE_2);

// A tap's position counts from the leftmost that is possible, which lies 3 pixels before the stride times the result's pixel.
const POSITIONS = 7u;
const MAX_TAP_OFFSET = 3u;

alias RowSegment = array<vec4f, STRIDE + 2u>;

// For the results from `first_result` on, of the row at `offset`. Pixels outside the row are `padding`, and so are all unless it `exists`.
fn row_segment(offset: u32, exists: bool, first_result: u32, padding: vec4f) -> RowSegment {
    var segment: RowSegment;
    for (var index = 0u; index < STRIDE + 2u; index++) {
        let x = first_result * STRIDE + (index - 1u) * LANES;
        segment[index] = padding;
        if exists && x < args.params.window.width {
            segment[index] = read_row(offset + x);
        }
    }
    return segment;
}

// The tap that has `position`. It is at least the window's number of taps if there is none.
fn tap_at(position: u32) -> u32 {
    return position - MAX_TAP_OFFSET - args.params.window.first;
}

// The pixel that the tap at `position` meets for each result.
fn pixels_at(segment: RowSegment, position: u32) -> vec4f {
    let x = LANES - MAX_TAP_OFFSET + position + vec4(0u, 1u, 2u, 3u) * STRIDE;
    let vector = x / LANES;
    let lane = x % LANES;
    return vec4(segment[vector.x][lane.x], segment[vector.y][lane.y], segment[vector.z][lane.z], segment[vector.w][lane.w]);
}
