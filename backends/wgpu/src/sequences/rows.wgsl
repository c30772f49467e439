// Embedding, the cache's write, the causal mask and rotary embedding. A thread has one element, or the pair that it starts.
// include include/math.wgsl

struct Sizes {
    features: u32,
    heads: u32,
    block: u32,
    pairs: u32,
    items: u32,
    count: u32,
    mode: u32,
    token_stride: u32,
    head_stride: u32,
    block_stride: u32,
    slot_stride: u32,
    cache_head_stride: u32,
}

const EMBED = 0u;
const CACHE = 1u;
const HIDE = 2u;
const TURN_HALVES = 3u;

fn rows() {
    let item = block * THREADS + thread;
    let sizes = arguments.sizes;
    if item >= sizes.items {
        return;
    }
    let feature = item % sizes.features;
    let head = item / sizes.features % sizes.heads;
    let token = item / sizes.features / sizes.heads;
    if sizes.mode == HIDE {
        write_out(item, 0u, select(read_x(item, 0u), from_bits(vec4(SIGN | INFINITY)), feature > sizes.features - sizes.heads + head));
        return;
    }

    let words = load_indices(token, 0u);
    let exists = words.high.x == 0u && words.low.x < sizes.count;
    let index = select(0u, words.low.x, exists);
    let by_halves = sizes.mode == TURN_HALVES;
    if sizes.mode == EMBED {
        write_out(item, 0u, select(vec4f(), read_x_or(index * sizes.token_stride + feature, 0u, 0.0), exists));
    } else if sizes.mode == CACHE {
        let place = index / sizes.block * sizes.block_stride + index % sizes.block * sizes.slot_stride + head * sizes.cache_head_stride;
        if exists {
            write_out(place + feature, 0u, read_x(token * sizes.token_stride + head * sizes.head_stride + feature, 0u));
        }
    } else if feature >= 2u * sizes.pairs {
        write_out(item, 0u, read_x(item, 0u));
    } else if select(feature % 2u == 0u, feature < sizes.pairs, by_halves) {
        let other = item + select(1u, sizes.pairs, by_halves);
        let at = index * sizes.pairs + select(feature / 2u, feature, by_halves);
        let cosine = select(vec4f(), read_cosines_or(at, 0u, 0.0) + read_wide_cosines_or(at, 0u, 0.0), exists);
        let sine = select(vec4f(), read_sines_or(at, 0u, 0.0) + read_wide_sines_or(at, 0u, 0.0), exists);
        let a = read_x(item, 0u);
        let b = read_x(other, 0u);
        write_out(item, 0u, a * cosine - b * sine);
        write_out(other, 0u, b * cosine + a * sine);
    }
}
