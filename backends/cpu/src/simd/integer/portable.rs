//! The fallback: an array of i32. Its dot product is ARM's, so every machine tests the code that goes with that.

use super::vector::{ByteDot, IntVector};
use crate::simd::{portable::Portable, vector::MAX_LANES};

#[derive(Clone, Copy)]
pub(super) struct PortableInts([i32; MAX_LANES]);

/// Methods that give lane `$lane` by a formula. They are not inlined, which would unroll them in every kernel and slow the build.
macro_rules! lane_wise {
    ($(fn $name:ident($($arguments:tt)*) = |$lane:pat_param| $body:expr;)+) => {$(
        #[inline(never)]
        fn $name($($arguments)*) -> Self {
            Self(std::array::from_fn(|$lane| $body))
        }
    )+};
}

fn dot_bytes(a: i32, b: i32) -> i32 {
    let pairs = a.to_ne_bytes().into_iter().zip(b.to_ne_bytes());
    pairs.map(|(a, b)| i32::from(a.cast_signed()) * i32::from(b.cast_signed())).sum()
}

fn dot_halves(a: i32, b: i32) -> i32 {
    (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
}

impl IntVector for PortableInts {
    type Floats = Portable<f32, MAX_LANES>;
    const DOT: ByteDot = ByteDot::Sdot;
    const HAS_32_REGISTERS: bool = false;

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    lane_wise! {
        fn splat(value: i32) = |_| value;
        fn and(self, other: Self) = |i| self.0[i] & other.0[i];
        fn or(self, other: Self) = |i| self.0[i] | other.0[i];
        fn xor(self, other: Self) = |i| self.0[i] ^ other.0[i];
        fn add(self, other: Self) = |i| self.0[i].wrapping_add(other.0[i]);
        fn sub(self, other: Self) = |i| self.0[i].wrapping_sub(other.0[i]);
        fn mul(self, other: Self) = |i| self.0[i].wrapping_mul(other.0[i]);
        fn shift_left(self, count: usize) = |i| self.0[i] << count;
        fn shift_right(self, count: usize) = |i| (self.0[i].cast_unsigned() >> count).cast_signed();
        fn look_up_bytes(self, table: [u8; 16]) =
            |i| i32::from_ne_bytes(self.0[i].to_ne_bytes().map(|byte| table[usize::from(byte & 15)]));
        fn dot_bytes(self, a: Self, b: Self) = |i| self.0[i].wrapping_add(dot_bytes(a.0[i], b.0[i]));
        fn dot_halves(self, a: Self, b: Self) = |i| self.0[i].wrapping_add(dot_halves(a.0[i], b.0[i]));
        fn round(floats: Self::Floats) = |i| floats.0[i].round_ties_even() as i32;
    }

    #[inline(never)]
    fn to_floats(self) -> Self::Floats {
        Portable(self.0.map(|lane| lane as f32))
    }

    #[inline]
    unsafe fn read_bytes(from: *const u8) -> Self {
        // SAFETY: the caller promises that many bytes.
        Self(unsafe { from.cast::<[u8; MAX_LANES]>().read() }.map(i32::from))
    }

    #[inline]
    unsafe fn write_bytes(self, to: *mut u8) {
        // SAFETY: likewise.
        unsafe { to.cast::<[u8; MAX_LANES]>().write(self.0.map(|lane| lane as u8)) }
    }
}
