//! What this CPU has: vector instructions and caches.

use once_cell::sync::Lazy;
use polyop_handle::{Config, Error, Isa, Result};

use crate::simd;

/// The levels that kernels may use here, lowest first: those of this machine, up to `POLYOP_ISA`.
pub fn isa_levels() -> Result<&'static [Isa]> {
    static LEVELS: Lazy<Result<Vec<Isa>>> = Lazy::new(|| {
        let unknown = |text: &str| {
            Error::invalid("POLYOP_ISA", format!("is `{text}`, but must be fallback, neon, avx2 or avx512"))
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

/// The size of the data cache at a level, where the CPU tells it.
fn cache_size(level: u8) -> Option<usize> {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if let Some(cache) = raw_cpuid::CpuId::new().get_cache_parameters()?.find(|cache| cache.level() == level)
    {
        return Some(
            cache.associativity()
                * cache.physical_line_partitions()
                * cache.coherency_line_size()
                * cache.sets(),
        );
    }
    let _ = level;
    None
}

/// The bytes that a core can come back to without leaving its own cache.
pub(crate) fn private_cache() -> usize {
    static BYTES: Lazy<usize> = Lazy::new(|| cache_size(2).unwrap_or(512 << 10).clamp(256 << 10, 2 << 20));
    *BYTES
}

/// Whether writing past the caches can pay. On the Xeons from Skylake to Cooper Lake, it takes up to twice as long.
pub(crate) fn streams_quickly() -> bool {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    {
        static IS_SKYLAKE: Lazy<bool> = Lazy::new(|| {
            let features = raw_cpuid::CpuId::new().get_feature_info();
            features.is_some_and(|it| (it.family_id(), it.model_id()) == (6, 0x55))
        });
        !*IS_SKYLAKE
    }
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    true
}

/// Whether a call that moves `bytes` finds none of them in the caches the next time.
pub(crate) fn exceeds_caches(bytes: usize) -> bool {
    // A larger cache than this is spread over more cores than one process usually has to itself.
    static BYTES: Lazy<usize> = Lazy::new(|| cache_size(3).unwrap_or(usize::MAX).clamp(4 << 20, 32 << 20));
    // Others have a share of it too.
    bytes > *BYTES / 10 * 8
}
