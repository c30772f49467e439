//! Vectors as arrays, which the compiler vectorizes as it can: the fallback, f64 and the integers.

use std::ops;

use polyop_handle::{DType, Element};

use super::{
    arithmetic::{Arithmetic, SQRT_HALF_BITS},
    lane::{Lane, cast},
    vector::Vector,
};

#[derive(Clone, Copy)]
pub(super) struct Portable<A, const N: usize>(pub(super) [A; N]);

impl<A: Lane, const N: usize> Portable<A, N> {
    #[inline(always)]
    fn per_lane(mut lane: impl FnMut(usize) -> A) -> Self {
        let mut lanes = [A::LOWEST; N];
        for (index, place) in lanes.iter_mut().enumerate() {
            *place = lane(index);
        }
        Self(lanes)
    }
}

#[inline(always)]
fn is_new_max<A: Lane>(value: A, best: A) -> bool {
    (value > best) | value.partial_cmp(&value).is_none()
}

macro_rules! arithmetic {
    ($($Trait:ident::$method:ident),*) => {$(
        impl<A: Lane, const N: usize> ops::$Trait for Portable<A, N> {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                Self::per_lane(|i| Lane::$method(self.0[i], other.0[i]))
            }
        }
    )*};
}
arithmetic!(Add::add, Sub::sub, Mul::mul, Div::div);

// These need no special instructions, so inlining is left to the compiler, which keeps the build short.
impl<A: Lane, const N: usize> Arithmetic for Portable<A, N> {
    type Scalar = A;

    #[inline]
    fn splat(value: A) -> Self {
        Self([value; N])
    }

    #[inline]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline]
    fn if_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self::per_lane(|i| if self.0[i] < bound.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline]
    fn if_at_most(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self::per_lane(|i| if self.0[i] <= bound.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline]
    fn clamp_min(self, bound: Self) -> Self {
        self.if_less(bound, bound, self)
    }

    #[inline]
    fn clamp_max(self, bound: Self) -> Self {
        bound.if_less(self, bound, self)
    }

    #[inline]
    fn abs(self) -> Self {
        self.map_lanes(f64::abs)
    }

    #[inline]
    fn sqrt(self) -> Self {
        self.map_lanes(f64::sqrt)
    }

    #[inline]
    fn copysign(self, other: Self) -> Self {
        Self::per_lane(|i| A::from_f64(self.0[i].to_f64().copysign(other.0[i].to_f64())))
    }

    #[inline]
    fn into_exponent(self) -> Self {
        Self::per_lane(|i| cast(f32::from_bits(cast::<A, f32>(self.0[i]).to_bits() << 23)))
    }

    #[inline]
    fn split_exponent(self) -> [Self; 2] {
        let above = self.0.map(|lane| cast::<A, f32>(lane).to_bits().wrapping_sub(SQRT_HALF_BITS));
        [
            Self::per_lane(|i| cast(f32::from_bits((above[i] & 0x007f_ffff) + SQRT_HALF_BITS))),
            Self::per_lane(|i| cast(above[i].cast_signed() >> 23)),
        ]
    }

    #[inline]
    fn map_lanes(self, function: impl Fn(f64) -> f64) -> Self {
        Self::per_lane(|i| A::from_f64(function(self.0[i].to_f64())))
    }
}

impl<A: Lane, const N: usize> Vector for Portable<A, N> {
    const LANES: usize = N;
    const HAS_BF16_DOT: bool = matches!(A::DTYPE, DType::F32);

    #[inline]
    fn dot_bf16(self, other: Self, addend: Self) -> Self {
        let half = |pairs: Self, shift: u32| {
            Self::per_lane(|i| {
                cast(f32::from_bits(cast::<A, f32>(pairs.0[i]).to_bits() << shift & 0xffff_0000))
            })
        };
        half(self, 16).mul_add(half(other, 16), half(self, 0).mul_add(half(other, 0), addend))
    }

    #[inline]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline]
    fn max(self, other: Self) -> Self {
        Self::per_lane(|i| if is_new_max(other.0[i], self.0[i]) { other.0[i] } else { self.0[i] })
    }

    #[inline]
    fn select_new_max(self, best: Self, then: [Self; 2], otherwise: [Self; 2]) -> [Self; 2] {
        [0, 1].map(|k| {
            Self::per_lane(
                |i| if is_new_max(self.0[i], best.0[i]) { then[k].0[i] } else { otherwise[k].0[i] },
            )
        })
    }

    #[inline]
    fn max_lane(self) -> A {
        self.0.into_iter().fold(A::LOWEST, |most, lane| if lane > most { lane } else { most })
    }

    #[inline]
    fn deinterleave(self, next: Self) -> [Self; 2] {
        [0, 1].map(|odd| Self::per_lane(|i| [self, next][2 * i / N].0[2 * i % N + odd]))
    }

    #[inline]
    fn interleave(self, odd: Self) -> [Self; 2] {
        [0, N].map(|first| Self::per_lane(|i| [self, odd][i % 2].0[(first + i) / 2]))
    }

    #[inline]
    fn sum(self) -> A {
        self.0.into_iter().fold(A::of(0), Lane::add)
    }

    #[inline]
    unsafe fn read<T: Element>(from: *const T, count: usize) -> Self {
        let mut elements = [T::zeroed(); N];
        // SAFETY: the caller promises `count` readable elements, and no more than `N`.
        unsafe { from.copy_to_nonoverlapping(elements.as_mut_ptr(), count) };
        Self::per_lane(|i| cast(elements[i]))
    }

    #[inline]
    unsafe fn write<T: Element>(self, to: *mut T, count: usize) {
        let elements: [T; N] = self.0.map(Lane::narrow);
        // SAFETY: the caller promises `count` writable elements, and no more than `N`.
        unsafe { to.copy_from_nonoverlapping(elements.as_ptr(), count) };
    }
}
