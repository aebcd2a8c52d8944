//! The SIMD layer: what every kernel is written in, once for all instruction sets.

/// Compiles a function for an [`Isa`](crate::Isa), or for AVX-512 with VNNI.
macro_rules! compiled_for {
    (Baseline, $function:item) => {
        $function
    };
    (Avx2, $function:item) => {
        #[target_feature(enable = "avx2,fma,f16c")]
        $function
    };
    (Avx512, $function:item) => {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        $function
    };
    (Vnni, $function:item) => {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        $function
    };
}

/// Repeats a block for each index below a constant. A loop would leave it to the optimiser whether
/// arrays of vectors stay in registers.
macro_rules! unrolled {
    ($index:ident < $count:expr, $body:block) => {
        unrolled!(@ $index < $count, $body, 0 1 2 3 4 5)
    };
    (wide $index:ident < $count:expr, $body:block) => {
        unrolled!(@ $index < $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@ $index:ident < $count:expr, $body:block, $($value:literal)*) => {{$(
        if const { $value < $count } {
            // The lint sees the indices that the condition rules out.
            #[allow(unconditional_panic, clippy::out_of_bounds_indexing)]
            {
                let $index: usize = $value;
                $body
            }
        }
    )*}};
}

#[cfg(target_arch = "x86_64")]
mod bytes;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod neon;
mod vector;
mod widen;
#[cfg(target_arch = "x86_64")]
mod x86;
mod zip;

use std::mem::MaybeUninit;

#[cfg(target_arch = "x86_64")]
pub use bytes::{Bytes, Bytes256, Bytes512};
pub use vector::{MAX_LANES, Portable, Real, Vector};
pub use widen::Widen;
#[cfg(target_arch = "x86_64")]
pub use x86::{Integers, fractions_and_exponents};
pub use zip::{Narrow, Select, Zip, transposed};

/// Bytes in a cache line.
pub const CACHE_LINE: usize = 64;

/// The vectors of [`Isa::Baseline`](crate::Isa::Baseline).
pub mod baseline {
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    pub use std::arch::aarch64::{float32x4_t as Single, float64x2_t as Double};
    #[cfg(target_arch = "x86_64")]
    pub use std::arch::x86_64::{__m128 as Single, __m128d as Double};

    #[cfg(not(any(
        target_arch = "x86_64",
        all(target_arch = "aarch64", target_endian = "little")
    )))]
    pub type Single = super::Portable<f32, 4>;
    #[cfg(not(any(
        target_arch = "x86_64",
        all(target_arch = "aarch64", target_endian = "little")
    )))]
    pub type Double = super::Portable<f64, 2>;
}

/// Keeps the compiler from vectorising a loop whose body is vectors already, which it would do
/// with gathers, and from unrolling it.
#[inline(always)]
pub fn keep_rolled() {
    #[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
    // SAFETY: it is no instruction at all.
    unsafe {
        std::arch::asm!("", options(nomem, nostack, preserves_flags));
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// As [`prefetch`], for `len` elements.
#[inline(always)]
pub fn prefetch_all<T>(start: *const T, len: usize) {
    for offset in (0..len * size_of::<T>()).step_by(CACHE_LINE) {
        prefetch(start.cast::<u8>().wrapping_add(offset));
    }
}

/// As [`prefetch`], all the way into the first cache, for what is read soon and once.
#[inline(always)]
pub fn prefetch_nearest(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Like `array::from_fn`, but always inlined.
#[inline(always)]
pub fn from_lanes<T: Copy, const N: usize>(mut lane_value: impl FnMut(usize) -> T) -> [T; N] {
    let mut values = MaybeUninit::<[T; N]>::uninit();
    let mut lane = 0;
    // SAFETY: the loop writes each of the `N` elements.
    unsafe {
        while lane < N {
            values.as_mut_ptr().cast::<T>().add(lane).write(lane_value(lane));
            lane += 1;
        }
        values.assume_init()
    }
}
