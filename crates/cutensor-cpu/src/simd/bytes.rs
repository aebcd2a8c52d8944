//! Vectors of bytes, and their dot products. Only x86-64 has them.

use std::arch::x86_64::*;

use super::Widen;
use super::vector::methods;

/// Four bytes for each lane of [`Floats`](Self::Floats).
///
/// # Safety
///
/// As for a [`Vector`](super::Vector), but no address need be aligned.
pub trait Bytes: Copy {
    type Floats: Widen;
    /// Whether [`dot`](Self::dot) takes any unsigned bytes, as VNNI does. Without that it sums in 16
    /// bits, which hold eight calls on nibbles.
    const TAKES_WHOLE_BYTES: bool;

    /// The four bytes at `from`, in every lane.
    unsafe fn splat(from: *const u8) -> Self;
    /// Reads 16 bytes from a row for each lane. Vector `i` has the `i`th four of them.
    unsafe fn load_rows(from: *const u8, pitch: isize) -> [Self; 4];
    unsafe fn xor(self, byte: u8) -> Self;
    /// The low nibble of each byte, and the high one.
    unsafe fn nibbles(self) -> [Self; 2];
    /// Starts a sum to which the `i32` lanes of `addend` will be added.
    unsafe fn begin(addend: Self) -> Self;
    /// Adds the products of each lane's four bytes.
    unsafe fn dot(self, unsigned: Self, signed: Self) -> Self;
    /// Ends a sum that began with the same `addend`.
    unsafe fn end(self, addend: Self) -> Self::Floats;
}

/// The 16 bytes of one row.
#[inline(always)]
unsafe fn row(from: *const u8, pitch: isize, row: isize) -> __m128i {
    // SAFETY: the terms of `load_rows`.
    unsafe { _mm_loadu_si128(from.offset(row * pitch).cast()) }
}

/// Transposes 32-bit words within each 16 bytes of four vectors.
macro_rules! transposed_words {
    ($rows:ident, $low32:ident, $high32:ident, $low64:ident, $high64:ident) => {{
        let [a, b, c, d] = [$rows!(0), $rows!(1), $rows!(2), $rows!(3)];
        let [first, second, third, fourth] =
            [$low32(a, b), $low32(c, d), $high32(a, b), $high32(c, d)];
        [
            Self($low64(first, second)),
            Self($high64(first, second)),
            Self($low64(third, fourth)),
            Self($high64(third, fourth)),
        ]
    }};
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bytes512<const VNNI: bool>(__m512i);

impl<const VNNI: bool> Bytes for Bytes512<VNNI> {
    type Floats = __m512;
    const TAKES_WHOLE_BYTES: bool = VNNI;

    methods! {
        fn splat(from: *const u8) -> Self = Self(_mm512_set1_epi32(from.cast::<i32>().read_unaligned()));
        fn load_rows(from: *const u8, pitch: isize) -> [Self; 4] = {
            // Masked broadcasts from memory leave the shuffle port free.
            macro_rules! rows {
                ($first:literal) => {{
                    let rows = _mm512_castsi128_si512(row(from, pitch, $first));
                    let rows = _mm512_mask_broadcast_i32x4(rows, 0x00f0, row(from, pitch, $first + 4));
                    let rows = _mm512_mask_broadcast_i32x4(rows, 0x0f00, row(from, pitch, $first + 8));
                    _mm512_mask_broadcast_i32x4(rows, 0xf000, row(from, pitch, $first + 12))
                }};
            }
            transposed_words!(
                rows, _mm512_unpacklo_epi32, _mm512_unpackhi_epi32, _mm512_unpacklo_epi64, _mm512_unpackhi_epi64
            )
        };
        fn xor(self, byte: u8) -> Self = Self(_mm512_xor_si512(self.0, _mm512_set1_epi8(byte as i8)));
        fn nibbles(self) -> [Self; 2] = {
            let (mask, shifted) = (_mm512_set1_epi8(15), _mm512_srli_epi16::<4>(self.0));
            [Self(_mm512_and_si512(self.0, mask)), Self(_mm512_and_si512(shifted, mask))]
        };
        fn begin(addend: Self) -> Self = if VNNI { addend } else { Self(_mm512_setzero_si512()) };
        fn dot(self, unsigned: Self, signed: Self) -> Self = Self(if const { VNNI } {
            _mm512_dpbusd_epi32(self.0, unsigned.0, signed.0)
        } else {
            _mm512_add_epi16(self.0, _mm512_maddubs_epi16(unsigned.0, signed.0))
        });
        fn end(self, addend: Self) -> __m512 = _mm512_cvtepi32_ps(if VNNI {
            self.0
        } else {
            _mm512_add_epi32(_mm512_madd_epi16(self.0, _mm512_set1_epi16(1)), addend.0)
        });
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bytes256(__m256i);

impl Bytes for Bytes256 {
    type Floats = __m256;
    const TAKES_WHOLE_BYTES: bool = false;

    methods! {
        fn splat(from: *const u8) -> Self = Self(_mm256_set1_epi32(from.cast::<i32>().read_unaligned()));
        fn load_rows(from: *const u8, pitch: isize) -> [Self; 4] = {
            macro_rules! rows {
                ($first:literal) => {
                    _mm256_set_m128i(row(from, pitch, $first + 4), row(from, pitch, $first))
                };
            }
            transposed_words!(
                rows, _mm256_unpacklo_epi32, _mm256_unpackhi_epi32, _mm256_unpacklo_epi64, _mm256_unpackhi_epi64
            )
        };
        fn xor(self, byte: u8) -> Self = Self(_mm256_xor_si256(self.0, _mm256_set1_epi8(byte as i8)));
        fn nibbles(self) -> [Self; 2] = {
            let (mask, shifted) = (_mm256_set1_epi8(15), _mm256_srli_epi16::<4>(self.0));
            [Self(_mm256_and_si256(self.0, mask)), Self(_mm256_and_si256(shifted, mask))]
        };
        fn begin(_addend: Self) -> Self = Self(_mm256_setzero_si256());
        fn dot(self, unsigned: Self, signed: Self) -> Self =
            Self(_mm256_add_epi16(self.0, _mm256_maddubs_epi16(unsigned.0, signed.0)));
        fn end(self, addend: Self) -> __m256 = _mm256_cvtepi32_ps(_mm256_add_epi32(
            _mm256_madd_epi16(self.0, _mm256_set1_epi16(1)),
            addend.0,
        ));
    }
}
