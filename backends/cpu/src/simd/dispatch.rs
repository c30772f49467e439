//! Run-time dispatch: from an ISA level and a dtype to the vector type and the element type of a kernel.

use polyop_handle::{DType, Element, Isa};

#[cfg(target_arch = "aarch64")]
use super::neon;
#[cfg(target_arch = "wasm32")]
use super::wasm;
#[cfg(target_arch = "x86_64")]
use super::x86;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
use super::{intrinsics::Intrinsics, native::Native};
use super::{
    portable::Portable,
    vector::{MAX_LANES, Vector},
};

/// A build that will never meet AVX-512 can leave out its kernels, which take over a third of this crate's build.
#[cfg(target_arch = "x86_64")]
pub(super) const WITH_AVX512: bool = option_env!("POLYOP_BUILD_WITHOUT_AVX512").is_none();

/// A closure that is generic over the vector type and the element type. [`dispatch`] picks both, and calls `run`.
pub(crate) trait SimdKernel {
    type Output;
    /// A memory-bound kernel gains little from wider vectors, so on AVX-512 it takes f16 in AVX2's. That saves an
    /// instantiation.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "there is one level"))]
    const MEMORY_BOUND: bool = false;

    fn run<V: Vector, T: Element>(self) -> Self::Output;
}

/// Whether this CPU has `isa`.
pub(crate) fn is_present(isa: Isa) -> bool {
    match isa {
        Isa::Fallback => true,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => x86::Avx2::is_present(),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => WITH_AVX512 && x86::Avx512::is_present(),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => neon::Neon::is_present(),
        #[cfg(target_arch = "wasm32")]
        Isa::Simd128 => wasm::Simd128::is_present(),
        _ => false,
    }
}

/// Whether matrix products of bf16 use [`Vector::dot_bf16`]. The fallback emulates the instruction, so that every
/// machine tests the packing that goes with it.
pub(crate) fn has_bf16_dot(isa: Isa) -> bool {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => std::arch::is_x86_feature_detected!("avx512bf16"),
        _ => isa == Isa::Fallback,
    }
}

/// The dtype in which kernels at `isa` take tensors of `dtype`. The fallback and simd128 have no instructions for 16-bit
/// floats, so they have them staged as f32, which costs them little and shortens the build.
pub(crate) fn storage_dtype(isa: Isa, dtype: DType) -> DType {
    if matches!(isa, Isa::Fallback | Isa::Simd128) { dtype.accumulator() } else { dtype }
}

/// Runs `work` with elements of `dtype`, and vectors of its accumulator type. `dtype` must be a float that
/// [`storage_dtype`] gave.
pub(crate) fn dispatch<W: SimdKernel>(isa: Isa, dtype: DType, work: W) -> W::Output {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    fn in_f32_lanes<V: Vector, W: SimdKernel>(dtype: DType, work: W) -> W::Output {
        use polyop_handle::{bf16, f16};
        match dtype {
            #[cfg(target_arch = "x86_64")]
            DType::F16 => {
                if const { W::MEMORY_BOUND } {
                    work.run::<Native<x86::Avx2>, f16>()
                } else {
                    work.run::<V, f16>()
                }
            }
            #[cfg(not(target_arch = "x86_64"))]
            DType::F16 => work.run::<V, f16>(),
            DType::BF16 => work.run::<V, bf16>(),
            _ => work.run::<V, f32>(),
        }
    }
    assert!(
        dtype.is_float() && dtype == storage_dtype(isa, dtype) && is_present(isa),
        "a plan asked for {dtype} on {isa}"
    );
    match isa {
        _ if dtype == DType::F64 => work.run::<Portable<f64, 4>, f64>(),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => in_f32_lanes::<Native<x86::Avx2>, W>(dtype, work),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 if WITH_AVX512 => in_f32_lanes::<Native<x86::Avx512>, W>(dtype, work),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => in_f32_lanes::<Native<neon::Neon>, W>(dtype, work),
        #[cfg(target_arch = "wasm32")]
        Isa::Simd128 => work.run::<Native<wasm::Simd128>, f32>(),
        _ => work.run::<Portable<f32, MAX_LANES>, f32>(),
    }
}

/// As [`dispatch`], and also on i8 and u8 in i32 lanes, and on i32 in i64 lanes.
pub(crate) fn dispatch_numbers<W: SimdKernel>(isa: Isa, dtype: DType, work: W) -> W::Output {
    match dtype {
        DType::I8 => work.run::<Portable<i32, 8>, i8>(),
        DType::U8 => work.run::<Portable<i32, 8>, u8>(),
        DType::I32 => work.run::<Portable<i64, 4>, i32>(),
        _ => dispatch(isa, dtype, work),
    }
}

/// As [`SimdKernel`], for a kernel that converts its tensors by their run-time dtypes, and so is generic only over the vector.
pub(crate) trait LaneKernel {
    type Output;

    fn run<V: Vector>(self) -> Self::Output;
}

/// Runs `work` with vectors of `lanes`, which is f32, f64 or i64.
pub(crate) fn dispatch_lanes<W: LaneKernel>(isa: Isa, lanes: DType, work: W) -> W::Output {
    assert!(is_present(isa), "a plan asked for {isa}");
    match isa {
        _ if lanes == DType::I64 => work.run::<Portable<i64, 4>>(),
        _ if lanes == DType::F64 => work.run::<Portable<f64, 4>>(),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => work.run::<Native<x86::Avx2>>(),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 if WITH_AVX512 => work.run::<Native<x86::Avx512>>(),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => work.run::<Native<neon::Neon>>(),
        #[cfg(target_arch = "wasm32")]
        Isa::Simd128 => work.run::<Native<wasm::Simd128>>(),
        _ => work.run::<Portable<f32, MAX_LANES>>(),
    }
}

/// The size of the lanes in which [`dispatch_numbers`] holds `dtype`.
pub(crate) fn lane_size(dtype: DType) -> usize {
    if matches!(dtype, DType::F64 | DType::I32) { 8 } else { 4 }
}
