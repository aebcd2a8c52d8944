//! The sizes of the processor's data caches, from which blocks and tiles take theirs.

use std::sync::LazyLock;

/// Bytes at each level.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caches {
    pub first: usize,
    pub second: usize,
    /// What one job may expect of the last level, which other cores share.
    pub last: usize,
}

impl Caches {
    /// For a processor that reports none. Few have less.
    const ASSUMED: Self = Self { first: 32 << 10, second: 512 << 10, last: 16 << 20 };
    /// Virtual machines report odd sizes at times, and all of a large last level as their own.
    const LEAST: Self = Self { first: 16 << 10, second: 256 << 10, last: 4 << 20 };
    const MOST: Self = Self { first: 128 << 10, second: 2 << 20, last: 32 << 20 };

    /// What the environment says, or else the processor. It is decided once.
    pub fn current() -> Self {
        // A virtual machine takes microseconds to answer.
        static CURRENT: LazyLock<Caches> = LazyLock::new(|| {
            let level = |level, of: fn(Caches) -> usize| {
                let [assumed, least, most] = [Caches::ASSUMED, Caches::LEAST, Caches::MOST].map(of);
                let asked = std::env::var(format!("CUTENSOR_CPU_L{level}_KIB")).ok();
                let asked =
                    asked.and_then(|it| it.trim().parse::<usize>().ok()?.checked_mul(1 << 10));
                asked.or_else(|| reported(level)).unwrap_or(assumed).clamp(least, most)
            };
            Caches {
                first: level(1, |it| it.first),
                second: level(2, |it| it.second),
                last: level(3, |it| it.last),
            }
        });
        *CURRENT
    }
}

/// The size of the data cache at `level`, from CPUID's leaf 4 (Intel) or 0x8000001D (AMD), which have
/// one format.
#[cfg(all(target_arch = "x86_64", not(miri)))]
fn reported(level: u32) -> Option<usize> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    const DATA: u32 = 1;
    const UNIFIED: u32 = 3;
    const MOST_CACHES: u32 = 8;
    let leaves = [4, 0x8000_001d].into_iter().filter(|leaf| __cpuid(leaf & 1 << 31).eax >= *leaf);
    let cache = leaves
        .flat_map(|leaf| {
            (0..MOST_CACHES)
                .map(move |index| __cpuid_count(leaf, index))
                .take_while(|it| it.eax != 0)
        })
        .find(|it| matches!(it.eax & 31, DATA | UNIFIED) && it.eax >> 5 & 7 == level)?;
    let [ways, partitions, line, sets] =
        [cache.ebx >> 22, cache.ebx >> 12 & 0x3ff, cache.ebx & 0xfff, cache.ecx];
    [ways, partitions, line, sets]
        .into_iter()
        .try_fold(1usize, |bytes, it| bytes.checked_mul(it as usize + 1))
}

#[cfg(not(all(target_arch = "x86_64", not(miri))))]
fn reported(_level: u32) -> Option<usize> {
    None
}
