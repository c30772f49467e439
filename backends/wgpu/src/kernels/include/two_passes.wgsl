// The tensor `x` of a kernel that reads it in two passes. A slice of one batch stays in registers between them, which holds for rows
// of up to 4,096 elements. Longer ones are read again, from the cache.
// include include/segments.wgsl

var<private> last_batch: array<vec4f, UNROLL>;
var<private> is_batch_kept: bool;

// For the first pass.
fn read_batch(slice: ThreadSlice, batch: Batch) -> array<vec4f, UNROLL> {
    for (var k = 0u; k < UNROLL; k++) {
        last_batch[k] = read_x(batch.offsets[k], 1u);
    }
    is_batch_kept = slice.end <= slice.first + UNROLL * team_size();
    return last_batch;
}

// For the second pass, which takes the vectors in order. The batch is rotated, since an index would move it out of the registers.
fn read_again(offset: u32) -> vec4f {
    if !is_batch_kept {
        return read_x(offset, 1u);
    }
    last_batch = array(last_batch[1], last_batch[2], last_batch[3], last_batch[0]);
    return last_batch[3];
}
