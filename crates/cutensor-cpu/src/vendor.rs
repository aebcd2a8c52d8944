//! Whose processor this is, where that decides how memory is best read. It never changes a result.

use crate::caches::Caches;
use crate::{Isa, Threads};

/// What timings depend on: the processor's model where it tells, the instruction set and the threads.
pub fn identity(threads: &Threads) -> String {
    format!("{}, {}, {} thread(s)", model(), Isa::current().name(), threads.count())
}

fn model() -> String {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    {
        use std::arch::x86_64::__cpuid;
        let words = (0x8000_0002..=0x8000_0004)
            .map(__cpuid)
            .flat_map(|it| [it.eax, it.ebx, it.ecx, it.edx]);
        let brand: String = words
            .flat_map(u32::to_le_bytes)
            .map(char::from)
            .filter(|it| !it.is_control())
            .collect();
        // Virtual machines give several generations one brand, which the signature tells apart.
        format!("{} ({:x})", brand.trim(), __cpuid(1).eax)
    }
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    std::env::consts::ARCH.into()
}

/// Up to so many bytes are read in order fastest with no software prefetching.
pub fn foreseen_bytes() -> usize {
    if is_intel() { Caches::current().second } else { Caches::current().last / 2 }
}

/// Whether the processor is Intel's. Those foresee several long runs that are read side by side,
/// but wait long for their last-level cache.
pub fn is_intel() -> bool {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    {
        // A virtual machine takes microseconds to answer.
        static IS_INTEL: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu"
        });
        *IS_INTEL
    }
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    false
}
