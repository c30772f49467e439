// Two sums that are taken together. They lie as [parts][2][lines].

struct Partial {
    plain: vec4f,
    centered: vec4f,
}

fn place_of_sum(part: u32, sum: u32, line: u32) -> u32 {
    return (part * 2u + sum) * arguments.sizes.lines + line;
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
