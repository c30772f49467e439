//! Matrix products and convolutions, forward and backward. Each reaches this back end as a list of
//! [`Product`](polyop_ops::products::Product)s, and each of those gets the algorithm with the lowest estimated cycles.
//!
//! From the top down:
//!
//! | module | job |
//! |---|---|
//! | `kernel` | the operator: runs the chosen algorithms on a call's tensors |
//! | `select` | chooses an algorithm for each product, and which inputs to stage as NHWC |
//! | `algorithms` | one plan type for each algorithm, with its cost and its `run` |
//! | `operands`, `input_tile`, `prologue` | how a block of A or B reaches a kernel |
//! | `tiling` | the parallel loops over MC × NC tiles and over split-K |
//! | `prepack` | weights that are packed as a whole, before those loops |
//! | `planning`, `tuning` | a product as matrices; the block sizes and the constants of the cost model |
//!
//! All of them build on [`crate::gemm`].

mod algorithms;
mod call;
mod input_tile;
mod kernel;
mod operands;
mod planning;
mod prepack;
mod prologue;
mod select;
mod tiling;
mod tuning;

use kernel::{ProductsKernel, ScaledConvKernel};
use polyop_handle::Result;
use polyop_ops::{
    Implementation, Registry, ops,
    products::{AsProducts, ScaledConv},
};

use crate::registration::{SIMD, register_core, register_step};

pub(crate) fn register(registry: &Registry) -> Result<()> {
    fn direct<Op: AsProducts>(registry: &Registry) -> Result<()> {
        register_core::<Op, ProductsKernel<false>>(registry, SIMD)
    }
    fn direct_and_winograd<Op: AsProducts>(registry: &Registry) -> Result<()> {
        direct::<Op>(registry)?;
        register_core::<Op, ProductsKernel<true>>(registry, Implementation::new(1, "winograd"))
    }
    register_step::<ScaledConv, ScaledConvKernel>(registry, SIMD)?;
    direct::<ops::Gemm>(registry)?;
    direct::<ops::InnerProduct>(registry)?;
    direct::<ops::InnerProductBackward>(registry)?;
    direct_and_winograd::<ops::Conv>(registry)?;
    direct_and_winograd::<ops::ConvBackward>(registry)?;
    direct_and_winograd::<ops::Deconv>(registry)?;
    direct_and_winograd::<ops::DeconvBackward>(registry)
}
