//! Products with quantized or narrow weights.
//!
//! | module | job |
//! |---|---|
//! | `weight_only` | float inputs times weights in GGUF's block formats or in 16 bits, with or without experts |
//! | `integer_conv` | 8-bit inputs times 8-bit weights, as an implicit GEMM or depthwise |
//! | `dequantize` | rows of a weight in a block format, as floats |

mod dequantize;
mod integer_conv;
mod weight_only;

use polyop_handle::Result;
use polyop_ops::{
    Registry,
    quantized::{DequantizeRows, IntegerConv, WeightOnlyLinear},
};

use crate::registration::{SIMD, register_step};

pub(crate) fn register(registry: &Registry) -> Result<()> {
    register_step::<DequantizeRows, dequantize::DequantizeKernel>(registry, SIMD)?;
    register_step::<IntegerConv, integer_conv::IntegerConvKernel>(registry, SIMD)?;
    register_step::<WeightOnlyLinear, weight_only::WeightOnlyKernel>(registry, SIMD)
}
