//! Interleaves the elements of two vectors, from which transposes and sums of rows are built.

/// Sixteen bytes in a register.
#[cfg(target_arch = "x86_64")]
pub type Narrow = std::arch::x86_64::__m128i;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
pub type Narrow = std::arch::aarch64::uint8x16_t;
#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little"))))]
pub type Narrow = [u8; 16];

pub trait Zip: Copy {
    /// The elements of both in turn, in two vectors. A `T` that fills a vector changes nothing.
    ///
    /// # Safety
    ///
    /// The processor has vectors of this width.
    unsafe fn zip<T>(self, other: Self) -> [Self; 2];
}

/// Where lane `lane` of two zipped vectors comes from, counting on from the first into the second,
/// for elements of `width` lanes.
pub(super) const fn zip_source(lane: usize, width: usize, lanes: usize) -> usize {
    let element = lane / width;
    element % 2 * lanes + element / 2 * width + lane % width
}

/// Transposes the square of `T` in the first vectors of `square`, as many as one has elements.
///
/// # Safety
///
/// The processor has vectors `V`.
#[inline(always)]
pub unsafe fn transposed<V: Zip, T, const N: usize>(mut square: [V; N]) -> [V; N] {
    let half = size_of::<V>() / size_of::<T>() / 2;
    // Each round rotates the bits of an element's position by one.
    unrolled!(_round < (size_of::<V>() / size_of::<T>()).ilog2() as usize, {
        let before = square;
        unrolled!(wide pair < size_of::<V>() / size_of::<T>() / 2, {
            // SAFETY: as the caller promises.
            let [low, high] = unsafe { before[pair % N].zip::<T>(before[(pair + half) % N]) };
            (square[2 * pair % N], square[(2 * pair + 1) % N]) = (low, high);
        });
    });
    square
}

/// Zips vectors of floats as the vectors of integers that have the same bits.
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little")))]
macro_rules! zip_as {
    ($($float:ty),* => $bits:ty) => {$(
        impl Zip for $float {
            #[inline(always)]
            unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
                // SAFETY: as the caller promises; both types are plain data of one size.
                unsafe {
                    let [first, second] = transmute::<[Self; 2], [$bits; 2]>([self, other]);
                    transmute::<[$bits; 2], [Self; 2]>(first.zip::<T>(second))
                }
            }
        }
    )*};
}

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
pub(super) use zip_as;

pub trait Select {
    /// The bits of `set` where this vector has ones, and those of `clear` elsewhere.
    ///
    /// # Safety
    ///
    /// The processor has vectors of this width.
    unsafe fn select(self, set: Self, clear: Self) -> Self;
}

#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little"))))]
impl Select for Narrow {
    #[inline(always)]
    unsafe fn select(self, set: Self, clear: Self) -> Self {
        super::from_lanes(|at| self[at] & set[at] | !self[at] & clear[at])
    }
}

#[cfg(any(
    test,
    not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little")))
))]
impl Zip for [u8; 16] {
    #[inline(always)]
    unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
        let byte = |at: usize| {
            let source = zip_source(at, size_of::<T>(), 16);
            [self, other][source / 16][source % 16]
        };
        [super::from_lanes(byte), super::from_lanes(|at| byte(16 + at))]
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Select, Zip, zip_source};

    zip_as!(__m128, __m128d => __m128i);
    zip_as!(__m256, __m256d => __m256i);
    zip_as!(__m512, __m512d => __m512i);

    macro_rules! select_with {
        ($($vector:ty: $or:ident, $and:ident, $and_not:ident;)*) => {$(
            impl Select for $vector {
                #[inline(always)]
                unsafe fn select(self, set: Self, clear: Self) -> Self {
                    // SAFETY: as the caller promises.
                    unsafe { $or($and(self, set), $and_not(self, clear)) }
                }
            }
        )*};
    }

    select_with! {
        __m128i: _mm_or_si128, _mm_and_si128, _mm_andnot_si128;
        __m256i: _mm256_or_si256, _mm256_and_si256, _mm256_andnot_si256;
        __m512i: _mm512_or_si512, _mm512_and_si512, _mm512_andnot_si512;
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
                    8 => [_mm_unpacklo_epi64(self, other), _mm_unpackhi_epi64(self, other)],
                    _ => [self, other],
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
                    8 => (_mm256_unpacklo_epi64(self, other), _mm256_unpackhi_epi64(self, other)),
                    _ => (self, other),
                };
                [
                    _mm256_permute2x128_si256::<0x20>(low, high),
                    _mm256_permute2x128_si256::<0x31>(low, high),
                ]
            }
        }
    }

    /// The two permutations that zip elements of `words` 32-bit words.
    const fn zip_indices(words: usize) -> [__m512i; 2] {
        let (mut indices, mut word) = ([0u32; 32], 0);
        while word < indices.len() {
            indices[word] = zip_source(word, words, 16) as u32;
            word += 1;
        }
        // SAFETY: both types are 128 bytes of plain data.
        unsafe { transmute::<[u32; 32], [__m512i; 2]>(indices) }
    }

    impl Zip for __m512i {
        #[inline(always)]
        unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
            // SAFETY: as the caller promises.
            unsafe {
                let [low, high] = const { zip_indices(size_of::<T>().div_ceil(4)) };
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
