//! f32 vectors in the CPU's registers: `fearless_simd`, and through [`Level`] what it lacks.

use std::ops;

use bytemuck::Pod;
use fearless_simd::prelude::*;
use polyop_handle::{DType, Element};

use super::{Arithmetic, ROOT_HALF, Vector};
use crate::span::SpanMut;

/// What each instruction set adds to [`Simd`].
pub(super) trait Level: Simd {
    /// The lanes as f32.
    type Floats: Pod + SimdInto<Self::f32s, Self> + From<Self::f32s>;
    /// The lanes as 16-bit floats.
    type Halves: Pod;
    const HAS_PAIRS: bool = false;
    /// Whether [`Self::read_part`] is as quick as reading a whole register, and can do that too.
    const HAS_MASKS: bool = false;

    /// The token. Only a [`Native`] calls this, and one exists only where `dispatch` found the level.
    fn detected() -> Self;

    fn max_or_nan(self, a: Self::f32s, b: Self::f32s) -> Self::f32s;
    fn at_least(self, value: Self::f32s, bound: Self::f32s) -> Self::f32s;
    fn at_most(self, value: Self::f32s, bound: Self::f32s) -> Self::f32s;

    #[inline(always)]
    fn in_order(self, value: Self::f32s) -> Self::f32s {
        value
    }

    #[inline(always)]
    fn dot_pairs(self, _a: Self::f32s, _b: Self::f32s, _addend: Self::f32s) -> Self::f32s {
        unreachable!("this level has no pairs")
    }

    fn widen_f16(self, halves: Self::Halves) -> Self::f32s;
    fn narrow_f16(self, floats: Self::f32s) -> Self::Halves;

    /// To and from the upper half of each lane, as bf16 is.
    fn widen_bits(self, halves: Self::Halves) -> Self::u32s;
    fn narrow_bits(self, words: Self::u32s) -> Self::Halves;

    /// Reads the first `bytes` of `R`, which is `Floats` or `Halves`, and zeros the rest.
    ///
    /// # Safety
    /// They must be readable, whole lanes, and fewer than `R` has.
    #[inline(always)]
    unsafe fn read_part<R: Pod>(self, from: *const u8, bytes: usize) -> R {
        // SAFETY: the caller's promise is the same.
        unsafe { read_by_copy(from, bytes) }
    }

    /// Writes the first `bytes` of `register`.
    ///
    /// # Safety
    /// They must be writable, whole lanes, and fewer than `R` has.
    #[inline(always)]
    unsafe fn write_part<R: Pod>(self, register: R, to: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise is the same.
        unsafe { write_by_copy(register, to, bytes) }
    }

    /// # Safety
    /// `to` must be writable and aligned to the size of `R`.
    #[inline(always)]
    unsafe fn stream<R: Pod>(self, register: R, to: *mut R) {
        // SAFETY: it is writable.
        unsafe { to.write_unaligned(register) }
    }
}

/// # Safety
/// As for [`Level::read_part`].
#[inline(always)]
pub(super) unsafe fn read_by_copy<R: Pod>(from: *const u8, bytes: usize) -> R {
    let mut register = R::zeroed();
    // SAFETY: both sides have `bytes` bytes.
    unsafe { copy_in_pieces(from, bytemuck::bytes_of_mut(&mut register).as_mut_ptr(), bytes) };
    register
}

/// # Safety
/// As for [`Level::write_part`].
#[inline(always)]
pub(super) unsafe fn write_by_copy<R: Pod>(register: R, to: *mut u8, bytes: usize) {
    // SAFETY: both sides have `bytes` bytes.
    unsafe { copy_in_pieces(bytemuck::bytes_of(&register).as_ptr(), to, bytes) }
}

/// One move for each bit of `bytes`. It is cold, so that a caller saves its registers only on the way here.
///
/// # Safety
/// `bytes` must be even, under 16, and valid on both sides.
#[cold]
#[inline(never)]
unsafe fn copy_in_pieces(from: *const u8, to: *mut u8, bytes: usize) {
    for piece in [8, 4, 2].into_iter().filter(|piece| bytes & piece != 0) {
        let done = bytes & !(2 * piece - 1);
        // SAFETY: the higher bits and this one add up to at most `bytes`.
        unsafe { from.add(done).copy_to_nonoverlapping(to.add(done), piece) };
    }
}

