//! The cache sizes that tile sizes and the choice of store are derived from. They come from CPUID on x86-64, and otherwise from
//! Linux or macOS. Where none of these tells, typical values stand in.

use once_cell::sync::Lazy;

/// The size of a cache line on x86-64 and on most ARM cores.
pub(crate) const LINE_BYTES: usize = 64;

/// The L1 data cache that tiles are sized for. It is the smallest among current cores.
pub(crate) const L1_BYTES: usize = 32 << 10;

/// How many elements of `element_bytes` each fill the L1.
pub(crate) const fn l1_elements(element_bytes: usize) -> usize {
    L1_BYTES / element_bytes
}

/// The size of the data cache at `level`, if the CPU or the system reports it.
fn reported_bytes(level: u8) -> Option<usize> {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if let Some(bytes) = from_cpuid(level) {
        return Some(bytes);
    }
    if cfg!(miri) { None } else { from_system(level) }
}

#[cfg(all(target_arch = "x86_64", not(miri)))]
fn from_cpuid(level: u8) -> Option<usize> {
    let cache = raw_cpuid::CpuId::new().get_cache_parameters()?.find(|cache| cache.level() == level)?;
    Some(
        cache.associativity() * cache.physical_line_partitions() * cache.coherency_line_size() * cache.sets(),
    )
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn from_system(level: u8) -> Option<usize> {
    from_sysfs("/sys/devices/system/cpu/cpu0/cache".as_ref(), level)
}

/// `caches` has a folder for each cache of one core. A size there is in KiB, as in `1024K`.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn from_sysfs(caches: &std::path::Path, level: u8) -> Option<usize> {
    caches.read_dir().ok()?.flatten().find_map(|cache| {
        let read = |name: &str| std::fs::read_to_string(cache.path().join(name)).ok();
        let kibibytes: usize = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
        (read("level")?.trim().parse() == Ok(level)).then_some(kibibytes << 10)
    })
}

/// Apple's performance cores share an L2 in clusters, so this is one core's part of it. The system names no cache beyond that.
#[cfg(target_os = "macos")]
fn from_system(level: u8) -> Option<usize> {
    use sysctl::Sysctl;
    let number = |name: &str| sysctl::Ctl::new(name).ok()?.value_string().ok()?.parse::<usize>().ok();
    let bytes = number(&format!("hw.perflevel0.l{level}cachesize"))?;
    bytes.checked_div(number(&format!("hw.perflevel0.cpusperl{level}"))?)
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_os = "macos")))]
fn from_system(_level: u8) -> Option<usize> {
    None
}

/// The size of one core's L2, limited to the range that real cores have, since a hypervisor may report anything.
pub(crate) fn l2_bytes() -> usize {
    static BYTES: Lazy<usize> =
        Lazy::new(|| reported_bytes(2).unwrap_or(512 << 10).clamp(256 << 10, 2 << 20));
    *BYTES
}

/// Whether a call that reads and writes `bytes` in all is too large for the last-level cache (LLC), so that the
/// next call will find none of its data there.
pub(crate) fn exceeds_llc(bytes: usize) -> bool {
    // An LLC above 32 MiB is spread over more cores than one process usually has to itself.
    static BYTES: Lazy<usize> =
        Lazy::new(|| reported_bytes(3).unwrap_or(usize::MAX).clamp(4 << 20, 32 << 20));
    // A fifth is left for other data and other processes.
    bytes > *BYTES / 10 * 8
}

/// Whether non-temporal stores can pay. On the Xeons from Skylake to Cooper Lake (family 6, model 0x55), they take
/// up to twice as long as ordinary ones.
pub(crate) fn has_fast_non_temporal_stores() -> bool {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    {
        static IS_SKYLAKE_XEON: Lazy<bool> = Lazy::new(|| {
            let features = raw_cpuid::CpuId::new().get_feature_info();
            features.is_some_and(|cpu| (cpu.family_id(), cpu.model_id()) == (6, 0x55))
        });
        !*IS_SKYLAKE_XEON
    }
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    true
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    #[test]
    fn linuxs_description_of_a_neoverse_core_is_read() {
        let caches = tempfile::tempdir().unwrap();
        for (index, (level, size)) in
            [(1, "64K"), (1, "64K"), (2, "1024K"), (3, "32768K")].into_iter().enumerate()
        {
            let folder = caches.path().join(format!("index{index}"));
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("level"), format!("{level}\n")).unwrap();
            fs::write(folder.join("size"), format!("{size}\n")).unwrap();
        }
        fs::write(caches.path().join("uevent"), "").unwrap();
        let sizes = [2, 3, 4].map(|level| super::from_sysfs(caches.path(), level));
        assert_eq!(sizes, [Some(1 << 20), Some(32 << 20), None]);
    }
}
