//! The GEMM core, on which convolution, attention and RNNs are built. It follows BLIS (Van Zee and van de Geijn, 2015).
//!
//! | module | job |
//! |---|---|
//! | `microkernel` | an MR × NR tile of the result, accumulated in registers over KC |
//! | `macrokernel` | the two loops around it, which multiply an MC × KC block of A by a KC × NC block of B |
//! | `packing` | B as panels of NR columns |
//! | `store` | writes a register tile: to scratch accumulators, or through a fused epilogue to the output |
//! | `epilogue` | scale, bias, residual, activation and rounding |
//! | `prefetch` | software prefetch of the next block, spread over the microkernel's loop |
//! | `gemv` | dot products, for when M is too small to pay for packing |
//! | `operand` | tensors of any dtype and layout as matrices, with implicit im2col |
//!
//! The loops over MC, NC and KC belong to the callers. Unlike BLIS, it does not pack A into panels: the microkernel broadcasts
//! from MR row pointers, so A can stay where it is, or be reached through an indirection buffer.

mod epilogue;
mod gemv;
mod macrokernel;
mod microkernel;
pub(crate) mod operand;
mod packing;
mod prefetch;
mod store;

pub(crate) use epilogue::{GemmEpilogue, OutputMatrices, Tile, accumulator_capacity, epilogue_capacity};
pub(crate) use gemv::{GEMV_PREFETCH_BYTES, GEMV_STREAMS, add_dot_products, add_dot_products_inline};
pub(crate) use macrokernel::{IndirectA, MatrixA, gemm, macrokernel};
pub(crate) use microkernel::{MR, nr};
pub(crate) use packing::{PanelsB, interleave_bf16, pack_b, strided_offsets};
pub(crate) use prefetch::{Footprint, PREFETCH_CAPACITY, PrefetchList};
pub(crate) use store::{Beta, TileStore, max_offset};
