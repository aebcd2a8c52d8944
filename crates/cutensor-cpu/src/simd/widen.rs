//! Loads of narrow numbers into vectors of `f32`.

use half::f16;

use super::{MAX_LANES, Vector, from_lanes};

/// # Safety
///
/// As for a [`Vector`]. Each method reads as many narrow numbers as the vector has lanes, unless it
/// says otherwise.
pub trait Widen: Vector<Real = f32> {
    /// How many such vectors the processor's registers hold.
    const REGISTERS: usize = 16;

    #[inline(always)]
    unsafe fn load_bf16(from: *const u8) -> Self {
        // SAFETY: the trait's terms.
        unsafe { by_lane(from, |bits: u16| f32::from_bits(u32::from(bits) << 16)) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self {
        // SAFETY: the trait's terms.
        unsafe { by_lane(from, f16::to_f32) }
    }

    /// One `f16`, in every lane.
    #[inline(always)]
    unsafe fn splat_f16(from: *const u8) -> Self {
        // SAFETY: the trait's terms.
        unsafe { Self::splat([from.cast::<f16>().read().to_f32()].as_ptr().cast()) }
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> Self {
        // SAFETY: the trait's terms.
        unsafe { by_lane::<Self, i8>(from, f32::from) }
    }

    /// The low nibble of each byte and the high one, both less `offset`.
    #[inline(always)]
    unsafe fn load_nibbles(from: *const u8, offset: i32) -> [Self; 2] {
        // SAFETY: the trait's terms.
        unsafe {
            [
                by_lane(from, |byte: u8| (i32::from(byte & 15) - offset) as f32),
                by_lane(from, |byte: u8| (i32::from(byte >> 4) - offset) as f32),
            ]
        }
    }
}

#[inline(always)]
unsafe fn by_lane<V: Widen, T>(from: *const u8, widen: impl Fn(T) -> f32) -> V {
    // SAFETY: the terms of `Widen`; no more numbers are read than there are lanes.
    unsafe {
        let lane =
            |at: usize| if at < V::LANES { widen(from.cast::<T>().add(at).read()) } else { 0.0 };
        V::load(from_lanes::<f32, MAX_LANES>(lane).as_ptr().cast())
    }
}

impl Widen for super::baseline::Single {}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::super::vector::methods;
    use super::Widen;

    impl Widen for __m512 {
        const REGISTERS: usize = 32;

        methods! {
            fn load_bf16(from: *const u8) -> Self = _mm512_castsi512_ps(_mm512_slli_epi32::<16>(
                _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())),
            ));
            fn load_f16(from: *const u8) -> Self = _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
            fn splat_f16(from: *const u8) -> Self = _mm512_cvtph_ps(_mm256_set1_epi16(*from.cast()));
            fn load_i8(from: *const u8) -> Self =
                _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())));
            fn load_nibbles(from: *const u8, offset: i32) -> [Self; 2] = {
                let nibbles = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
                let table = _mm512_cvtepi32_ps(_mm512_sub_epi32(nibbles, _mm512_set1_epi32(offset)));
                // A permutation looks only at the low four bits of each index.
                let bytes = _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()));
                [
                    _mm512_permutexvar_ps(bytes, table),
                    _mm512_permutexvar_ps(_mm512_srli_epi32::<4>(bytes), table),
                ]
            };
        }
    }

    impl Widen for __m256 {
        methods! {
            fn load_bf16(from: *const u8) -> Self = _mm256_castsi256_ps(_mm256_slli_epi32::<16>(
                _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())),
            ));
            fn load_f16(from: *const u8) -> Self = _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
            fn splat_f16(from: *const u8) -> Self = _mm256_cvtph_ps(_mm_set1_epi16(*from.cast()));
            fn load_i8(from: *const u8) -> Self =
                _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast())));
            fn load_nibbles(from: *const u8, offset: i32) -> [Self; 2] = {
                let (bytes, offset) =
                    (_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())), _mm256_set1_epi32(offset));
                let low = _mm256_and_si256(bytes, _mm256_set1_epi32(15));
                [
                    _mm256_cvtepi32_ps(_mm256_sub_epi32(low, offset)),
                    _mm256_cvtepi32_ps(_mm256_sub_epi32(_mm256_srli_epi32::<4>(bytes), offset)),
                ]
            };
        }
    }
}
