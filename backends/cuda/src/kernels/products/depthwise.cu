// Depthwise convolution and its gradients, directly. N is the channels in NHWC, or the output's width in NCHW, and so A
// varies along it as B does. A thread has one vector along N in each of 4 rows, which share each load of B.
//
//   for each batch index, split of K, 4 rows and vector      threads
//     for each k: a tap, or for the weight's gradient a pixel
//       sums of each row += its vector of A ∘ the vector of B
//
// With SLIDES, the next k reads what the next row does, as with a stride of 1. A step then takes up to 3 values of k,
// for which it loads 6 vectors of A in place of 12. The L1 serves whatever else the windows share.
#include "products/epilogue.cuh"

template <class V>
KERNEL depthwise(Arguments<V> args) {
    using I = Index<V>;
    constexpr int ROWS = 4, TAPS = V::SLIDES ? 3 : 1, PIXELS = ROWS + TAPS - 1;
    const auto& params = args.params;
    if (global_thread<V>() >= params.tiles) {
        return;
    }
    OutputTile<V> tile(args, global_thread<V>(), ROWS, V::LANES);
    // M has one mode.
    const GemmMode<V>&along_m = params.m_modes[0], &along_k = params.k_modes[0];
    Position<V> first = advance(tile.origin, along_m, tile.first_m);
    int rows = minimum<I>(ROWS, params.m - tile.first_m);

    Vector<V, Real<V>> sums[ROWS] = {};
    NO_UNROLL
    for (I k = tile.first_k; k < tile.end_k;) {
        Position<V> at = branchless_position_of(params.k_modes, k);
        I run = k;
        int taps = minimum<I>(minimum<I>(TAPS, tile.end_k - k), along_k.size.value - along_k.size.divmod(run));
        Vector<V, Real<V>> a[PIXELS];
        Position<V> next = first;
        next.a += at.a, next.pixel += at.pixel;
        FOR_UNROLLED(pixel, PIXELS) {
            bool exists = (pixel == 0 || pixel < rows + taps - 1) & is_inside(params.bounds, next.pixel);
            a[pixel] = widen(load_or<V>(args.a + signed_offset(next.a), exists));
            next = advance(next, along_m, 1);
        }
        FOR_UNROLLED(tap, TAPS) {
            if (tap > 0 && tap >= taps) {
                break;
            }
            auto b = widen(load<V>(args.b + signed_offset(I(first.b + at.b + tap * along_k.b))));
            FOR_UNROLLED(row, ROWS) {
                FOR_UNROLLED(lane, V::LANES) {
                    sums[row][lane] += a[row + tap][lane] * b[lane];
                }
            }
        }
        k += V::SLIDES ? taps : 1;
    }
    store_strip(args, tile, sums);
}
