// Merges the sums of each channel into the gradients of its weight and bias, and leaves their means for `input_gradient`.
// include normalization/invstd.wgsl
// include normalization/own_parts.wgsl
// include normalization/parts.wgsl

fn parameter_gradients() {
    let sizes = arguments.sizes;
    let channel = team(block);
    let total = reduce(own_parts(channel, channel < sizes.lines));
    if channel >= sizes.lines || member() != 0u {
        return;
    }

    // An empty batch has gradients of 0, whatever its statistics.
    let normalized = select(total.centered * invstd_of(channel, 0u), vec4f(), sizes.count == 0u);
    write_grad_bias(channel, 0u, total.plain);
    write_grad_weight(channel, 0u, normalized);
    write_sums(place_of_sum(0u, 0u, channel), 0u, total.plain / f32(sizes.count));
    write_sums(place_of_sum(0u, 1u, channel), 0u, normalized / f32(sizes.count));
}
