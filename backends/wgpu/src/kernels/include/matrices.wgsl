// Register tiles of 4 × 4, as WGSL's matrices. Each of their four vectors is one row of the tile.

// sums + a·b, as a chain of multiply-adds into each sum. WGSL's own product would form a·b first.
fn add_product(sums: mat4x4f, a: mat4x4f, b: mat4x4f) -> mat4x4f {
    return mat4x4(add_row(sums[0], a[0], b), add_row(sums[1], a[1], b), add_row(sums[2], a[2], b), add_row(sums[3], a[3], b));
}

// The same for one row.
fn add_row(sums: vec4f, a: vec4f, b: mat4x4f) -> vec4f {
    return sums + a.x * b[0] + a.y * b[1] + a.z * b[2] + a.w * b[3];
}

// Each row times its factor.
fn scale_rows(tile: mat4x4f, factors: vec4f) -> mat4x4f {
    return mat4x4(tile[0] * factors.x, tile[1] * factors.y, tile[2] * factors.z, tile[3] * factors.w);
}
