//! The integer instructions of AVX2, with or without AVX-VNNI, and of AVX-512 with VNNI.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::vector::{ByteDot, IntVector, methods};
use crate::simd::{
    intrinsics::enabled,
    native::Native,
    x86::{Avx2, Avx512},
};

#[derive(Clone, Copy)]
pub(super) struct Ymm<const VNNI: bool>(__m256i);

impl<const VNNI: bool> IntVector for Ymm<VNNI> {
    type Floats = Native<Avx2>;
    const DOT: ByteDot = if VNNI { ByteDot::Vnni } else { ByteDot::Maddubs };
    const HAS_32_REGISTERS: bool = false;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        if const { VNNI } {
            enabled!("avx2,bmi1,bmi2,f16c,fma,lzcnt,popcnt,avxvnni", kernel)
        } else {
            enabled!("avx2,bmi1,bmi2,f16c,fma,lzcnt,popcnt", kernel)
        }
    }

    methods! {
        fn splat(value: i32) -> Self = Self(_mm256_set1_epi32(value));
        fn and(self, other: Self) -> Self = Self(_mm256_and_si256(self.0, other.0));
        fn or(self, other: Self) -> Self = Self(_mm256_or_si256(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(_mm256_xor_si256(self.0, other.0));
        fn add(self, other: Self) -> Self = Self(_mm256_add_epi32(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm256_sub_epi32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm256_mullo_epi32(self.0, other.0));
        fn shift_left(self, count: usize) -> Self = Self(_mm256_sllv_epi32(self.0, _mm256_set1_epi32(count as i32)));
        fn shift_right(self, count: usize) -> Self = Self(_mm256_srlv_epi32(self.0, _mm256_set1_epi32(count as i32)));
        fn look_up_bytes(self, table: [u8; 16]) -> Self = Self(_mm256_shuffle_epi8(cast([table; 2]), self.0));
        fn with_signs_of(self, signs: Self) -> Self = Self(_mm256_sign_epi8(self.0, signs.0));
        fn dot_bytes(self, a: Self, b: Self) -> Self = Self(match VNNI {
            true => _mm256_dpbusd_avx_epi32(self.0, a.0, b.0),
            false => in_order(_mm256_add_epi16(self.0, _mm256_maddubs_epi16(a.0, b.0))),
        });
        fn dot_halves(self, a: Self, b: Self) -> Self = Self(match VNNI {
            true => _mm256_dpwssd_avx_epi32(self.0, a.0, b.0),
            false => in_order(_mm256_add_epi32(self.0, _mm256_madd_epi16(a.0, b.0))),
        });
        fn to_floats(self) -> Self::Floats = Native(_mm256_cvtepi32_ps(self.0));
        fn round(floats: Self::Floats) -> Self = Self(_mm256_cvtps_epi32(floats.0));
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        // SAFETY: the caller promises 8 bytes, and the instructions were found.
        unsafe { Self(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        // SAFETY: likewise.
        unsafe {
            let in_each_half = _mm256_shuffle_epi8(self.0, _mm256_set1_epi32(0x0c08_0400));
            let (low, high) =
                (_mm256_castsi256_si128(in_each_half), _mm256_extracti128_si256::<1>(in_each_half));
            _mm_storel_epi64(to.cast(), _mm_unpacklo_epi32(low, high));
        }
    }
}

/// Keeps a chain of additions as it is written. The compiler would turn it into a tree, which needs more registers than there are.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(sums: __m256i) -> __m256i {
    cast(crate::simd::x86::scheduling_barrier(cast(sums)))
}

#[derive(Clone, Copy)]
pub(super) struct Zmm(__m512i);

impl IntVector for Zmm {
    type Floats = Native<Avx512>;
    const DOT: ByteDot = ByteDot::Vnni;
    const HAS_32_REGISTERS: bool = true;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        enabled!("avx512f,avx512bw,avx512dq,avx512vl,avx2,bmi1,bmi2,f16c,fma,lzcnt,popcnt,avx512vnni", kernel)
    }

    methods! {
        fn splat(value: i32) -> Self = Self(_mm512_set1_epi32(value));
        fn and(self, other: Self) -> Self = Self(_mm512_and_si512(self.0, other.0));
        fn or(self, other: Self) -> Self = Self(_mm512_or_si512(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(_mm512_xor_si512(self.0, other.0));
        fn add(self, other: Self) -> Self = Self(_mm512_add_epi32(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm512_sub_epi32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm512_mullo_epi32(self.0, other.0));
        fn shift_left(self, count: usize) -> Self = Self(_mm512_sllv_epi32(self.0, _mm512_set1_epi32(count as i32)));
        fn shift_right(self, count: usize) -> Self = Self(_mm512_srlv_epi32(self.0, _mm512_set1_epi32(count as i32)));
        fn look_up_bytes(self, table: [u8; 16]) -> Self = Self(_mm512_shuffle_epi8(cast([table; 4]), self.0));
        fn dot_bytes(self, a: Self, b: Self) -> Self = Self(_mm512_dpbusd_epi32(self.0, a.0, b.0));
        fn dot_halves(self, a: Self, b: Self) -> Self = Self(_mm512_dpwssd_epi32(self.0, a.0, b.0));
        fn to_floats(self) -> Self::Floats = Native(_mm512_cvtepi32_ps(self.0));
        fn round(floats: Self::Floats) -> Self = Self(_mm512_cvtps_epi32(floats.0));
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        // SAFETY: the caller promises 16 bytes, and the instructions were found.
        unsafe { Self(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        // SAFETY: likewise.
        unsafe { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(self.0)) }
    }

    #[inline(always)]
    unsafe fn write_first_bytes(self, to: *mut u8, count: usize) {
        // SAFETY: the mask keeps to the bytes that the caller promises.
        unsafe { _mm_mask_storeu_epi8(to.cast(), (1 << count) - 1, _mm512_cvtepi32_epi8(self.0)) }
    }
}
