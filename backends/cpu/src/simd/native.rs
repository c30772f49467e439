//! f32 vectors in the CPU's registers, written once over the [`Intrinsics`] of any ISA.

use std::ops;

use bytemuck::Pod;
use polyop_handle::{DType, Element};

use super::{
    arithmetic::{Arithmetic, SQRT_HALF_BITS},
    intrinsics::Intrinsics,
    vector::{Vector, store_indices},
};
use crate::span::SpanMut;

const SIGN: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub(super) struct Native<S: Intrinsics>(pub(super) S::Floats);

macro_rules! arithmetic {
    ($($Trait:ident::$method:ident),*) => {$(
        impl<S: Intrinsics> ops::$Trait for Native<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(S::$method(self.0, other.0))
            }
        }
    )*};
}
arithmetic!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<S: Intrinsics> Native<S> {
    #[inline(always)]
    fn bits(bits: u32) -> S::Floats {
        S::splat(f32::from_bits(bits))
    }

    /// The lanes rounded to `T`, a 16-bit float.
    #[inline(always)]
    fn halves<T: Element>(self) -> S::Halves {
        if T::DTYPE == DType::F16 {
            return S::narrow_f16(self.0);
        }
        // bf16, rounded to nearest even by an integer addition. Its carry would turn some NaNs into numbers, so
        // those are replaced.
        let odd = S::and(S::shift_right(self.0, 16), Self::bits(1));
        let rounded = S::add_i32(S::add_i32(self.0, odd), Self::bits(0x7fff));
        S::truncate_to_bf16(S::select(S::is_nan(self.0), Self::bits(0x7fc0_0000), rounded))
    }

    /// # Safety
    /// As for [`Vector::read`], with `R` the register of `T`.
    #[inline(always)]
    unsafe fn read_register<R: Pod, T>(from: *const T, count: usize) -> R {
        // SAFETY: the caller promises `count` readable elements.
        unsafe {
            match count == Self::LANES {
                true => from.cast::<R>().read_unaligned(),
                false => S::read_partial(from.cast(), count * size_of::<T>()),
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
                false => S::write_partial(register, to.cast(), count * size_of::<T>()),
            }
        }
    }
}

/// Whether `T` is f32 rather than a 16-bit float. Anything else does not compile.
const fn is_f32<T: Element>() -> bool {
    assert!(matches!(T::DTYPE, DType::F32 | DType::F16 | DType::BF16));
    matches!(T::DTYPE, DType::F32)
}

impl<S: Intrinsics> Arithmetic for Native<S> {
    type Scalar = f32;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(S::splat(value))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(S::mul_add(self.0, factor.0, addend.0))
    }

    #[inline(always)]
    fn if_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self(S::select(S::is_less(self.0, bound.0), then.0, otherwise.0))
    }

    #[inline(always)]
    fn if_at_most(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self(S::select(S::is_at_most(self.0, bound.0), then.0, otherwise.0))
    }

    #[inline(always)]
    fn clamp_min(self, bound: Self) -> Self {
        Self(S::clamp_min(self.0, bound.0))
    }

    #[inline(always)]
    fn clamp_max(self, bound: Self) -> Self {
        Self(S::clamp_max(self.0, bound.0))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(S::and(self.0, Self::bits(!SIGN)))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(S::sqrt(self.0))
    }

    #[inline(always)]
    fn copysign(self, other: Self) -> Self {
        Self(S::or(self.abs().0, S::and(other.0, Self::bits(SIGN))))
    }

    #[inline(always)]
    fn into_exponent(self) -> Self {
        Self(S::shift_left(self.0, 23))
    }

    #[inline(always)]
    fn split_exponent(self) -> [Self; 2] {
        let above = S::add_i32(self.0, Self::bits(SQRT_HALF_BITS.wrapping_neg()));
        let significand = S::add_i32(S::and(above, Self::bits(0x007f_ffff)), Self::bits(SQRT_HALF_BITS));
        [Self(significand), Self(S::to_floats(S::shift_right(above, 23)))]
    }

    #[inline(always)]
    fn map_lanes(mut self, function: impl Fn(f64) -> f64) -> Self {
        for lane in bytemuck::cast_slice_mut::<_, f32>(std::slice::from_mut(&mut self.0)) {
            *lane = function((*lane).into()) as f32;
        }
        self
    }
}

impl<S: Intrinsics> Vector for Native<S> {
    const LANES: usize = size_of::<S::Floats>() / size_of::<f32>();
    const NATIVE: bool = true;
    const HAS_FMA: bool = S::HAS_FMA;
    const HAS_BF16_DOT: bool = S::HAS_BF16_DOT;

    #[inline(always)]
    fn dot_bf16(self, other: Self, addend: Self) -> Self {
        Self(S::dot_bf16(self.0, other.0, addend.0))
    }

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        S::vectorize(kernel)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(S::max_or_nan(self.0, other.0))
    }

    #[inline(always)]
    fn select_new_max(self, best: Self, then: [Self; 2], otherwise: [Self; 2]) -> [Self; 2] {
        let beats = S::mask_or(S::is_less(best.0, self.0), S::is_nan(self.0));
        [Self(S::select(beats, then[0].0, otherwise[0].0)), Self(S::select(beats, then[1].0, otherwise[1].0))]
    }

    #[inline(always)]
    fn scheduling_barrier(self) -> Self {
        Self(S::scheduling_barrier(self.0))
    }

    #[inline(always)]
    fn max_lane(self) -> f32 {
        S::max_lane(self.0)
    }

    #[inline(always)]
    fn deinterleave(self, next: Self) -> [Self; 2] {
        let [even, odd] = S::deinterleave(self.0, next.0);
        [Self(even), Self(odd)]
    }

    #[inline(always)]
    fn interleave(self, odd: Self) -> [Self; 2] {
        let [low, high] = S::interleave(self.0, odd.0);
        [Self(low), Self(high)]
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        S::sum(self.0)
    }

    #[inline(always)]
    fn store_indices(self, base: i64, to: SpanMut<'_, i64>) {
        if base.unsigned_abs() >= 1 << 30 || cfg!(target_endian = "big") {
            return store_indices(self, base, to);
        }
        // Each index fits 32 bits, so interleaving with zeros gives its little-endian i64.
        let [low, high] =
            Self(S::add_i32(S::to_integers(self.0), Self::bits(base as u32))).interleave(Self::zero());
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
        if const { is_f32::<T>() } {
            // SAFETY: the caller's promise is the same.
            return Self(unsafe { Self::read_register(from, count) });
        }
        // SAFETY: the caller's promise is the same.
        let halves = unsafe { Self::read_register(from, count) };
        Self(if T::DTYPE == DType::F16 { S::widen_f16(halves) } else { S::widen_bf16(halves) })
    }

    #[inline(always)]
    unsafe fn read_masked(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match S::HAS_MASKED_LOADS {
                true => Self(S::read_partial(from.cast(), count * size_of::<f32>())),
                false => Self::read(from, count),
            }
        }
    }

    #[inline(always)]
    unsafe fn write<T: Element>(self, to: *mut T, count: usize) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match const { is_f32::<T>() } {
                true => Self::write_register(self.0, to, count),
                false => Self::write_register(self.halves::<T>(), to, count),
            }
        }
    }

    #[inline(always)]
    unsafe fn write_non_temporal<T: Element>(self, to: *mut T) {
        // SAFETY: the caller promises a whole register, aligned.
        unsafe {
            match const { is_f32::<T>() } {
                true => S::write_non_temporal(self.0, to.cast()),
                false => S::write_non_temporal(self.halves::<T>(), to.cast()),
            }
        }
    }
}
