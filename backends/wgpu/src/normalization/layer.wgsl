// What the kernels of normalization are told.
// include include/sweep.wgsl

// The tensor is images × outer × channels × plane, and `unit` neighbouring channels of an image share their statistics.
struct Job {
    @align(16) plane: u32,
    channels: u32,
    unit: u32,
    image: u32,
    function: u32,
    is_centered: u32,
    // Whether the statistics are the input's own, and whether a spread is the invstd and not a variance.
    is_own: u32,
    is_invstd: u32,
    spares_equal_values: u32,
}
