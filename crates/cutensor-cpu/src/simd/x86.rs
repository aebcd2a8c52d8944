//! Vectors of SSE2, AVX2 and AVX-512.

use std::arch::x86_64::*;

use std::mem::transmute_copy;

use super::vector::{Real, Vector, masks_by_lane, methods};
use super::{Zip, from_lanes};

impl Vector for __m512 {
    type Real = f32;
    type Mask = u16;
    const LANES: usize = 16;

    #[inline(always)]
    unsafe fn mask(bits: u32) -> u16 {
        bits as u16
    }

    methods! {
        fn zero() -> Self = _mm512_setzero_ps();
        fn splat(from: *const u8) -> Self = _mm512_set1_ps(*from.cast());
        fn load(from: *const u8) -> Self = _mm512_loadu_ps(from.cast());
        fn store(self, to: *mut u8) = _mm512_storeu_ps(to.cast(), self);
        fn stream(self, to: *mut u8) = _mm512_stream_ps(to.cast(), self);
        fn stream_half(self, half: usize, to: *mut u8) = _mm256_stream_ps(
            to.wrapping_add(half * size_of::<__m256>()).cast(),
            transmute_copy::<_, [__m256; 2]>(&self)[half],
        );
        fn load_masked(self, from: *const u8, mask: u16) -> Self =
            _mm512_mask_loadu_ps(self, mask, from.cast());
        fn store_masked(self, to: *mut u8, mask: u16) = _mm512_mask_storeu_ps(to.cast(), mask, self);
        fn add(self, other: Self) -> Self = _mm512_add_ps(self, other);
        fn mul(self, other: Self) -> Self = _mm512_mul_ps(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm512_fmadd_ps(self, factor, addend);
        fn swap_pairs(self) -> Self = _mm512_permute_ps::<0b1011_0001>(self);
    }
}

impl Vector for __m512d {
    type Real = f64;
    type Mask = u8;
    const LANES: usize = 8;

    #[inline(always)]
    unsafe fn mask(bits: u32) -> u8 {
        bits as u8
    }

    methods! {
        fn zero() -> Self = _mm512_setzero_pd();
        fn splat(from: *const u8) -> Self = _mm512_set1_pd(*from.cast());
        fn load(from: *const u8) -> Self = _mm512_loadu_pd(from.cast());
        fn store(self, to: *mut u8) = _mm512_storeu_pd(to.cast(), self);
        fn stream(self, to: *mut u8) = _mm512_stream_pd(to.cast(), self);
        fn stream_half(self, half: usize, to: *mut u8) = _mm512_castpd_ps(self).stream_half(half, to);
        fn load_masked(self, from: *const u8, mask: u8) -> Self =
            _mm512_mask_loadu_pd(self, mask, from.cast());
        fn store_masked(self, to: *mut u8, mask: u8) = _mm512_mask_storeu_pd(to.cast(), mask, self);
        fn add(self, other: Self) -> Self = _mm512_add_pd(self, other);
        fn mul(self, other: Self) -> Self = _mm512_mul_pd(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm512_fmadd_pd(self, factor, addend);
        fn swap_pairs(self) -> Self = _mm512_permute_pd::<0b0101_0101>(self);
    }
}

impl Vector for __m256 {
    type Real = f32;
    type Mask = __m256i;
    const LANES: usize = 8;

