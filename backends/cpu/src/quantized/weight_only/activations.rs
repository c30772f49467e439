//! The input of a product with block weights: each group of 32 values is rounded to 8 bits, with a scale of its own.

use bytemuck::{Pod, Zeroable};
use polyop_ops::quantized::GROUP;

use super::panels::{Coding, Terms};
use crate::simd::{ByteDot, IntVector};

/// 32 neighbouring values of a row, each of which is `scale·code`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct InputGroup {
    /// Four signed codes in each word.
    pub codes: [i32; GROUP / 4],
    pub scale: f32,
    /// What the dot products start from: `−zero·Σ code`, which takes the weight's zero point out of them.
    pub start: i32,
    /// With [`Terms::TwoScales`], the same for the second 16 values. With [`Terms::Offset`], the bits of the f32 `scale·Σ code`.
    pub second: i32,
}

/// Adding 1.5·2²³ rounds a small f32 to an integer with ties to even, and leaves that in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// Below this largest magnitude, whose inverse might overflow, a group counts as zeros.
const NEGLIGIBLE: f32 = 1e-36;

/// `−zero·Σ codes`, as a lane of [`IntVector::dot_bytes`] holds a sum.
#[inline(always)]
fn start<I: IntVector>(codes: &[i32], zero: i32) -> i32 {
    let term = |at: usize, code: i32| {
        // With `Maddubs`, the last two codes of each word go to the upper i16.
        if I::DOT == ByteDot::Maddubs && at % 4 >= 2 { code << 16 } else { code }
    };
    let sum = codes.iter().enumerate().fold(0_i32, |sum, (at, &code)| sum.wrapping_add(term(at, code)));
    let start = sum.wrapping_mul(-zero);
    // The two i16 are independent, so the upper one gets back what a negative lower one has borrowed.
    if I::DOT == ByteDot::Maddubs { start.wrapping_add((start & 0x8000) << 1) } else { start }
}

/// Rounds `values` for a product with weights of this `coding`. The loops are plain ones, which the compiler vectorizes.
#[inline(never)]
pub(super) fn round<I: IntVector>(values: &[f32], coding: Coding, groups: &mut [InputGroup]) {
    I::vectorize(
        #[inline(always)]
        move || {
            for (values, group) in values.as_chunks::<GROUP>().0.iter().zip(groups) {
                // As integers, the magnitudes have their own order, and a NaN is the largest. It makes the scale NaN.
                let largest = f32::from_bits(
                    values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)),
                );
                let (scale, inverse) =
                    (largest / 127.0, if largest > NEGLIGIBLE { 127.0 / largest } else { 0.0 });
                let (mut codes, mut bytes) = ([0; GROUP], [0; GROUP]);
                for at in 0..GROUP {
                    bytes[at] = (values[at] * inverse + ROUNDER).to_bits() as i8;
                    codes[at] = i32::from(bytes[at]);
                }
                let [start, second] = match coding.terms {
                    Terms::TwoScales => {
                        [start::<I>(&codes[..16], coding.zero), start::<I>(&codes[16..], coding.zero)]
                    }
                    _ => {
                        let sum =
                            scale * codes.iter().fold(0_i32, |sum, &code| sum.wrapping_add(code)) as f32;
                        [start::<I>(&codes, coding.zero), sum.to_bits().cast_signed()]
                    }
                };
                *group = InputGroup { codes: bytemuck::cast(bytes), scale, start, second };
            }
        },
    );
}
