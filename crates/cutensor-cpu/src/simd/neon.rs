//! Vectors of Neon.

use std::arch::aarch64::*;
use std::mem::transmute;

use super::vector::{Vector, masks_by_lane, methods};
use super::zip::zip_as;
use super::{Select, Zip};

impl Vector for float32x4_t {
    type Real = f32;
    const LANES: usize = 4;

    masks_by_lane!();
    methods! {
        fn zero() -> Self = vdupq_n_f32(0.0);
        fn splat(from: *const u8) -> Self = vdupq_n_f32(*from.cast());
        fn load(from: *const u8) -> Self = vld1q_f32(from.cast());
        fn store(self, to: *mut u8) = vst1q_f32(to.cast(), self);
        fn add(self, other: Self) -> Self = vaddq_f32(self, other);
        fn mul(self, other: Self) -> Self = vmulq_f32(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = vfmaq_f32(addend, self, factor);
        fn swap_pairs(self) -> Self = vrev64q_f32(self);
    }
}

impl Vector for float64x2_t {
    type Real = f64;
    const LANES: usize = 2;

    masks_by_lane!();
    methods! {
        fn zero() -> Self = vdupq_n_f64(0.0);
        fn splat(from: *const u8) -> Self = vdupq_n_f64(*from.cast());
        fn load(from: *const u8) -> Self = vld1q_f64(from.cast());
        fn store(self, to: *mut u8) = vst1q_f64(to.cast(), self);
        fn add(self, other: Self) -> Self = vaddq_f64(self, other);
        fn mul(self, other: Self) -> Self = vmulq_f64(self, other);
        fn mul_add(self, factor: Self, addend: Self) -> Self = vfmaq_f64(addend, self, factor);
        fn swap_pairs(self) -> Self = vextq_f64::<1>(self, self);
    }
}

zip_as!(float32x4_t, float64x2_t => uint8x16_t);

impl Zip for uint8x16_t {
    #[inline(always)]
    unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
        macro_rules! zipped {
            ($lanes:ty, $low:ident, $high:ident) => {{
                let [first, second] = transmute::<[Self; 2], [$lanes; 2]>([self, other]);
                transmute::<[$lanes; 2], [Self; 2]>([$low(first, second), $high(first, second)])
            }};
        }
        // SAFETY: every AArch64 processor has Neon, and all these vectors are 16 bytes of plain data.
        unsafe {
            match size_of::<T>() {
                1 => [vzip1q_u8(self, other), vzip2q_u8(self, other)],
                2 => zipped!(uint16x8_t, vzip1q_u16, vzip2q_u16),
                4 => zipped!(uint32x4_t, vzip1q_u32, vzip2q_u32),
                8 => zipped!(uint64x2_t, vzip1q_u64, vzip2q_u64),
                _ => [self, other],
            }
        }
    }
}

impl Select for uint8x16_t {
    #[inline(always)]
    unsafe fn select(self, set: Self, clear: Self) -> Self {
        // SAFETY: every AArch64 processor has Neon.
        unsafe { vbslq_u8(self, set, clear) }
    }
}
