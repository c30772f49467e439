//! The portable SIMD layer. A kernel is a generic function over a [`Vector`] type `V` and the tensor's element type
//! `T`.
//!
//! | file | holds |
//! |---|---|
//! | `lane`, `arithmetic`, `vector` | the traits that kernels are written against |
//! | `native`, `intrinsics`, `x86`, `neon`, `wasm` | vectors in registers, written once over a table of each ISA's intrinsics |
//! | `portable` | vectors as arrays: the fallback, f64 and integers |
//! | `dispatch` | the run-time choice of `V` and `T` |
//! | `integer` | vectors of i32 with dot products of bytes, and their own dispatch |
//! | `unrolled`, `math` | several vectors as one value, and `exp`, `log`, `tanh` and `erf` |
//! | `loops`, `sum`, `taps`, `argmax`, `half_max`, `transpose` | loops that own their unrolling, bounds checks and tails |
//!
//! The types that implement `Vector` can't be named outside this module. They reach kernels only through
//! [`dispatch()`], which has checked that the CPU has their instructions, so creating a vector is safe and needs no
//! token.
//!
//! Only code that is inlined into [`Vector::vectorize`] is compiled with those instructions. That is why every
//! function and closure that handles vectors has `#[inline(always)]`.

mod argmax;
mod arithmetic;
mod dispatch;
mod half_max;
mod integer;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
mod intrinsics;
mod lane;
mod loops;
pub(crate) mod math;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
mod native;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod sum;
mod taps;
mod transpose;
mod unrolled;
mod vector;
#[cfg(target_arch = "wasm32")]
mod wasm;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use argmax::{ArgMax, argmax_run};
pub(crate) use arithmetic::Arithmetic;
pub(crate) use dispatch::{
    LaneKernel, SimdKernel, dispatch, dispatch_lanes, dispatch_numbers, has_bf16_dot, is_present, lane_size,
    storage_dtype,
};
pub(crate) use half_max::{HALF_LANES, max_of_halves};
pub(crate) use integer::{ByteDot, IntKernel, IntLevel, IntVector};
pub(crate) use lane::{Lane, cast};
pub(crate) use loops::{
    Prefetch, Store, fence, fill, fill_prefetching, for_each_vector, store_unrolled, unroll,
};
pub(crate) use sum::{kahan_sum, kahan_sum_over};
pub(crate) use taps::{Taps, fold_run, fold_taps, sum_squares, with_const_taps};
pub(crate) use transpose::{transpose_16x16, transpose_128_bit};
pub(crate) use unrolled::{UNROLL, Unrolled};
pub(crate) use vector::{At, MAX_LANES, Vector};
