//! Element-wise operators. Activations and float arithmetic have cores of their own, and all others are programs for `Map`.

mod activation_gradients;
mod activations;
mod arithmetic;
mod broadcast;
mod comparisons;
mod compile;
mod cores;
mod expressions;
mod functions;
mod gated;
mod gradient_formulas;
mod inline;
mod map;
mod promotion;
mod selection;

pub use broadcast::arrange;
pub(crate) use broadcast::{broadcast_shapes, result_layout};
pub use expressions::{Expr, Expressions, Term};
pub use map::{Map, map as map_arguments};
pub(crate) use promotion::floating;

use crate::{Activation, family};

family!(
    cores,
    activations,
    activation_gradients,
    gradient_formulas,
    arithmetic,
    functions,
    comparisons,
    selection,
    gated
);

crate::choice! {
    /// What `binary` makes of two numbers.
    pub enum BinaryAlgorithm {
        /// `a + b`.
        Add = "add",
        /// `a − b`.
        Sub = "sub",
        /// `a·b`.
        Mul = "mul",
        /// `a / b`.
        Div = "div",
        /// The larger, or NaN if either is.
        Max = "max",
        /// The smaller, or NaN if either is.
        Min = "min",
    }
}

crate::choice! {
    /// How `gelu` is computed.
    pub enum GeluApproximation {
        /// By the error function.
        None = "none",
        /// By the hyperbolic tangent.
        Tanh = "tanh",
    }
}

impl GeluApproximation {
    fn activation(self) -> Activation {
        if self == Self::Tanh { Activation::gelu_tanh() } else { Activation::gelu() }
    }
}