    methods! {
        fn zero() -> Self = _mm256_setzero_ps();
        fn splat(from: *const u8) -> Self = _mm256_set1_ps(*from.cast());
        fn load(from: *const u8) -> Self = _mm256_loadu_ps(from.cast());
        fn store(self, to: *mut u8) = _mm256_storeu_ps(to.cast(), self);
        fn stream(self, to: *mut u8) = _mm256_stream_ps(to.cast(), self);
        // Only the sign of each lane of a mask counts.
        fn mask(bits: u32) -> __m256i = _mm256_sllv_epi32(
            _mm256_set1_epi32(bits as i32),
            _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24),
        );
        fn load_masked(self, from: *const u8, mask: __m256i) -> Self =
            _mm256_blendv_ps(self, _mm256_maskload_ps(from.cast(), mask), _mm256_castsi256_ps(mask));
        fn store_masked(self, to: *mut u8, mask: __m256i) = _mm256_maskstore_ps(to.cast(), mask, self);
        fn add(self, other: Self) -> Self = _mm256_add_ps(self, other);
        fn mul(self, other: Self) -> Self = _mm256_mul_ps(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm256_fmadd_ps(self, factor, addend);
        fn swap_pairs(self) -> Self = _mm256_permute_ps::<0b1011_0001>(self);
    }
}

impl Vector for __m256d {
    type Real = f64;
    type Mask = __m256i;
    const LANES: usize = 4;

    methods! {
        fn zero() -> Self = _mm256_setzero_pd();
        fn splat(from: *const u8) -> Self = _mm256_set1_pd(*from.cast());
        fn load(from: *const u8) -> Self = _mm256_loadu_pd(from.cast());
        fn store(self, to: *mut u8) = _mm256_storeu_pd(to.cast(), self);
        fn stream(self, to: *mut u8) = _mm256_stream_pd(to.cast(), self);
        fn mask(bits: u32) -> __m256i =
            _mm256_sllv_epi64(_mm256_set1_epi64x(bits.into()), _mm256_setr_epi64x(63, 62, 61, 60));
        fn load_masked(self, from: *const u8, mask: __m256i) -> Self =
            _mm256_blendv_pd(self, _mm256_maskload_pd(from.cast(), mask), _mm256_castsi256_pd(mask));
        fn store_masked(self, to: *mut u8, mask: __m256i) = _mm256_maskstore_pd(to.cast(), mask, self);
        fn add(self, other: Self) -> Self = _mm256_add_pd(self, other);
        fn mul(self, other: Self) -> Self = _mm256_mul_pd(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = _mm256_fmadd_pd(self, factor, addend);
        fn swap_pairs(self) -> Self = _mm256_permute_pd::<0b0101>(self);
    }
}

impl Vector for __m128 {
    type Real = f32;
    const LANES: usize = 4;

    masks_by_lane!();
    methods! {
        fn zero() -> Self = _mm_setzero_ps();
        fn splat(from: *const u8) -> Self = _mm_set1_ps(*from.cast());
        fn load(from: *const u8) -> Self = _mm_loadu_ps(from.cast());
        fn store(self, to: *mut u8) = _mm_storeu_ps(to.cast(), self);
        fn add(self, other: Self) -> Self = _mm_add_ps(self, other);
        fn mul(self, other: Self) -> Self = _mm_mul_ps(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = self.mul(factor).add(addend);
        fn swap_pairs(self) -> Self = _mm_shuffle_ps::<0b1011_0001>(self, self);
    }
}

impl Vector for __m128d {
    type Real = f64;
    const LANES: usize = 2;

    masks_by_lane!();
    methods! {
        fn zero() -> Self = _mm_setzero_pd();
        fn splat(from: *const u8) -> Self = _mm_set1_pd(*from.cast());
        fn load(from: *const u8) -> Self = _mm_loadu_pd(from.cast());
        fn store(self, to: *mut u8) = _mm_storeu_pd(to.cast(), self);
        fn add(self, other: Self) -> Self = _mm_add_pd(self, other);
        fn mul(self, other: Self) -> Self = _mm_mul_pd(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = self.mul(factor).add(addend);
        fn swap_pairs(self) -> Self = _mm_shuffle_pd::<0b01>(self, self);
    }
}

/// `N` integers, which are loaded and stored as the vector of floats `V` that has such lanes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Integers<V, T, const N: usize>(V, std::marker::PhantomData<T>);

impl<V: Vector, T: Real, const N: usize> Integers<V, T, N> {
    #[inline(always)]
    fn of(bits: V) -> Self {
        Self(bits, std::marker::PhantomData)
    }

