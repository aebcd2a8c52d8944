//! Interleaves the elements of two vectors, from which transposes and sums of rows are built.

/// Sixteen bytes in a register.
#[cfg(target_arch = "x86_64")]
pub type Narrow = std::arch::x86_64::__m128i;
#[cfg(not(target_arch = "x86_64"))]
pub type Narrow = [u8; 16];

pub trait Zip: Copy {
    /// The elements of both in turn, in two vectors. A `T` has at most half a vector's bytes.
    ///
    /// # Safety
    ///
    /// The processor has vectors of this width.
    unsafe fn zip<T>(self, other: Self) -> [Self; 2];
}

pub trait Select {
    /// The bits of `set` where this vector has ones, and those of `clear` elsewhere.
    fn select(self, set: Self, clear: Self) -> Self;
}

#[cfg(not(target_arch = "x86_64"))]
impl Select for Narrow {
    #[inline(always)]
    fn select(self, set: Self, clear: Self) -> Self {
        super::from_lanes(|at| self[at] & set[at] | !self[at] & clear[at])
    }
}

#[cfg(any(test, not(target_arch = "x86_64")))]
impl Zip for [u8; 16] {
    #[inline(always)]
    unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
        let size = size_of::<T>();
        let byte = |at: usize| [self, other][at / size % 2][at / (2 * size) * size + at % size];
        [super::from_lanes(byte), super::from_lanes(|at| byte(16 + at))]
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Select, Zip};

    impl Select for __m128i {
        #[inline(always)]
        fn select(self, set: Self, clear: Self) -> Self {
            // SAFETY: every x86-64 processor has SSE2.
            unsafe { _mm_or_si128(_mm_and_si128(self, set), _mm_andnot_si128(self, clear)) }
        }
    }

    impl Zip for __m128i {
        #[inline(always)]
        unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
            // SAFETY: every x86-64 processor has SSE2.
            unsafe {
                match size_of::<T>() {
                    1 => [_mm_unpacklo_epi8(self, other), _mm_unpackhi_epi8(self, other)],
                    2 => [_mm_unpacklo_epi16(self, other), _mm_unpackhi_epi16(self, other)],
                    4 => [_mm_unpacklo_epi32(self, other), _mm_unpackhi_epi32(self, other)],
                    _ => [_mm_unpacklo_epi64(self, other), _mm_unpackhi_epi64(self, other)],
                }
            }
        }
    }

    impl Zip for __m256i {
        #[inline(always)]
        unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
            // SAFETY: as the caller promises.
            unsafe {
                let (low, high) = match size_of::<T>() {
                    2 => (_mm256_unpacklo_epi16(self, other), _mm256_unpackhi_epi16(self, other)),
                    4 => (_mm256_unpacklo_epi32(self, other), _mm256_unpackhi_epi32(self, other)),
                    _ => (_mm256_unpacklo_epi64(self, other), _mm256_unpackhi_epi64(self, other)),
                };
                [
                    _mm256_permute2x128_si256::<0x20>(low, high),
                    _mm256_permute2x128_si256::<0x31>(low, high),
                ]
            }
        }
    }

    impl Zip for __m512i {
        #[inline(always)]
        unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
            // SAFETY: as the caller promises.
            unsafe {
                let low = if size_of::<T>() == 4 {
                    _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)
                } else {
                    _mm512_setr_epi32(0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23)
                };
                let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
                [
                    _mm512_permutex2var_epi32(self, low, other),
                    _mm512_permutex2var_epi32(self, high, other),
                ]
            }
        }
    }
}

#[test]
fn portable_vectors_interleave_whole_elements() {
    let (first, second): ([u8; 16], [u8; 16]) = (*b"aabbccddeeffgghh", *b"AABBCCDDEEFFGGHH");
    // SAFETY: arrays need no instructions.
    unsafe {
        assert_eq!(first.zip::<u16>(second), [*b"aaAAbbBBccCCddDD", *b"eeEEffFFggGGhhHH"]);
        assert_eq!(first.zip::<u64>(second), [*b"aabbccddAABBCCDD", *b"eeffgghhEEFFGGHH"]);
    }
}
