//! The integer instructions of NEON, with its dot product extension.

use std::arch::aarch64::*;

use bytemuck::cast;

use super::vector::{ByteDot, IntVector, methods};
use crate::simd::{intrinsics::enabled, native::Native, neon::Neon};

#[derive(Clone, Copy)]
pub(super) struct NeonDot(int32x4_t);

/// Its intrinsic is not stable yet.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        std::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl IntVector for NeonDot {
    type Floats = Native<Neon>;
    const DOT: ByteDot = ByteDot::Sdot;
    const HAS_32_REGISTERS: bool = true;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        enabled!("neon,dotprod", kernel)
    }

    methods! {
        fn splat(value: i32) -> Self = Self(vdupq_n_s32(value));
        fn and(self, other: Self) -> Self = Self(vandq_s32(self.0, other.0));
        fn or(self, other: Self) -> Self = Self(vorrq_s32(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(veorq_s32(self.0, other.0));
        fn add(self, other: Self) -> Self = Self(vaddq_s32(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(vsubq_s32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(vmulq_s32(self.0, other.0));
        fn shift_left(self, count: usize) -> Self = Self(vshlq_s32(self.0, vdupq_n_s32(count as i32)));
        fn shift_right(self, count: usize) -> Self = Self(cast(vshlq_u32(cast(self.0), vdupq_n_s32(-(count as i32)))));
        fn look_up_bytes(self, table: [u8; 16]) -> Self = Self(cast(vqtbl1q_u8(cast(table), cast(self.0))));
        fn dot_bytes(self, a: Self, b: Self) -> Self = Self(sdot(self.0, a.0, b.0));
        fn dot_halves(self, a: Self, b: Self) -> Self = {
            let (a, b) = (cast(a.0), cast(b.0));
            Self(vaddq_s32(self.0, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))))
        };
        fn mul_add_small(self, a: Self, b: Self) -> Self = Self(vmlaq_s32(self.0, a.0, b.0));
        fn to_floats(self) -> Self::Floats = Native(vcvtq_f32_s32(self.0));
        fn round(floats: Self::Floats) -> Self = Self(vcvtnq_s32_f32(floats.0));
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
