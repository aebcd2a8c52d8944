//! The vector instructions that kernels use.

use std::fmt;
use std::sync::OnceLock;

/// An instruction set, ordered from the least capable.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Isa {
    /// What the compiler's target always has: SSE2 on x86-64, Neon on AArch64.
    Baseline,
    /// The target features `avx2,fma,f16c`.
    Avx2,
    /// Those and `avx512f,avx512bw,avx512dq,avx512vl`.
    Avx512,
}

impl Isa {
    const ALL: [Self; 3] = [Self::Baseline, Self::Avx2, Self::Avx512];

    /// The set that plans use: the best that the processor has, unless the environment variable
    /// `CUTENSOR_CPU_ISA` has the [name](Self::name) of a lesser one. It is decided once.
    pub fn current() -> Self {
        static CURRENT: OnceLock<Isa> = OnceLock::new();
        *CURRENT.get_or_init(|| {
            let asked = std::env::var("CUTENSOR_CPU_ISA").unwrap_or_default();
            let named = Self::available().find(|isa| asked.trim().eq_ignore_ascii_case(isa.name()));
            named.unwrap_or_else(Self::best)
        })
    }

    /// Every set that this processor can run.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|&isa| isa <= Self::best())
    }

    /// `baseline`, `avx2` or `avx512`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    /// Whether this is AVX-512 on a processor that also has its dot products of bytes.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn has_vnni(self) -> bool {
        self == Self::Avx512 && is_x86_feature_detected!("avx512vnni")
    }

    fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("f16c") {
                let is_wide =
                    has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                return if is_wide { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Baseline
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
