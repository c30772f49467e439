//! Vectors of i32 with the dot products of bytes that quantized kernels need, and the run-time choice among them.

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod vector;
#[cfg(target_arch = "wasm32")]
mod wasm;
#[cfg(target_arch = "x86_64")]
mod x86;

use polyop_handle::Isa;
pub(crate) use vector::{ByteDot, IntVector};

use super::dispatch::is_present;

/// A closure that is generic over the vector type. [`IntLevel::dispatch`] picks it, and calls `run`.
pub(crate) trait IntKernel {
    type Output;

    fn run<I: IntVector>(self) -> Self::Output;
}

/// A set of integer instructions that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntLevel(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    #[cfg(target_arch = "aarch64")]
    NeonDot,
    #[cfg(target_arch = "wasm32")]
    Simd128,
}

impl IntLevel {
    /// The best that goes with `isa`. AVX-512 without VNNI takes AVX2's kernels.
    ///
    /// A CPU with AVX-512 that is capped at AVX2 leaves out VNNI too, so it tests the kernels of the CPUs that have neither.
    pub(crate) fn best(isa: Isa) -> Self {
        assert!(is_present(isa), "a plan asked for {isa}");
        Self(match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 if is_x86_feature_detected!("avx512vnni") => Level::Avx512Vnni,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 if is_x86_feature_detected!("avxvnni") && !is_present(Isa::Avx512) => Level::AvxVnni,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::Avx512 if is_present(Isa::Avx2) => Level::Avx2,
            #[cfg(target_arch = "aarch64")]
            Isa::Neon if std::arch::is_aarch64_feature_detected!("dotprod") => Level::NeonDot,
            #[cfg(target_arch = "wasm32")]
            Isa::Simd128 => Level::Simd128,
            _ => Level::Portable,
        })
    }

    pub(crate) fn dispatch<W: IntKernel>(self, work: W) -> W::Output {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => work.run::<x86::Ymm<false>>(),
            #[cfg(target_arch = "x86_64")]
            Level::AvxVnni => work.run::<x86::Ymm<true>>(),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Vnni if super::dispatch::WITH_AVX512 => work.run::<x86::Zmm>(),
            #[cfg(target_arch = "aarch64")]
            Level::NeonDot => work.run::<neon::NeonDot>(),
            #[cfg(target_arch = "wasm32")]
            Level::Simd128 => work.run::<wasm::Simd128Ints>(),
            _ => work.run::<portable::PortableInts>(),
        }
    }

    /// The lanes of its vectors, and its dot product.
    pub(crate) fn shape(self) -> (usize, ByteDot) {
        struct Shape;
        impl IntKernel for Shape {
            type Output = (usize, ByteDot);

            fn run<I: IntVector>(self) -> Self::Output {
                (I::LANES, I::DOT)
            }
        }
        self.dispatch(Shape)
    }
}
