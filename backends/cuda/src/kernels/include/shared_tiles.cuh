// Tiles in dynamic shared memory that `cp.async` fills and `ldmatrix` reads, and the MMA on their fragments.
//
// A tile is LINES lines of CHUNKS chunks, where a chunk is one vector of 16 bytes. A chunk's index within its line is
// XORed with bits of the line's index. With that swizzle, each of these lies in 32 different banks: one chunk of 8
// adjacent lines, which `ldmatrix` reads; 4 adjacent chunks of 2 lines; and 2 adjacent chunks of 4 lines.
#pragma once
#include "include/vector.cuh"

constexpr int CHUNK_BYTES = 16;

template <class T>
constexpr bool IS_BF16 = false;
template <>
constexpr bool IS_BF16<bf16> = true;

// Which factor of an MMA a tile holds. Their fragments order the four 8 × 8 matrices differently.
enum class Factor { A, B };

// A lane's part of 16 rows and two chunks of K. Of B, that is the fragments of two MMAs, each with 8 columns.
struct Fragment {
    u32 words[4];
};

template <class V, int LINES, int CHUNKS>
struct SharedTile {
    using T = Element<V>;
    static constexpr int LINE_BYTES = CHUNKS * CHUNK_BYTES, BYTES = LINES * LINE_BYTES;

    u32 start;

    // The offset of a chunk in line `first_line + line`. The swizzle has a period of 8 lines, so with `first_line` as a
    // multiple of 8, that part becomes the instruction's constant. So does the chunk's multiple of 8.
    INLINE u32 offset(u32 first_line, u32 line, u32 chunk) const {
        u32 swizzle = CHUNKS == 4 ? line >> 1 & 3 : (line & 1) << 2 | (line & 2) | (line >> 2 & 1);
        return start + (line * CHUNKS + (chunk % 8 ^ swizzle)) * CHUNK_BYTES +
               (first_line * LINE_BYTES + chunk / 8 * 8 * CHUNK_BYTES);
    }

    template <class U>
    static INLINE U& at(u32 offset) {
        return *reinterpret_cast<U*>(dynamic_shared_memory() + offset);
    }

    // Copies a chunk from global memory, or zeros unless it `exists`. It has landed after a wait and a barrier.
    INLINE void fill(u32 first_line, u32 line, u32 chunk, const T* source, bool exists) const {
        if constexpr (V::VECTOR_ACCESS) {
            cp_async(offset(first_line, line, chunk), source, exists);
        } else {
            at<Aligned<Vector<V>>>(offset(first_line, line, chunk)).value = load_or<V>(source, exists);
        }
    }

    // The fragment of the 16 rows from `warp_row + row` on, and of chunks `2·step` and `2·step + 1` along K. With
    // K_MAJOR the lines are rows, and otherwise they are values of k. `row` is apart, since it is known at compile
    // time.
    template <Factor FACTOR, bool K_MAJOR>
    INLINE Fragment fragment(u32 warp_row, u32 row, u32 step) const {
        auto row_half = [](u32 matrix) { return FACTOR == Factor::A ? matrix % 2 : matrix / 2; };
        auto k_half = [](u32 matrix) { return FACTOR == Factor::A ? matrix / 2 : matrix % 2; };
        u32 lane = threadIdx.x % 32, matrix = lane / 8, first_row = warp_row + row;
        Fragment fragment;
        if constexpr (K_MAJOR) {
            ldmatrix<false>(fragment.words,
                            offset(row, warp_row + row_half(matrix) * 8 + lane % 8, 2 * step + k_half(matrix)));
        } else if constexpr (sizeof(T) == 2) {
            ldmatrix<true>(fragment.words,
                           offset(16 * step, k_half(matrix) * 8 + lane % 8, first_row / 8 + row_half(matrix)));
        } else {
            // `ldmatrix` can't transpose elements of 32 bits.
            FOR_UNROLLED(word, 4) {
                u32 chunk = first_row / 4 + row_half(word) * 2 + lane / 16;
                fragment.words[word] = at<u32>(offset(8 * step, k_half(word) * 4 + lane % 4, chunk) + lane / 4 % 4 * 4);
            }
        }
        return fragment;
    }
};

// A lane's 8 accumulators of 16 × 16 results.
struct Accumulators : Array<float, 8> {
    static INLINE u32 row(int index) { return threadIdx.x % 32 / 4 + index / 2 % 2 * 8; }
    static INLINE u32 column(int index) { return threadIdx.x % 4 * 2 + index % 2 + index / 4 * 8; }

    // Adds the product of two fragments whose elements are T.
    template <class T>
    INLINE void add_product(const Fragment& a, const Fragment& b) {
        FOR_UNROLLED(half, 2) {
            u32 columns[2] = {b.words[2 * half], b.words[2 * half + 1]};
            if constexpr (sizeof(T) == 2) {
                mma_m16n8k16<IS_BF16<T>>(a.words, columns, &items[4 * half]);
            } else {
                mma_m16n8k8_tf32(a.words, columns, &items[4 * half]);
            }
        }
    }
};
