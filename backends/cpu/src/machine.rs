//! The instruction sets that this CPU has, and its name.

use once_cell::sync::Lazy;
use polyop_handle::{Config, Error, Isa, Result};

use crate::simd;

/// The ISA levels that kernels may use here, lowest first: those of this machine, up to `POLYOP_ISA`.
pub fn isa_levels() -> Result<&'static [Isa]> {
    static LEVELS: Lazy<Result<Vec<Isa>>> = Lazy::new(|| {
        let unknown = |text: &str| {
            Error::invalid(
                "POLYOP_ISA",
                format!("is `{text}`, but must be fallback, simd128, neon, avx2 or avx512"),
            )
        };
        let text = std::env::var("POLYOP_ISA").ok().filter(|text| !text.is_empty());
        let cap: Option<Isa> = text.map(|text| text.parse().map_err(|_| unknown(&text))).transpose()?;
        Ok(Isa::ALL
            .iter()
            .copied()
            .filter(|&isa| simd::is_present(isa) && cap.is_none_or(|cap| isa <= cap))
            .collect())
    });
    LEVELS.as_deref().map_err(Error::clone)
}

/// The highest level that `config` allows.
pub(crate) fn isa(config: &Config) -> Result<Isa> {
    let allowed = isa_levels()?.iter().copied().rfind(|&isa| config.max_isa().is_none_or(|cap| isa <= cap));
    Ok(allowed.unwrap_or(Isa::Fallback))
}

/// The processor's name.
pub(crate) fn name() -> String {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if let Some(brand) = raw_cpuid::CpuId::new().get_processor_brand_string() {
        return brand.as_str().trim().into();
    }
    std::env::consts::ARCH.into()
}