#[derive(Clone, Copy)]
pub(super) struct Native<S: Level>(S::f32s);

macro_rules! arithmetic {
    ($($Trait:ident::$method:ident),*) => {$(
        impl<S: Level> ops::$Trait for Native<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(ops::$Trait::$method(self.0, other.0))
            }
        }
    )*};
}
arithmetic!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<S: Level> Native<S> {
    /// The lanes rounded to `T`, a 16-bit float.
    #[inline(always)]
    fn halves<T: Element>(self) -> S::Halves {
        let simd = S::detected();
        if T::DTYPE == DType::F16 {
            return simd.narrow_f16(self.0);
        }
        // To nearest even. The carry would turn some NaNs into numbers.
        let bits = self.0.to_bits();
        let rounded = bits + ((bits >> 16) & 1) + 0x7fff;
        simd.narrow_bits(self.0.is_nan().select(S::u32s::splat(simd, 0x7fc0_0000), rounded))
    }

    /// # Safety
    /// As for [`Vector::read`], with `R` the register of `T`.
    #[inline(always)]
    unsafe fn read_register<R: Pod, T>(from: *const T, count: usize) -> R {
        // SAFETY: the caller promises `count` readable elements.
        unsafe {
            match count == Self::LANES {
                true => from.cast::<R>().read_unaligned(),
                false => S::detected().read_part(from.cast(), count * size_of::<T>()),
            }
        }
    }

    /// # Safety
    /// As for [`Vector::write`], with `R` the register of `T`.
    #[inline(always)]
    unsafe fn write_register<R: Pod, T>(register: R, to: *mut T, count: usize) {
        // SAFETY: the caller promises `count` writable elements.
        unsafe {
            match count == Self::LANES {
                true => to.cast::<R>().write_unaligned(register),
                false => S::detected().write_part(register, to.cast(), count * size_of::<T>()),
            }
        }
    }
}

/// Whether `T` is f32 rather than a 16-bit float. Anything else does not compile.
const fn is_f32<T: Element>() -> bool {
    assert!(matches!(T::DTYPE, DType::F32 | DType::F16 | DType::BF16));
    matches!(T::DTYPE, DType::F32)
}

impl<S: Level> Arithmetic for Native<S> {
    type Scalar = f32;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(S::f32s::splat(S::detected(), value))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0.mul_add(factor.0, addend.0))
    }

    #[inline(always)]
    fn if_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self(self.0.simd_lt(bound.0).select(then.0, otherwise.0))
    }

    #[inline(always)]
    fn if_at_most(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self(self.0.simd_le(bound.0).select(then.0, otherwise.0))
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        Self(S::detected().at_least(self.0, bound.0))
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self(S::detected().at_most(self.0, bound.0))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(self.0.abs())
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.sqrt())
    }

    #[inline(always)]
    fn with_sign_of(self, other: Self) -> Self {
        Self(self.0.copysign(other.0))
    }

    #[inline(always)]
    fn into_exponent(self) -> Self {
        Self((self.0.to_bits() << 23).bitcast())
    }

    #[inline(always)]
    fn split_exponent(self) -> [Self; 2] {
        let above = self.0.to_bits() - ROOT_HALF;
        let exponent: S::i32s = above.bitcast();
        [Self(((above & 0x007f_ffff) + ROOT_HALF).bitcast()), Self((exponent >> 23).to_float())]
    }

    #[inline(always)]
    fn each_lane(self, function: impl Fn(f64) -> f64) -> Self {
        Self(S::f32s::from_fn(S::detected(), |lane| function(self.0.as_slice()[lane].into()) as f32))
    }
}

impl<S: Level> Vector for Native<S> {
    const LANES: usize = S::f32s::LEN;
    const NATIVE: bool = true;
    const HAS_PAIRS: bool = S::HAS_PAIRS;

