// 1 / sqrt(variance + eps), from whichever of the two tensors there is. The first scalar is eps.

fn invstd_of(channel: u32, stride: u32) -> vec4f {
    if has_variance() {
        return inverseSqrt(read_variance(channel, stride) + arguments.scalars.x);
    }
    return read_invstd(channel, stride);
}
