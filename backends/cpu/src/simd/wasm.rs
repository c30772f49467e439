//! The instructions of WebAssembly's simd128.
//!
//! Its relaxed extension would add an FMA, but results would then depend on the visitor's machine.

#![allow(unused_unsafe, reason = "the intrinsics of other ISAs are unsafe, and these share their macro")]

use std::arch::wasm32::*;

use super::intrinsics::{Intrinsics, enabled, instructions};

#[derive(Clone, Copy)]
pub(super) struct Simd128;

/// What is added to the bits of an f16, once they stand where an f32 has them, to go from an exponent bias of 15 to one of 127.
const REBIAS: u32 = (127 - 15) << 23;

/// The bits, in f32, of the smallest normal f16.
const SMALLEST_NORMAL: u32 = REBIAS + (1 << 23);

/// From the f16 in the low half of each lane. There is no instruction for it.
#[inline]
#[target_feature(enable = "simd128")]
fn from_f16_bits(bits: v128) -> v128 {
    let magnitude = v128_and(bits, u32x4_splat(0x7fff));
    // This product changes the bias, and normalizes a subnormal value too.
    let finite = f32x4_mul(u32x4_shl(magnitude, 13), u32x4_splat(REBIAS + (127 << 23)));
    let all_ones_exponent = v128_and(i32x4_gt(magnitude, u32x4_splat(0x7bff)), f32x4_splat(f32::INFINITY));
    v128_or(v128_or(finite, all_ones_exponent), u32x4_shl(v128_xor(bits, magnitude), 16))
}

/// To an f16 in the low half of each lane, rounded to nearest even.
#[inline]
#[target_feature(enable = "simd128")]
fn to_f16_bits(values: v128) -> v128 {
    let magnitude = f32x4_abs(values);
    let odd = v128_and(u32x4_shr(magnitude, 13), u32x4_splat(1));
    let rounded = u32x4_add(u32x4_add(magnitude, odd), u32x4_splat(0xfff_u32.wrapping_sub(REBIAS)));
    let normal_or_infinite = u32x4_min(u32x4_shr(rounded, 13), u32x4_splat(0x7c00));
    // The last place of 0.5 is worth 2⁻²⁴, as that of a subnormal f16 is. So the addition does the rounding.
    let subnormal = u32x4_sub(f32x4_add(magnitude, f32x4_splat(0.5)), f32x4_splat(0.5));
    let number =
        v128_bitselect(subnormal, normal_or_infinite, i32x4_lt(magnitude, u32x4_splat(SMALLEST_NORMAL)));
    let unsigned = v128_bitselect(u32x4_splat(0x7e00), number, f32x4_ne(values, values));
    v128_or(unsigned, u32x4_shr(v128_xor(values, magnitude), 16))
}

impl Intrinsics for Simd128 {
    type Floats = v128;
    type Halves = u64;
    type Mask = v128;
    const HAS_FMA: bool = false;

    /// An engine without it refuses the whole module.
    fn is_present() -> bool {
        true
    }

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        enabled!("simd128", kernel)
    }

    instructions! {
        splat(value: f32) = f32x4_splat(value);
        add(a, b) = f32x4_add(a, b);
        sub(a, b) = f32x4_sub(a, b);
        mul(a, b) = f32x4_mul(a, b);
        div(a, b) = f32x4_div(a, b);
        mul_add(a, b, addend) = f32x4_add(f32x4_mul(a, b), addend);
        sqrt(a) = f32x4_sqrt(a);
        // `pmax` and `pmin` are one instruction on x86, where `max` and `min` are eight. They keep their first operand if either is NaN.
        max_or_nan(a, b) = v128_or(f32x4_pmax(a, b), f32x4_ne(b, b));
        clamp_min(value, bound) = f32x4_pmax(value, bound);
        clamp_max(value, bound) = f32x4_pmin(value, bound);
        sum(a) -> f32 = {
            let pairs = f32x4_add(a, u32x4_shuffle::<2, 3, 0, 1>(a, a));
            f32x4_extract_lane::<0>(pairs) + f32x4_extract_lane::<1>(pairs)
        };
        max_lane(a) -> f32 = {
            let pairs = f32x4_pmax(a, u32x4_shuffle::<2, 3, 0, 1>(a, a));
            f32x4_extract_lane::<0>(f32x4_pmax(pairs, u32x4_shuffle::<1, 0, 3, 2>(pairs, pairs)))
        };

        is_less(a, b) = f32x4_lt(a, b);
        is_at_most(a, b) = f32x4_le(a, b);
        is_nan(a) = f32x4_ne(a, a);
        mask_or(a, b) = v128_or(a, b);
        select(mask, then, otherwise) = v128_bitselect(then, otherwise, mask);

        and(a, b) = v128_and(a, b);
        or(a, b) = v128_or(a, b);
        add_i32(a, b) = i32x4_add(a, b);
        shift_left(a, count: i32) = i32x4_shl(a, count as u32);
        shift_right(a, count: i32) = i32x4_shr(a, count as u32);
        to_integers(a) = i32x4_trunc_sat_f32x4(a);
        to_floats(a) = f32x4_convert_i32x4(a);

        deinterleave(a, b) -> [v128; 2] = [u32x4_shuffle::<0, 2, 4, 6>(a, b), u32x4_shuffle::<1, 3, 5, 7>(a, b)];
        interleave(a, b) -> [v128; 2] = [u32x4_shuffle::<0, 4, 1, 5>(a, b), u32x4_shuffle::<2, 6, 3, 7>(a, b)];

        widen_f16(halves: u64) = from_f16_bits(u32x4_extend_low_u16x8(u64x2_splat(halves)));
        narrow_f16(a) -> u64 = Self::truncate_to_bf16(u32x4_shl(to_f16_bits(a), 16));
        widen_bf16(halves: u64) = u32x4_shl(u32x4_extend_low_u16x8(u64x2_splat(halves)), 16);
        truncate_to_bf16(a) -> u64 = u64x2_extract_lane::<0>(u16x8_shuffle::<1, 3, 5, 7, 1, 3, 5, 7>(a, a));
    }
}
