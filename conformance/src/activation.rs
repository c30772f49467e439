//! Activations to draw, and the error that each explains.

use polyop_handle::DType;
use polyop_ops::{Activation, activation::Function};

use crate::{case::precision, draw::Draw};

/// The roundings that an activation may lose of its result, and as many of its argument.
pub(crate) const ROUNDINGS: f64 = 8.0;

/// In f32, errors up to this are those of a GPU that flushes denormals to zero.
const NEGLIGIBLE: f64 = 1e-33;

/// Any activation. A `fused` one is often the identity, and is finite wherever its argument is.
pub(crate) fn draw(draw: &mut Draw, fused: bool) -> String {
    if fused && draw.chance(0.6) {
        return draw.pick(&["identity", "identity", "relu"]).into();
    }
    let is_wild =
        |it: &&Function| matches!(it, Function::Sqrt | Function::Log | Function::Exp | Function::Square);
    let functions: Vec<_> = Function::ALL.iter().filter(|it| !(fused && is_wild(it))).collect();
    let (name, required, defaults) = draw.pick(&functions).signature();
    let count = draw.between(required, required + defaults.len());
    let choices: [&[f64]; 3] = [&[-1.0, 0.25, 2.0], &[0.5, 3.0, 6.0], &[0.5, 1.0]];
    choices[..count].iter().fold(name.into(), |text, choices| format!("{text}:{}", draw.pick(choices)))
}

/// An activation as a kernel of `dtype` computes it. Errors are counted in roundings at a magnitude of 1.
#[derive(Clone, Copy)]
pub(crate) struct Computed(pub Activation, pub DType);

impl Computed {
    /// The error of the value, if the argument `z` may be `off`.
    pub(crate) fn of_value(self, z: f64, off: f64) -> f64 {
        self.error(|z| self.0.of(z), z, off, z)
    }

    /// The same for `dy` times the derivative.
    pub(crate) fn of_gradient(self, z: f64, off: f64, dy: f64) -> f64 {
        self.error(|z| self.0.gradient(z, dy), z, off, dy)
    }

    fn error(self, function: impl Fn(f64) -> f64, z: f64, off: f64, factor: f64) -> f64 {
        let (rounding, exact) = (precision(self.1.accumulator()).0, function(z));
        let moved = [off, -off]
            .map(|off| (function(z + off * rounding) - exact).abs())
            .into_iter()
            .fold(0.0, f64::max);
        // As in PyTorch, gelu is a `factor` times 1 + erf, which cancels far below 0.
        let cancels = if self.0.reduced().0 == Function::Gelu { factor.abs() } else { 0.0 };
        (moved + negligible(self.1)) / rounding + ROUNDINGS * (exact.abs() + cancels)
    }
}

pub(crate) fn negligible(dtype: DType) -> f64 {
    if dtype == DType::F64 { 0.0 } else { NEGLIGIBLE }
}
