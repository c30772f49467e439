//! The instructions of AVX2, and of AVX-512 as every Xeon since Skylake has it.

use std::arch::x86_64::*;

use bytemuck::{Pod, cast};

use super::intrinsics::{Intrinsics, enabled, instructions, read_by_copy, write_by_copy};

/// Checks for the same features that kernels are compiled with.
macro_rules! features {
    ($($feature:tt),*) => {
        fn is_present() -> bool {
            $(is_x86_feature_detected!($feature))&&*
        }

        #[inline(always)]
        fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
            enabled!($($feature,)* kernel)
        }
    };
}

/// Combines the eight lanes of a register by an instruction on four.
macro_rules! reduce {
    ($combine:ident, $all:expr) => {{
        let four = $combine(_mm256_castps256_ps128($all), _mm256_extractf128_ps::<1>($all));
        let two = $combine(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32($combine(two, _mm_movehdup_ps(two)))
    }};
}

/// # Safety
/// As for [`Intrinsics::write_non_temporal`]. The CPU must have registers as wide as `R`.
#[inline(always)]
unsafe fn write_non_temporal<R: Pod>(register: R, to: *mut R) {
    // SAFETY: the caller promises the alignment and the instructions.
    unsafe {
        match size_of::<R>() {
            16 => _mm_stream_si128(to.cast(), cast(register)),
            32 => _mm256_stream_si256(to.cast(), cast(register)),
            _ => _mm512_stream_si512(to.cast(), cast(register)),
        }
    }
}

/// The `vpshufb` control that moves each bf16 to the upper half of a 32-bit lane. An index with its highest bit set
/// gives 0.
const WIDENING: [u8; 32] = {
    let (mut from, mut at) = ([0x80; 32], 0);
    while at < 16 {
        from[at / 2 * 4 + 2 + at % 2] = at as u8;
        at += 1;
    }
    from
};

/// The `vpermt2ps` indices of a two-register shuffle, in which lane `i` is element
/// `first + (i / 2)·pair + (i % 2)·odd`.
const fn permutation(first: u32, pair: u32, odd: u32) -> [u32; 16] {
    let (mut from, mut lane) = ([0; 16], 0);
    while lane < 16 {
        from[lane as usize] = first + lane / 2 * pair + lane % 2 * odd;
        lane += 1;
    }
    from
}

const EVEN_LANES: [u32; 16] = permutation(0, 4, 2);
const ODD_LANES: [u32; 16] = permutation(1, 4, 2);
const ZIP_LOW: [u32; 16] = permutation(0, 1, 16);
const ZIP_HIGH: [u32; 16] = permutation(8, 1, 16);

/// The `vpermw` indices that pick the upper half of each of 16 lanes.
const NARROWING: [u16; 32] = {
    let (mut from, mut at) = ([0; 32], 0);
    while at < 16 {
        from[at] = 2 * at as u16 + 1;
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

#[derive(Clone, Copy)]
pub(super) struct Avx2;

impl Intrinsics for Avx2 {
    type Floats = __m256;
    type Halves = __m128i;
    type Mask = __m256;

    features!("avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "popcnt");

    instructions! {
        splat(value: f32) = _mm256_set1_ps(value);
        add(a, b) = _mm256_add_ps(a, b);
        sub(a, b) = _mm256_sub_ps(a, b);
        mul(a, b) = _mm256_mul_ps(a, b);
        div(a, b) = _mm256_div_ps(a, b);
        mul_add(a, b, addend) = _mm256_fmadd_ps(a, b, addend);
        sqrt(a) = _mm256_sqrt_ps(a);
        // The instruction gives its second operand if either is NaN. All ones are a NaN too.
        max_or_nan(a, b) = _mm256_or_ps(_mm256_max_ps(b, a), Self::is_nan(b));
        clamp_min(value, bound) = _mm256_max_ps(bound, value);
        clamp_max(value, bound) = _mm256_min_ps(bound, value);
        sum(a) -> f32 = reduce!(_mm_add_ps, a);
        max_lane(a) -> f32 = reduce!(_mm_max_ps, a);

        is_less(a, b) = _mm256_cmp_ps::<_CMP_LT_OQ>(a, b);
        is_at_most(a, b) = _mm256_cmp_ps::<_CMP_LE_OQ>(a, b);
        is_nan(a) = _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a);
        mask_or(a, b) = _mm256_or_ps(a, b);
        select(mask, then, otherwise) = _mm256_blendv_ps(otherwise, then, mask);

        and(a, b) = _mm256_and_ps(a, b);
        or(a, b) = _mm256_or_ps(a, b);
        add_i32(a, b) = cast(_mm256_add_epi32(cast(a), cast(b)));
        shift_left(a, count: i32) = cast(_mm256_sllv_epi32(cast(a), _mm256_set1_epi32(count)));
        shift_right(a, count: i32) = cast(_mm256_srav_epi32(cast(a), _mm256_set1_epi32(count)));
        to_integers(a) = cast(_mm256_cvttps_epi32(a));
        to_floats(a) = _mm256_cvtepi32_ps(cast(a));

        // AVX2's fast shuffles stay within each 128-bit half, so a cross-lane permutation follows them.
        deinterleave(a, b) -> [__m256; 2] = [
            cast(_mm256_permute4x64_pd::<0xd8>(cast(_mm256_shuffle_ps::<0x88>(a, b)))),
            cast(_mm256_permute4x64_pd::<0xd8>(cast(_mm256_shuffle_ps::<0xdd>(a, b)))),
        ];
        interleave(a, b) -> [__m256; 2] = {
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        };

        widen_f16(halves: __m128i) = _mm256_cvtph_ps(halves);
        narrow_f16(a) -> __m128i = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a);
        widen_bf16(halves: __m128i) = cast(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(halves), cast(WIDENING)));
        truncate_to_bf16(a) -> __m128i = {
            let words = _mm256_srli_epi32::<16>(cast(a));
            _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words))
        };
        scheduling_barrier(a) = scheduling_barrier(a);
    }

    #[inline(always)]
    unsafe fn read_partial<R: Pod>(from: *const u8, bytes: usize) -> R {
        // SAFETY: the CPU has AVX2, and lanes that are masked off are not read.
        unsafe {
            match size_of::<R>() {
                32 => cast(_mm256_maskload_ps(from.cast(), first_bytes(bytes))),
                _ => read_by_copy(from, bytes),
            }
        }
    }

    #[inline(always)]
    unsafe fn write_partial<R: Pod>(register: R, to: *mut u8, bytes: usize) {
        // SAFETY: the CPU has AVX2, and lanes that are masked off are not written.
        unsafe {
            match size_of::<R>() {
                32 => _mm256_maskstore_ps(to.cast(), first_bytes(bytes), cast(register)),
                _ => write_by_copy(register, to, bytes),
            }
        }
    }

    #[inline(always)]
    unsafe fn write_non_temporal<R: Pod>(register: R, to: *mut R) {
        // SAFETY: the CPU has AVX2, which has both of this level's registers.
        unsafe { write_non_temporal(register, to) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Avx512;

impl Intrinsics for Avx512 {
    type Floats = __m512;
    type Halves = __m256i;
    type Mask = __mmask16;
    const HAS_BF16_DOT: bool = true;
    const HAS_MASKED_LOADS: bool = true;

    features!(
        "avx512bw", "avx512dq", "avx512f", "avx512vl", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt",
        "popcnt"
    );

    instructions! {
        splat(value: f32) = _mm512_set1_ps(value);
        add(a, b) = _mm512_add_ps(a, b);
        sub(a, b) = _mm512_sub_ps(a, b);
        mul(a, b) = _mm512_mul_ps(a, b);
        div(a, b) = _mm512_div_ps(a, b);
        mul_add(a, b, addend) = _mm512_fmadd_ps(a, b, addend);
        sqrt(a) = _mm512_sqrt_ps(a);
        max_or_nan(a, b) = _mm512_mask_max_ps(b, _mm512_cmp_ps_mask::<_CMP_ORD_Q>(b, b), b, a);
        clamp_min(value, bound) = _mm512_max_ps(bound, value);
        clamp_max(value, bound) = _mm512_min_ps(bound, value);
        sum(a) -> f32 = _mm512_reduce_add_ps(a);
        max_lane(a) -> f32 = _mm512_reduce_max_ps(a);

        is_less(a, b) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b);
        is_at_most(a, b) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b);
        is_nan(a) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(a, a);
        mask_or(a: __mmask16, b: __mmask16) -> __mmask16 = _kor_mask16(a, b);
        select(mask: __mmask16, then, otherwise) = _mm512_mask_blend_ps(mask, otherwise, then);

        and(a, b) = _mm512_and_ps(a, b);
        or(a, b) = _mm512_or_ps(a, b);
        add_i32(a, b) = cast(_mm512_add_epi32(cast(a), cast(b)));
        shift_left(a, count: i32) = cast(_mm512_sllv_epi32(cast(a), _mm512_set1_epi32(count)));
        shift_right(a, count: i32) = cast(_mm512_srav_epi32(cast(a), _mm512_set1_epi32(count)));
        to_integers(a) = cast(_mm512_cvttps_epi32(a));
        to_floats(a) = _mm512_cvtepi32_ps(cast(a));

        deinterleave(a, b) -> [__m512; 2] =
            [_mm512_permutex2var_ps(a, cast(EVEN_LANES), b), _mm512_permutex2var_ps(a, cast(ODD_LANES), b)];
        interleave(a, b) -> [__m512; 2] =
            [_mm512_permutex2var_ps(a, cast(ZIP_LOW), b), _mm512_permutex2var_ps(a, cast(ZIP_HIGH), b)];

        widen_f16(halves: __m256i) = _mm512_cvtph_ps(halves);
        narrow_f16(a) -> __m256i = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a);
        widen_bf16(halves: __m256i) = cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves)));
        truncate_to_bf16(a) -> __m256i = _mm512_castsi512_si256(_mm512_permutexvar_epi16(cast(NARROWING), cast(a)));
        dot_bf16(a, b, addend) = dot_bf16(a, b, addend);
    }

    #[inline(always)]
    unsafe fn read_partial<R: Pod>(from: *const u8, bytes: usize) -> R {
        // SAFETY: the CPU has AVX-512 BW and VL, and bytes that are masked off are not read.
        unsafe {
            let mask = _bzhi_u64(u64::MAX, bytes as u32);
            match size_of::<R>() {
                32 => cast(_mm256_maskz_loadu_epi8(mask as u32, from.cast())),
                _ => cast(_mm512_maskz_loadu_epi8(mask, from.cast())),
            }
        }
    }

    #[inline(always)]
    unsafe fn write_partial<R: Pod>(register: R, to: *mut u8, bytes: usize) {
        let mask = (1_u64 << bytes) - 1;
        // SAFETY: the CPU has AVX-512 BW and VL, and bytes that are masked off are not written.
        unsafe {
            match size_of::<R>() {
                32 => _mm256_mask_storeu_epi8(to.cast(), mask as u32, cast(register)),
                _ => _mm512_mask_storeu_epi8(to.cast(), mask, cast(register)),
            }
        }
    }

    #[inline(always)]
    unsafe fn write_non_temporal<R: Pod>(register: R, to: *mut R) {
        // SAFETY: the CPU has AVX-512.
        unsafe { write_non_temporal(register, to) }
    }
}

/// `vdpbf16ps` in assembly. Kernels are compiled without the `avx512bf16` feature, so the intrinsic would not be
/// inlined into them.
#[inline]
#[target_feature(enable = "avx512f")]
#[cfg_attr(miri, allow(unused))]
fn dot_bf16(a: __m512, b: __m512, mut sum: __m512) -> __m512 {
    // SAFETY: it touches only these registers, and plans ask for it only where `has_bf16_dot` found it.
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

/// The compiler keeps `asm!` blocks in order, even empty ones. With AVX-512's 32 registers it needs no such barrier.
#[inline]
#[target_feature(enable = "avx")]
#[cfg_attr(miri, allow(unused))]
pub(super) fn scheduling_barrier(mut value: __m256) -> __m256 {
    // SAFETY: it does nothing.
    #[cfg(not(miri))]
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags));
    }
    value
}
