//! The integer instructions of WebAssembly's simd128. It has a dot product of 16-bit pairs, from which that of bytes is made.

#![allow(unused_unsafe, reason = "the intrinsics of other ISAs are unsafe, and these share their macro")]

use std::arch::wasm32::*;

use bytemuck::cast;

use super::vector::{ByteDot, IntVector, methods};
use crate::simd::{intrinsics::Intrinsics, native::Native, wasm::Simd128};

#[derive(Clone, Copy)]
pub(super) struct Simd128Ints(v128);

impl IntVector for Simd128Ints {
    type Floats = Native<Simd128>;
    const DOT: ByteDot = ByteDot::Sdot;
    const HAS_32_REGISTERS: bool = false;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        Simd128::vectorize(kernel)
    }

    methods! {
        fn splat(value: i32) -> Self = Self(i32x4_splat(value));
        fn and(self, other: Self) -> Self = Self(v128_and(self.0, other.0));
        fn or(self, other: Self) -> Self = Self(v128_or(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(v128_xor(self.0, other.0));
        fn add(self, other: Self) -> Self = Self(i32x4_add(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(i32x4_sub(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(i32x4_mul(self.0, other.0));
        fn shift_left(self, count: usize) -> Self = Self(i32x4_shl(self.0, count as u32));
        fn shift_right(self, count: usize) -> Self = Self(u32x4_shr(self.0, count as u32));
        fn look_up_bytes(self, table: [u8; 16]) -> Self = Self(u8x16_swizzle(cast(table), self.0));
        fn dot_bytes(self, a: Self, b: Self) -> Self = {
            let even = self.dot_halves(Self(i16x8_shr(i16x8_shl(a.0, 8), 8)), Self(i16x8_shr(i16x8_shl(b.0, 8), 8)));
            even.dot_halves(Self(i16x8_shr(a.0, 8)), Self(i16x8_shr(b.0, 8)))
        };
        fn dot_halves(self, a: Self, b: Self) -> Self = Self(i32x4_add(self.0, i32x4_dot_i16x8(a.0, b.0)));
        fn to_floats(self) -> Self::Floats = Native(f32x4_convert_i32x4(self.0));
        fn round(floats: Self::Floats) -> Self = Self(i32x4_trunc_sat_f32x4(f32x4_nearest(floats.0)));
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        // SAFETY: the caller promises 4 bytes.
        Self(cast(unsafe { from.cast::<[u8; 4]>().read() }.map(i32::from)))
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        // SAFETY: likewise.
        unsafe { to.cast::<[u8; 4]>().write(cast::<_, [i32; 4]>(self.0).map(|lane| lane as u8)) }
    }
}
