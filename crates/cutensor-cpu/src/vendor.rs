//! Whose processor this is, where that decides how memory is best read. It never changes a result.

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
