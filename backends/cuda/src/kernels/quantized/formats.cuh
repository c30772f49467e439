// Decodes GGUF's block formats where they lie, to words of 4 signed codes. `polyop-ops` describes the formats.
#pragma once
#include "include/vector.cuh"

// A group of 32 weights, each of which is `scale · code + offset`.
struct WeightGroup {
    u32 format;
    const u8* block;
    // Which of the block's groups it is.
    u32 group;
    // What the address of each of its words is a multiple of.
    u32 alignment;

    static INLINE u32 block_bytes(u32 format) {
        switch (format) {
        case FORMAT_Q4_0:
            return 18;
        case FORMAT_Q4_1:
            return 20;
        case FORMAT_Q5_0:
            return 22;
        case FORMAT_Q5_1:
            return 24;
        case FORMAT_Q8_0:
            return 34;
        case FORMAT_Q4_K:
            return 144;
        case FORMAT_Q5_K:
            return 176;
        case FORMAT_Q6_K:
            return 210;
        default:
            return 17;
        }
    }

    // The largest power of two, up to 4, that divides the bytes of a block.
    static INLINE u32 block_alignment(u32 format) { return minimum(block_bytes(format) & -block_bytes(format), 4u); }

    // Group number `index` of a row.
    template <class I>
    INLINE WeightGroup(u32 format, const u8* row, I index, u32 alignment) : format(format), alignment(alignment) {
        u32 per_block = format == FORMAT_Q4_K || format == FORMAT_Q5_K || format == FORMAT_Q6_K ? 8 : 1;
        block = row + index / per_block * block_bytes(format);
        group = index % per_block;
    }

    INLINE u32 half_word(u32 at) const {
        return alignment >= 2 ? *reinterpret_cast<const unsigned short*>(block + at) : block[at] | block[at + 1] << 8;
    }

    INLINE u32 word(u32 at) const {
        return alignment == 4 ? *reinterpret_cast<const u32*>(block + at) : half_word(at) | half_word(at + 2) << 16;
    }

    INLINE float half(u32 at) const { return f16_to_float(half_word(at)); }

    INLINE u32 nibbles(u32 at, u32 is_high) const { return word(at) >> 4 * is_high & 0x0f0f0f0f; }

    // Subtracts `zero` from each byte. The top bits keep a borrow from crossing into the next.
    static INLINE u32 centered(u32 codes, u32 zero) { return ((codes | 0x80808080) - zero * 0x01010101) ^ 0x80808080; }

    // The multiplication spreads 4 fifth bits over the bytes.
    INLINE u32 five_bits(u32 at, u32 index) const {
        return nibbles(at + 4 + index % 4 * 4, index / 4) | ((word(at) >> 4 * index & 15) * 0x02040810 & 0x10101010);
    }

    // The codes of weights `4 · index` and the three after it.
    INLINE u32 codes(u32 index) const {
        u32 at = 4 * index;
        switch (format) {
        case FORMAT_Q4_0:
            return centered(nibbles(2 + at % 16, index / 4), 8);
        case FORMAT_Q4_1:
            return nibbles(4 + at % 16, index / 4);
        case FORMAT_Q5_0:
            return centered(five_bits(2, index), 16);
        case FORMAT_Q5_1:
            return five_bits(4, index);
        case FORMAT_Q8_0:
            return word(2 + at);
        case FORMAT_Q4_K:
            return nibbles(16 + group / 2 * 32 + at, group % 2);
        case FORMAT_Q5_K:
            return nibbles(48 + group / 2 * 32 + at, group % 2) | (word(16 + at) >> group & 0x01010101) << 4;
        case FORMAT_Q6_K: {
            u32 high = word(128 + group / 4 * 32 + at) >> group % 4 * 2 & 0x03030303;
            return centered(nibbles(group / 4 * 64 + group % 2 * 32 + at, group % 4 / 2) | high << 4, 32);
        }
        default: {
            // Twice the magnitudes of E2M1 are the digits of this number, from the lowest up.
            u32 floats = nibbles(1 + at % 16, index / 4), doubled = 0;
            FOR_UNROLLED(byte, 4) {
                u32 magnitude = 0xc8643210 >> (floats >> 8 * byte & 7) * 4 & 15;
                doubled |= ((floats >> 8 * byte & 8 ? -magnitude : magnitude) & 255) << 8 * byte;
            }
            return doubled;
        }
        }
    }

    // The 6-bit scale of `q4_k` and `q5_k`, or their minimum.
    INLINE float six_bits(u32 is_minimum) const {
        u32 first = block[4 + 4 * is_minimum + group % 4];
        return group < 4 ? first & 63 : (block[8 + group] >> 4 * is_minimum & 15) | first >> 6 << 4;
    }

    // The scale of the first 16 weights, or of the last.
    INLINE float scale(u32 is_last) const {
        switch (format) {
        case FORMAT_Q4_K:
        case FORMAT_Q5_K:
            return half(0) * six_bits(0);
        case FORMAT_Q6_K:
            return half(208) * (signed char)block[192 + 2 * group + is_last];
        case FORMAT_MXFP4:
            return __uint_as_float(block[0] < 2 ? 0x00200000 << block[0] : (block[0] - 1) << 23);
        default:
            return half(0);
        }
    }

    INLINE bool has_offset() const {
        return format == FORMAT_Q4_1 || format == FORMAT_Q5_1 || format == FORMAT_Q4_K || format == FORMAT_Q5_K;
    }

    // It is −0 if there is none, which changes no sum.
    INLINE float offset() const {
        return !has_offset()                                    ? -0.0f
               : format == FORMAT_Q4_1 || format == FORMAT_Q5_1 ? half(2)
                                                                : -half(2) * six_bits(1);
    }
};