    #[inline(always)]
    fn dot_pairs(self, other: Self, addend: Self) -> Self {
        Self(S::detected().dot_pairs(self.0, other.0, addend.0))
    }

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        S::detected().vectorize(kernel)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(S::detected().max_or_nan(self.0, other.0))
    }

    #[inline(always)]
    fn if_beats(self, best: Self, then: [Self; 2], otherwise: [Self; 2]) -> [Self; 2] {
        let beats = self.0.simd_gt(best.0) | self.0.is_nan();
        [Self(beats.select(then[0].0, otherwise[0].0)), Self(beats.select(then[1].0, otherwise[1].0))]
    }

    #[inline(always)]
    fn in_order(self) -> Self {
        Self(S::detected().in_order(self.0))
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        self.0.reduce_max()
    }

    #[inline(always)]
    fn deinterleave(self, next: Self) -> [Self; 2] {
        let (even, odd) = self.0.deinterleave(next.0);
        [Self(even), Self(odd)]
    }

    #[inline(always)]
    fn interleave(self, odd: Self) -> [Self; 2] {
        let (low, high) = self.0.interleave(odd.0);
        [Self(low), Self(high)]
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.0.reduce_sum()
    }

    #[inline(always)]
    fn store_indices(self, base: i64, to: SpanMut<'_, i64>) {
        if base.unsigned_abs() >= 1 << 30 || cfg!(target_endian = "big") {
            return super::store_indices(self, base, to);
        }
        // The upper half of each index is 0, so they can be written as twice as many lanes.
        let [low, high] = Self((self.0.to_int::<S::i32s>() + base as i32).bitcast()).interleave(Self::zero());
        let halves = 2 * to.len().min(Self::LANES);
        let to = to.pointer_mut(0, halves / 2).cast::<f32>();
        // SAFETY: the span has that many halves.
        unsafe {
            low.write(to, halves.min(Self::LANES));
            if halves > Self::LANES {
                high.write(to.add(Self::LANES), halves - Self::LANES);
            }
        }
    }

    #[inline(always)]
    unsafe fn read<T: Element>(from: *const T, count: usize) -> Self {
        let simd = S::detected();
        if const { is_f32::<T>() } {
            // SAFETY: the caller's promise is the same.
            return Self(unsafe { Self::read_register::<S::Floats, T>(from, count) }.simd_into(simd));
        }
        // SAFETY: the caller's promise is the same.
        let halves = unsafe { Self::read_register(from, count) };
        Self(if T::DTYPE == DType::F16 { simd.widen_f16(halves) } else { simd.widen_bits(halves).bitcast() })
    }

    #[inline(always)]
    unsafe fn read_some(from: *const f32, count: usize) -> Self {
        let simd = S::detected();
        // SAFETY: the caller's promise is the same.
        unsafe {
            match S::HAS_MASKS {
                true => {
                    Self(simd.read_part::<S::Floats>(from.cast(), count * size_of::<f32>()).simd_into(simd))
                }
                false => Self::read(from, count),
            }
        }
    }

    #[inline(always)]
    unsafe fn write<T: Element>(self, to: *mut T, count: usize) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match const { is_f32::<T>() } {
                true => Self::write_register(S::Floats::from(self.0), to, count),
                false => Self::write_register(self.halves::<T>(), to, count),
            }
        }
    }

    #[inline(always)]
    unsafe fn stream<T: Element>(self, to: *mut T) {
        // SAFETY: the caller promises a whole register, aligned.
        unsafe {
            match const { is_f32::<T>() } {
                true => S::detected().stream(S::Floats::from(self.0), to.cast()),
                false => S::detected().stream(self.halves::<T>(), to.cast()),
            }
        }
    }
}

/// Implements the conversions of a [`Level`] by one intrinsic expression each.
macro_rules! conversions {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {
        #[inline(always)]
        fn detected() -> Self {
            // SAFETY: vectors of this level exist only where `dispatch` found it.
            #[allow(unused_unsafe, reason = "NEON is always there")]
            unsafe { Self::assume_supported() }
        }

        $(
            #[inline(always)]
            fn $name(self, $($argument: $type),*) -> $result {
                $(let $argument = $argument.into();)*
                // SAFETY: `self` proves that the CPU has the instructions, which touch no memory.
                unsafe { $body }.simd_into(self)
            }
        )*
    };
}
pub(super) use conversions;
