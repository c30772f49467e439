// Windows that slide along a contiguous row, for a thread that has one vector of adjacent results.
//
// It loads the aligned vectors that lie under its results, and one more on each side as the halo. Each tap is then a
// shift within its registers. Which of the 7 possible taps exist is known only at run time.
#pragma once
#include "include/vector.cuh"

// The farthest that a tap may lie from the input's pixel that is the stride times the result's.
constexpr int MAX_TAP_OFFSET = 3;

// Calls `visit(tap, offset)` for each tap of the window. The offset is a constant once the loop is unrolled.
template <class V, class Visit>
INLINE void for_each_tap(const RowWindow<V>& window, Visit visit) {
    FOR_UNROLLED(position, 2 * MAX_TAP_OFFSET + 1) {
        if (u32 tap = position - MAX_TAP_OFFSET - window.first; tap < window.taps) {
            visit(tap, position - MAX_TAP_OFFSET);
        }
    }
}

template <class V>
struct RowSegment {
    static constexpr int LANES = V::LANES, STRIDE = V::HAS_STRIDE_2 ? 2 : 1;

    Vector<V> vectors[STRIDE + 2];

    // For the results from `first_result` on, of the row at `row` in `tensor`. Pixels outside the row are `padding`,
    // and so are all unless it `exists`.
    INLINE void load(const RowWindow<V>& window, const Element<V>* tensor, u32 row, bool exists, u32 first_result,
                     float padding) {
        const Element<V>* first = tensor + signed_offset(row + first_result * STRIDE);
        int last_offset = int(window.first + window.taps) - 1;
        FOR_UNROLLED(index, STRIDE + 2) {
            u32 x = first_result * STRIDE + (index - 1) * LANES;
            bool is_needed = index == 0 ? int(window.first) < 0 : index <= STRIDE || last_offset >= STRIDE;
            vectors[index] = load_or<V>(first + (index - 1) * LANES, exists & is_needed & (x < window.width), padding);
        }
    }

    // The pixel that the tap with this `offset` meets for each result.
    INLINE Vector<V, float> shifted(int offset) const {
        Vector<V, float> pixels;
        FOR_UNROLLED(lane, LANES) {
            int x = LANES + lane * STRIDE + offset;
            pixels[lane] = widen(vectors[x / LANES])[x % LANES];
        }
        return pixels;
    }
};
