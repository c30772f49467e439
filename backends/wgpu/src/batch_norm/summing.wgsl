// For the kernels that sum each part. Their `Partial` can also have its lanes `rotated`.
// include batch_norm/sweep.wgsl
// include include/reduce.wgsl

// As `reduce`, and also over the lanes where they are of one channel.
fn reduce_channels(own: Partial) -> Partial {
    var value = own;
    if !ACROSS && LANES > 1u {
        value = merged(value, rotated(value));
        value = merged(value, rotated(rotated(value)));
    }
    return reduce(value);
}
