//! Quantized inference: weights in GGUF's block formats beside float inputs, and ONNX's 8-bit integer operators.

mod affine;
mod dequantize;
mod format;
mod integer_core;
mod linear_fronts;
mod qlinear_fronts;
mod weight_only;

pub use dequantize::{DequantizeRows, dequantize_rows};
pub use format::{GROUP, QuantFormat};
pub use integer_core::{IntegerConv, IntegerConvShape, integer_conv};
pub use weight_only::{WeightOnlyLinear, WeightOnlyShape, weight_only_linear};

crate::family!(dequantize, linear_fronts, affine, qlinear_fronts);
