//! How an implementation is chosen.

use std::{cmp::Ordering, fmt, str::FromStr};

use crate::error::{Error, Result};

/// A level of CPU vector instructions, ordered by width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust, for any CPU.
    Fallback,
    /// 64-bit Arm.
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL, as on Skylake Xeons, Zen 4 and later.
    Avx512,
    /// WebAssembly's 128-bit SIMD. It has no FMA, and ranks just above the fallback.
    Simd128,
}

impl Isa {
    /// Every level, lowest first, whether or not this machine has it.
    pub const ALL: &[Self] = &[Self::Fallback, Self::Simd128, Self::Neon, Self::Avx2, Self::Avx512];
}

impl Ord for Isa {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |isa| Self::ALL.iter().position(|level| level == isa);
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for Isa {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fallback => "fallback",
            Self::Simd128 => "simd128",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        })
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|isa| isa.to_string().eq_ignore_ascii_case(text)).ok_or_else(|| {
            Error::invalid(
                "ISA level",
                format_args!("is `{text}`, but must be fallback, simd128, neon, avx2 or avx512"),
            )
        })
    }
}

/// How Make chooses an implementation. The default leaves every choice to the library.
///
/// # Example
///
/// ```
/// use polyop::{Call, Config, Tensor, ops::Tanh};
///
/// let x = Tensor::from_vec(vec![0.5_f32], &[1])?;
/// let reference = Tanh::make_with(&Config::new().with_implementation(Config::REFERENCE), Tanh::args(&x))?;
/// assert_eq!(reference.implementation_index(), Config::REFERENCE);
/// # Ok::<(), polyop::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Config {
    implementation: Option<u32>,
    max_isa: Option<Isa>,
    winograd: Option<bool>,
    tf32: Option<bool>,
    autotuning: Option<bool>,
    spare_workspace: usize,
}

impl Config {
    /// The implementation index of the f64 reference, on the CPU. It is never chosen automatically.
    pub const REFERENCE: u32 = 255;

    /// Leaves every choice to the library.
    pub const fn new() -> Self {
        Self {
            implementation: None,
            max_isa: None,
            winograd: None,
            tf32: None,
            autotuning: None,
            spare_workspace: 0,
        }
    }

    /// Demands one implementation index. If it declines the problem, Make fails.
    #[must_use]
    pub const fn with_implementation(mut self, index: u32) -> Self {
        self.implementation = Some(index);
        self
    }

    /// Caps the CPU's vector instructions.
    #[must_use]
    pub const fn with_max_isa(mut self, isa: Isa) -> Self {
        self.max_isa = Some(isa);
        self
    }

    /// Allows or forbids Winograd's convolution, which is faster and less exact. By default it is allowed, unless
    /// `POLYOP_WINOGRAD=0`.
    #[must_use]
    pub const fn with_winograd(mut self, allowed: bool) -> Self {
        self.winograd = Some(allowed);
        self
    }

    /// Allows or forbids TF32: matrix products and convolutions in f32 on the tensor cores of an NVIDIA GPU, which read only the
    /// first 10 of the 23 fraction bits of each factor. By default it is forbidden, unless `POLYOP_TF32=1`.
    #[must_use]
    pub const fn with_tf32(mut self, allowed: bool) -> Self {
        self.tf32 = Some(allowed);
        self
    }

    /// Has Make time the implementations that accept a problem, and keep the winner for the process. The choice can change
    /// the bits of a result, so by default it is off, unless `POLYOP_AUTOTUNE=1`.
    #[must_use]
    pub const fn with_autotuning(mut self, on: bool) -> Self {
        self.autotuning = Some(on);
        self
    }

    /// Lets an implementation take so many bytes of workspace to save time, however small the problem's tensors are. A graph does, since
    /// all its nodes share that memory.
    #[doc(hidden)]
    #[must_use]
    pub const fn with_spare_workspace(mut self, bytes: usize) -> Self {
        self.spare_workspace = bytes;
        self
    }

    /// See [`Self::with_spare_workspace`].
    #[doc(hidden)]
    pub const fn spare_workspace(&self) -> usize {
        self.spare_workspace
    }

    /// Whether autotuning is on, unless that is left to the environment.
    pub const fn autotuning(&self) -> Option<bool> {
        self.autotuning
    }

    /// Whether Winograd's convolution may be chosen.
    pub const fn allows_winograd(&self) -> bool {
        !matches!(self.winograd, Some(false))
    }

    /// Whether Winograd's convolution is allowed, unless that is left to the environment.
    #[doc(hidden)]
    pub const fn winograd(&self) -> Option<bool> {
        self.winograd
    }

    /// Whether TF32 is allowed, unless that is left to the environment.
    pub const fn tf32(&self) -> Option<bool> {
        self.tf32
    }

    /// The implementation index demanded, if any.
    pub const fn implementation(&self) -> Option<u32> {
        self.implementation
    }

    /// The cap on vector instructions, if any.
    pub const fn max_isa(&self) -> Option<Isa> {
        self.max_isa
    }
}

#[cfg(test)]
mod tests {
    use super::Isa;

    #[test]
    fn levels_are_ordered_by_width_and_not_by_declaration() {
        assert!(Isa::Fallback < Isa::Simd128 && Isa::Simd128 < Isa::Neon && Isa::Avx2 < Isa::Avx512);
    }
}
