//! The activations that are only a clamp, and so cheap enough to fuse into any kernel's own loop.

use polyop_ops::{Activation, activation::Function};

use crate::simd::{Vector, math::splat};

/// `min(max(x, min), max)`, which keeps a NaN. `T` is a number or a vector.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clamp<T = f64> {
    pub min: T,
    pub max: T,
}

impl Clamp {
    pub(crate) const NONE: Self = Self { min: f64::NEG_INFINITY, max: f64::INFINITY };

    /// That of the identity, of ReLU, or of a clip such as ReLU6.
    pub(crate) fn of(activation: Activation) -> Option<Self> {
        match activation.reduced() {
            (Function::Identity, _) => Some(Self::NONE),
            (Function::Clip, [min, max, _]) => Some(Self { min, max }),
            _ => (activation == Activation::relu()).then_some(Self { min: 0.0, ..Self::NONE }),
        }
    }

    #[inline(always)]
    pub(crate) fn splat<V: Vector>(self) -> Clamp<V> {
        Clamp { min: splat(self.min), max: splat(self.max) }
    }
}

impl<V: Vector> Clamp<V> {
    #[inline(always)]
    pub(crate) fn apply(self, x: V) -> V {
        x.clamp_min(self.min).clamp_max(self.max)
    }
}
