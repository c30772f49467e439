// What all attention kernels do to their scores on the way through the online softmax, four at a time.
// include include/math.wgsl

// A driver need not handle −∞, so this stands for the score of a masked key, whose weight is set to 0.
const LOWEST = vec4(-0x1.fffffep127f);

// A score that is not visible is LOWEST.
struct Scores {
    values: vec4f,
    are_visible: vec4<bool>,
}

// Applies the elements of the mask, if there is one. A key that is not `seen` does not exist, or the causal mask hides it.
fn masked(scores: vec4f, mask: vec4f, seen: vec4<bool>) -> Scores {
    let is_boolean = args.params.mask_is_boolean != 0u;
    let are_allowed = select(bitcast<vec4u>(mask) != vec4(SIGN | INFINITY), mask != vec4f(), is_boolean);
    // Masking adds −∞, which gives NaN with a score of NaN or +∞.
    let bits = bitcast<vec4u>(scores);
    let are_spoiled = !are_allowed & ((bits == vec4(INFINITY)) | is_nan(scores));
    let values = select(scores + select(mask, vec4f(), is_boolean), bitcast<vec4f>(bits | vec4(0x400000u)), are_spoiled);
    let are_visible = seen & (are_allowed | are_spoiled);
    return Scores(select(LOWEST, values, are_visible), are_visible);
}

// exp(score − maximum). Both are halved first, since their difference could overflow.
fn relative_exponential(scores: vec4f, maximum: vec4f) -> vec4f {
    return exponential(2.0 * clip(0.5 * scores - 0.5 * maximum, -100.0, 0.0));
}

fn weights_of(scores: Scores, maximum: vec4f) -> vec4f {
    return select(vec4f(), relative_exponential(scores.values, maximum), scores.are_visible);
}

// What the weighted values are multiplied by in the end. A query that sees no key gives zeros.
fn softmax_normalizer(sums: vec4f) -> vec4f {
    return select(1.0 / sums, vec4f(), magnitude(sums) == vec4u());
}
