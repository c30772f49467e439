//! Activations and arithmetic, element by element: three cores, and PyTorch's fronts over them.

mod broadcast;
mod cores;
mod fronts;

pub use broadcast::arrange;
pub(crate) use broadcast::broadcast_shapes;

use self::declared::*;
use crate::{Op, Schema};

pub(crate) mod declared {
    pub use super::{cores::*, fronts::*};
}

pub(crate) const SCHEMAS: &[fn() -> &'static Schema] = &[
    Eltwise::schema,
    EltwiseBackward::schema,
    Binary::schema,
    Relu::schema,
    LeakyRelu::schema,
    Hardtanh::schema,
    Elu::schema,
    Sigmoid::schema,
    Tanh::schema,
    Gelu::schema,
    Silu::schema,
    Mish::schema,
    Hardswish::schema,
    Hardsigmoid::schema,
    Softplus::schema,
    Abs::schema,
    Sqrt::schema,
    Exp::schema,
    Log::schema,
    ThresholdBackward::schema,
    HardtanhBackward::schema,
    GeluBackward::schema,
    SiluBackward::schema,
    Add::schema,
    Sub::schema,
    Mul::schema,
    Div::schema,
];

crate::choice! {
    /// What `binary` makes of two numbers. Kernels of GPUs know it by its place in this list.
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
