//! The two things that become of a window. Forward kernels are generic over this.

use crate::simd::{Lane, Vector};

pub(super) trait Reduction: Copy {
    /// Whether the result is divided.
    const AVERAGES: bool;

    /// What padding holds.
    fn identity<A: Lane>() -> A;

    fn combine<V: Vector>(a: V, b: V) -> V;
}

#[derive(Clone, Copy)]
pub(super) struct Max;

impl Reduction for Max {
    const AVERAGES: bool = false;

    #[inline(always)]
    fn identity<A: Lane>() -> A {
        A::LOWEST
    }

    #[inline(always)]
    fn combine<V: Vector>(a: V, b: V) -> V {
        a.max(b)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Average;

impl Reduction for Average {
    const AVERAGES: bool = true;

    #[inline(always)]
    fn identity<A: Lane>() -> A {
        A::of(0)
    }

    #[inline(always)]
    fn combine<V: Vector>(a: V, b: V) -> V {
        a + b
    }
}