    #[inline(always)]
    fn zip_with(self, other: Self, operator: impl Fn(T, T) -> T) -> Self {
        const { assert!(size_of::<V>() == size_of::<[T; N]>() && V::LANES == N) };
        // SAFETY: the vector and the array are plain data of one size.
        unsafe {
            let [first, second]: [[T; N]; 2] = transmute_copy(&[self, other]);
            transmute_copy(&from_lanes::<T, N>(|lane| operator(first[lane], second[lane])))
        }
    }
}

impl<V: Vector, T: Real, const N: usize> Zip for Integers<V, T, N> {
    #[inline(always)]
    unsafe fn zip<E>(self, other: Self) -> [Self; 2] {
        // SAFETY: as the caller promises.
        let [low, high] = unsafe { self.0.zip::<E>(other.0) };
        [Self::of(low), Self::of(high)]
    }
}

impl<V: Vector, T: Real, const N: usize> Vector for Integers<V, T, N> {
    type Real = T;
    type Mask = V::Mask;
    const LANES: usize = N;

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        self.zip_with(other, T::plus)
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        self.zip_with(other, T::times)
    }

    methods! {
        fn zero() -> Self = Self::of(V::zero());
        fn splat(from: *const u8) -> Self = Self::of(V::splat(from));
        fn load(from: *const u8) -> Self = Self::of(V::load(from));
        fn store(self, to: *mut u8) = self.0.store(to);
        fn stream(self, to: *mut u8) = self.0.stream(to);
        fn stream_half(self, half: usize, to: *mut u8) = self.0.stream_half(half, to);
        fn mask(bits: u32) -> V::Mask = V::mask(bits);
        fn load_masked(self, from: *const u8, mask: V::Mask) -> Self =
            Self::of(self.0.load_masked(from, mask));
        fn store_masked(self, to: *mut u8, mask: V::Mask) = self.0.store_masked(to, mask);
        fn mul_add(self, factor: Self, addend: Self) -> Self = self.mul(factor).add(addend);
        fn swap_pairs(self) -> Self = Self::of(self.0.swap_pairs());
    }
}

/// Splits `f32` or `f64` into fractions from ¾ to 1½ and powers of two. Zeros have the exponent −∞,
/// and ∞ has ∞. Negative numbers and NaN give NaN.
///
/// # Safety
///
/// The processor has AVX-512.
#[inline(always)]
pub unsafe fn fractions_and_exponents<T: Copy>(values: [T; 16]) -> [[T; 16]; 2] {
    macro_rules! split {
        ($name:ident, $V:ty, $fraction:ident, $exponent:ident, $subtract:ident) => {
            #[inline(always)]
            unsafe fn $name(x: $V) -> [$V; 2] {
                // SAFETY: the processor has AVX-512.
                unsafe {
                    // Adding +0 turns −0, whose fraction would be −1, into +0.
                    let x = x.add(<$V>::zero());
                    let fraction = $fraction::<_MM_MANT_NORM_P75_1P5, _MM_MANT_SIGN_NAN>(x);
                    [fraction, $subtract($exponent(x), $exponent(fraction))]
                }
            }
        };
    }
    split!(singles, __m512, _mm512_getmant_ps, _mm512_getexp_ps, _mm512_sub_ps);
    split!(doubles, __m512d, _mm512_getmant_pd, _mm512_getexp_pd, _mm512_sub_pd);
    // SAFETY: as the caller promises. The arrays and the vectors are plain data of one size.
    unsafe {
        if const { size_of::<T>() == 4 } {
            return transmute_copy(&singles(transmute_copy(&values)));
        }
        let [low, high]: [__m512d; 2] = transmute_copy(&values);
        let (low, high) = (doubles(low), doubles(high));
        transmute_copy(&[low[0], high[0], low[1], high[1]])
    }
}
