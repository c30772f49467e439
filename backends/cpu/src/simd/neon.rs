//! What NEON adds to the portable vectors: 16-bit floats.

use std::arch::aarch64::*;

use fearless_simd::{Neon, prelude::*};

use super::native::{Level, conversions};

impl Level for Neon {
    type Floats = float32x4_t;
    type Halves = uint16x4_t;

    conversions! {
        max_or_nan(a: Self::f32s, b: Self::f32s) -> Self::f32s = vmaxq_f32(a, b);
        at_least(value: Self::f32s, bound: Self::f32s) -> Self::f32s = vmaxq_f32(value, bound);
        at_most(value: Self::f32s, bound: Self::f32s) -> Self::f32s = vminq_f32(value, bound);
        widen_f16(halves: uint16x4_t) -> Self::f32s = vcvt_f32_f16(vreinterpret_f16_u16(halves));
        narrow_f16(floats: Self::f32s) -> uint16x4_t = vreinterpret_u16_f16(vcvt_f16_f32(floats));
        widen_bits(halves: uint16x4_t) -> Self::u32s = vshll_n_u16::<16>(halves);
        narrow_bits(words: Self::u32s) -> uint16x4_t = vshrn_n_u32::<16>(words);
    }
}
