// The two sums of the backward pass. They lie as [parts][2][channels].

struct Partial {
    plain: vec4f,
    centered: vec4f,
}

fn place_of_sum(part: u32, sum: u32, channel: u32) -> u32 {
    return (part * 2u + sum) * arguments.sizes.channels + channel;
}

fn merged(a: Partial, b: Partial) -> Partial {
    return Partial(a.plain + b.plain, a.centered + b.centered);
}

fn shuffled(it: Partial, distance: u32) -> Partial {
    return Partial(shuffle_reals(it.plain, distance), shuffle_reals(it.centered, distance));
}

fn rotated(it: Partial) -> Partial {
    return Partial(it.plain.yzwx, it.centered.yzwx);
}
