// A thread has one result, or every `parts`-th term of one, or merges the parts of one.
// include products/product.wgsl

fn direct() {
    let item = block * THREADS + thread;
    let parts = arguments.sizes.parts;
    let results = arguments.sizes.results;
    let merges = arguments.sizes.merges != 0u;
    if item >= select(results * parts, results, merges) {
        return;
    }
    let by_terms = arguments.sizes.right_by_terms != 0u && !merges;
    let result = select(item % results, item / parts, by_terms);
    let part = select(item / results, item % parts, by_terms);

    let own = place_of(OUTER, result, start());
    var sum = 0.0;
    if merges {
        for (var index = 0u; index < parts; index++) {
            sum += read_partial(index * results + result, 0u).x;
        }
    } else {
        let run = arguments.sizes.digits[TERM].size;
        for (var term = part; term < arguments.sizes.depth;) {
            // Along the fastest digit there is nothing to divide.
            var at = place_of(TERM, term, own);
            for (let end = (term / run + 1u) * run; term < end; term += parts) {
                sum += left_at(at.left) * read_right(at.others.x, 0u).x;
                at = moved(at, TERM, parts);
            }
        }
        if parts > 1u {
            write_partial(part * results + result, 0u, vec4(sum));
            return;
        }
    }
    finish(sum, own.others);
}
