//! Vectors of Neon.

use std::arch::aarch64::*;

use super::Zip;
use super::vector::{Vector, masks_by_lane, methods};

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

impl Zip for float32x4_t {
    #[inline(always)]
    unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
        // SAFETY: as the caller promises.
        unsafe {
            match size_of::<T>() {
                4 => [vzip1q_f32(self, other), vzip2q_f32(self, other)],
                _ => [
                    vcombine_f32(vget_low_f32(self), vget_low_f32(other)),
                    vcombine_f32(vget_high_f32(self), vget_high_f32(other)),
                ],
            }
        }
    }
}

impl Zip for float64x2_t {
    #[inline(always)]
    unsafe fn zip<T>(self, other: Self) -> [Self; 2] {
        match size_of::<T>() {
            // SAFETY: as the caller promises.
            8 => unsafe { [vzip1q_f64(self, other), vzip2q_f64(self, other)] },
            _ => [self, other],
        }
    }
}
