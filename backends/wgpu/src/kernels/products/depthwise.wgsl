// Depthwise convolution and its gradients, directly. N is the channels in NHWC, or the output's width in NCHW, and so A varies along it
// as B does. A thread has one vector along N in each of 4 rows, which share each load of B.
//
//   for each batch index, split of K, 4 rows and vector      threads
//     for each k: a tap, or for the weight's gradient a pixel
//       sums of each row += its vector of A ∘ the vector of B
//
// With SLIDES, the next k reads what the next row does, as with a stride of 1. A step then takes up to 3 values of k, for which it loads
// 6 vectors of A in place of 12.
// include products/epilogue.wgsl

const ROWS = 4u;
const TAPS = select(1u, 3u, SLIDES);
const PIXELS = ROWS + TAPS - 1u;

fn depthwise() {
    let params = &args.params;
    if global_thread() >= params.tiles {
        return;
    }
    let tile = output_tile(global_thread(), ROWS, LANES);
    // M has one mode.
    let along_m = params.m_modes[0];
    let along_k = params.k_modes[0];
    let first = advance(tile.origin, along_m, tile.first_m);
    let rows = min(ROWS, params.m - tile.first_m);

    var accumulators: array<vec4f, ROWS>;
    for (var k = tile.first_k; k < tile.end_k;) {
        var at = position_of(K_MODES, k, first);
        // Along the fastest mode of K, the position advances without a division.
        for (let end = min(tile.end_k, (k / along_k.size + 1u) * along_k.size); k < end;) {
            let taps = min(TAPS, end - k);
            var a: array<vec4f, PIXELS>;
            for (var pixel = 0u; pixel < PIXELS; pixel++) {
                a[pixel] = vec4f();
                if pixel + 1u < rows + taps && is_inside(at.pixel + pixel * along_m.pixel) {
                    a[pixel] = read_a(at.a + pixel * along_m.a, 1u);
                }
            }
            for (var tap = 0u; tap < TAPS; tap++) {
                if tap < taps {
                    let b = read_b(at.b + tap * along_k.b, 1u);
                    for (var row = 0u; row < ROWS; row++) {
                        accumulators[row] += a[row + tap] * b;
                    }
                }
            }
            at = advance(at, along_k, taps);
            k += taps;
        }
    }
    store_strip(tile, accumulators);
}
