//! The instructions of NEON.

use std::arch::aarch64::*;

use bytemuck::cast;

use super::intrinsics::{Intrinsics, enabled, instructions};

#[derive(Clone, Copy)]
pub(super) struct Neon;

impl Intrinsics for Neon {
    type Floats = float32x4_t;
    type Halves = uint16x4_t;
    type Mask = uint32x4_t;

    fn is_present() -> bool {
        std::arch::is_aarch64_feature_detected!("neon")
    }

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        enabled!("neon", kernel)
    }

    instructions! {
        splat(value: f32) = vdupq_n_f32(value);
        add(a, b) = vaddq_f32(a, b);
        sub(a, b) = vsubq_f32(a, b);
        mul(a, b) = vmulq_f32(a, b);
        div(a, b) = vdivq_f32(a, b);
        mul_add(a, b, addend) = vfmaq_f32(addend, a, b);
        sqrt(a) = vsqrtq_f32(a);
        max_or_nan(a, b) = vmaxq_f32(a, b);
        clamp_min(value, bound) = vmaxq_f32(value, bound);
        clamp_max(value, bound) = vminq_f32(value, bound);
        sum(a) -> f32 = vaddvq_f32(a);
        max_lane(a) -> f32 = vmaxvq_f32(a);

        is_less(a, b) -> uint32x4_t = vcltq_f32(a, b);
        is_at_most(a, b) -> uint32x4_t = vcleq_f32(a, b);
        is_nan(a) -> uint32x4_t = vmvnq_u32(vceqq_f32(a, a));
        mask_or(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = vorrq_u32(a, b);
        select(mask: uint32x4_t, then, otherwise) = vbslq_f32(mask, then, otherwise);

        and(a, b) = cast(vandq_u32(cast(a), cast(b)));
        or(a, b) = cast(vorrq_u32(cast(a), cast(b)));
        add_i32(a, b) = cast(vaddq_u32(cast(a), cast(b)));
        shift_left(a, count: i32) = cast(vshlq_s32(cast(a), vdupq_n_s32(count)));
        shift_right(a, count: i32) = cast(vshlq_s32(cast(a), vdupq_n_s32(-count)));
        to_integers(a) = cast(vcvtq_s32_f32(a));
        to_floats(a) = vcvtq_f32_s32(cast(a));

        deinterleave(a, b) -> [float32x4_t; 2] = [vuzp1q_f32(a, b), vuzp2q_f32(a, b)];
        interleave(a, b) -> [float32x4_t; 2] = [vzip1q_f32(a, b), vzip2q_f32(a, b)];

        widen_f16(halves: uint16x4_t) = vcvt_f32_f16(vreinterpret_f16_u16(halves));
        narrow_f16(a) -> uint16x4_t = vreinterpret_u16_f16(vcvt_f16_f32(a));
        widen_bf16(halves: uint16x4_t) = cast(vshll_n_u16::<16>(halves));
        truncate_to_bf16(a) -> uint16x4_t = vshrn_n_u32::<16>(cast(a));
    }
}
