//! What AVX2 and AVX-512 add to the portable vectors: 16-bit floats, partial vectors and streaming stores.

use std::arch::x86_64::*;

use bytemuck::{Pod, cast};
use fearless_simd::{Avx2, Avx512, prelude::*};

use super::native::{Level, conversions, read_by_copy, write_by_copy};

/// # Safety
/// As for [`Level::stream`]. The CPU must have registers as wide as `R`.
#[inline(always)]
unsafe fn stream<R: Pod>(register: R, to: *mut R) {
    // SAFETY: the caller promises the alignment and the instructions.
    unsafe {
        match size_of::<R>() {
            16 => _mm_stream_si128(to.cast(), cast(register)),
            32 => _mm256_stream_si256(to.cast(), cast(register)),
            _ => _mm512_stream_si512(to.cast(), cast(register)),
        }
    }
}

/// For a shuffle of bytes that moves each pair to the upper half of a lane. One with its highest bit set gives 0.
const fn widening<const N: usize>() -> [u8; N] {
    let (mut from, mut at) = ([0x80; N], 0);
    while at < N / 2 {
        from[at / 2 * 4 + 2 + at % 2] = at as u8;
        at += 1;
    }
    from
}

/// For the inverse.
const NARROWING: [u8; 64] = {
    let (mut from, mut at) = ([0; 64], 0);
    while at < 32 {
        from[at] = (at / 2 * 4 + 2 + at % 2) as u8;
        at += 1;
    }
    from
};

/// A mask of the lanes that start in the first `bytes`.
#[inline]
#[target_feature(enable = "avx2")]
fn first_bytes(bytes: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(bytes as i32), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28))
}

impl Level for Avx2 {
    type Floats = __m256;
    type Halves = __m128i;

    conversions! {
        in_order(value: Self::f32s) -> Self::f32s = in_order(value);
        // The instruction gives its second operand if either is NaN. All ones are a NaN too.
        max_or_nan(a: Self::f32s, b: Self::f32s) -> Self::f32s =
            _mm256_or_ps(_mm256_max_ps(b, a), _mm256_cmp_ps::<_CMP_UNORD_Q>(b, b));
        at_least(value: Self::f32s, bound: Self::f32s) -> Self::f32s = _mm256_max_ps(bound, value);
        at_most(value: Self::f32s, bound: Self::f32s) -> Self::f32s = _mm256_min_ps(bound, value);
        widen_f16(halves: __m128i) -> Self::f32s = _mm256_cvtph_ps(halves);
        narrow_f16(floats: Self::f32s) -> __m128i = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats);
        widen_bits(halves: __m128i) -> Self::u32s = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(halves), cast(const { widening::<32>() }));
        narrow_bits(words: Self::u32s) -> __m128i = {
            let words = _mm256_srli_epi32::<16>(words);
            _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words))
        };
    }

    #[inline(always)]
    unsafe fn read_part<R: Pod>(self, from: *const u8, bytes: usize) -> R {
        // SAFETY: `self` proves AVX2, and lanes that are masked off are not read.
        unsafe {
            match size_of::<R>() {
                32 => cast(_mm256_maskload_ps(from.cast(), first_bytes(bytes))),
                _ => read_by_copy(from, bytes),
            }
        }
    }

    #[inline(always)]
    unsafe fn write_part<R: Pod>(self, register: R, to: *mut u8, bytes: usize) {
        // SAFETY: `self` proves AVX2, and lanes that are masked off are not written.
        unsafe {
            match size_of::<R>() {
                32 => _mm256_maskstore_ps(to.cast(), first_bytes(bytes), cast(register)),
                _ => write_by_copy(register, to, bytes),
            }
        }
    }

    #[inline(always)]
    unsafe fn stream<R: Pod>(self, register: R, to: *mut R) {
        // SAFETY: `self` proves AVX2, which has both of this level's registers.
        unsafe { stream(register, to) }
    }
}

impl Level for Avx512 {
    type Floats = __m512;
    type Halves = __m256i;
    const HAS_PAIRS: bool = true;
    const HAS_MASKS: bool = true;

    conversions! {
        dot_pairs(a: Self::f32s, b: Self::f32s, addend: Self::f32s) -> Self::f32s = dot_pairs(a, b, addend);
        max_or_nan(a: Self::f32s, b: Self::f32s) -> Self::f32s =
            _mm512_mask_max_ps(b, _mm512_cmp_ps_mask::<_CMP_ORD_Q>(b, b), b, a);
        at_least(value: Self::f32s, bound: Self::f32s) -> Self::f32s = _mm512_max_ps(bound, value);
        at_most(value: Self::f32s, bound: Self::f32s) -> Self::f32s = _mm512_min_ps(bound, value);
        widen_f16(halves: __m256i) -> Self::f32s = _mm512_cvtph_ps(halves);
        narrow_f16(floats: Self::f32s) -> __m256i = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats);
        widen_bits(halves: __m256i) -> Self::u32s = _mm512_maskz_permutexvar_epi8(0xcccc_cccc_cccc_cccc, cast(const { widening::<64>() }), _mm512_castsi256_si512(halves));
        narrow_bits(words: Self::u32s) -> __m256i = _mm512_castsi512_si256(_mm512_permutexvar_epi8(cast(NARROWING), words));
    }

    #[inline(always)]
    unsafe fn read_part<R: Pod>(self, from: *const u8, bytes: usize) -> R {
        // SAFETY: `self` proves AVX-512 BW and VL, and bytes that are masked off are not read.
        unsafe {
            let mask = _bzhi_u64(u64::MAX, bytes as u32);
            match size_of::<R>() {
                32 => cast(_mm256_maskz_loadu_epi8(mask as u32, from.cast())),
                _ => cast(_mm512_maskz_loadu_epi8(mask, from.cast())),
            }
        }
    }

    #[inline(always)]
    unsafe fn write_part<R: Pod>(self, register: R, to: *mut u8, bytes: usize) {
        let mask = (1_u64 << bytes) - 1;
        // SAFETY: `self` proves AVX-512 BW and VL, and bytes that are masked off are not written.
        unsafe {
            match size_of::<R>() {
                32 => _mm256_mask_storeu_epi8(to.cast(), mask as u32, cast(register)),
                _ => _mm512_mask_storeu_epi8(to.cast(), mask, cast(register)),
            }
        }
    }

    #[inline(always)]
    unsafe fn stream<R: Pod>(self, register: R, to: *mut R) {
        // SAFETY: `self` proves AVX-512.
        unsafe { stream(register, to) }
    }
}

/// In assembly, since the intrinsic could not be inlined into code that is compiled for CPUs without it.
#[inline]
#[target_feature(enable = "avx512f")]
#[cfg_attr(miri, allow(unused))]
fn dot_pairs(a: __m512, b: __m512, mut sum: __m512) -> __m512 {
    // SAFETY: it touches only these registers, and plans ask for it only where `has_pairs` found it.
    #[cfg(not(miri))]
    unsafe {
        std::arch::asm!(
            "vdpbf16ps {0}, {1}, {2}",
            inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// The compiler keeps pieces of assembly in order, even empty ones. AVX-512 has registers enough to do without.
#[inline]
#[target_feature(enable = "avx")]
#[cfg_attr(miri, allow(unused))]
fn in_order(mut value: __m256) -> __m256 {
    // SAFETY: it does nothing.
    #[cfg(not(miri))]
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags));
    }
    value
}
