//! Kernels that convert between types.

use cutensor_core::DType;
use cutensor_core::element::{integer_to_odd, round_to_odd};
use half::f16;
use num_complex::Complex;

use super::unary::{narrow, widen};
use super::{Kernel, LANES, map_groups};
use crate::Isa;
use crate::simd::from_lanes;

/// The next kernel on the way from `from` to `to`, and the type that it gives.
///
/// Halves go by way of `F32` and complex numbers by way of their parts, which keeps kernels few.
pub fn cast_step(isa: Isa, from: DType, to: DType) -> Option<(Kernel, DType)> {
    let reached = match (from, to) {
        _ if from.is_half() || to.is_half() && from != DType::F32 => DType::F32,
        _ if to.is_complex() && !from.is_complex() && from != to.real() => to.real(),
        _ => to,
    };
    let kernel = match (from, reached) {
        (DType::F64, DType::F32) if to.is_half() => elementwise!(|x: f64| round_to_odd(x)),
        // `F32` holds every shorter integer, and every integer that is finite as `F16`.
        _ if to == DType::BF16 && from.is_integer() && from.size() > 2 => {
            with_type!(from, T in integers, {
                lanewise!(isa, |x: T| integer_to_odd(x.into(), f32::MANTISSA_DIGITS) as f32)
            })
        }
        (DType::F16, _) => kernel!(isa, |block| map_groups(
            block,
            #[inline(always)]
            |x, _: [(); LANES], _: [(); LANES]| widen_halves::<BYTES>(x)
        )),
        (_, DType::F16) => kernel!(isa, |block| map_groups(
            block,
            #[inline(always)]
            |x, _: [(); LANES], _: [(); LANES]| narrow_to_halves::<BYTES>(x)
        )),
        (DType::BF16, _) => lanewise!(isa, |x: u16| u32::from(x) << 16),
        (_, DType::BF16) => lanewise!(isa, |x: f32| {
            let bits = x.to_bits();
            let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
            ((if x.is_nan() { bits | 1 << 22 } else { rounded }) >> 16) as u16
        }),
        (DType::ComplexF32, DType::ComplexF64) => lanewise!(isa, |z: Complex<f32>| widen(z)),
        (DType::ComplexF64, DType::ComplexF32) => {
            lanewise!(isa, |z: Complex<f64>| narrow::<f32>(z))
        }
        _ if reached.is_complex() => {
            with_type!(from, T in floats, lanewise!(isa, |x: T| Complex::new(x, 0.0)))
        }
        _ if from.is_float() => from_float(isa, from, reached)?,
        (_, DType::Bool) => is_nonzero(isa, from.size())?,
        _ if reached.is_float() => with_type!(from, T in integers, {
            with_type!(reached, U in floats, lanewise!(isa, |x: T| x as U))
        }),
        _ => between_integers(isa, from, reached)?,
    };
    Some((kernel, reached))
}

/// The kernel that makes a `Bool` of an integer, or of a byte that stands for one.
pub fn is_nonzero(isa: Isa, size: usize) -> Option<Kernel> {
    Some(with_type!(size, T in words, lanewise!(isa, |x: T| u8::from(x != 0))))
}

fn between_integers(isa: Isa, from: DType, to: DType) -> Option<Kernel> {
    macro_rules! to {
        ($T:ty, $($size:literal => $U:ty),*) => {
            with_type!(to.size(), U in {$($size => $U),*}, lanewise!(isa, |x: $T| x as U))
        };
    }
    // Only widening depends on a sign.
    Some(match (from.size(), from.is_signed_integer() && to.size() > from.size()) {
        (1, true) => to!(i8, 2 => u16, 4 => u32, 8 => u64),
        (2, true) => to!(i16, 4 => u32, 8 => u64),
        (4, true) => to!(i32, 8 => u64),
        (size, _) => with_type!(size, T in words, to!(T, 1 => u8, 2 => u16, 4 => u32, 8 => u64)),
    })
}

fn from_float(isa: Isa, from: DType, to: DType) -> Option<Kernel> {
    /// `x as $U` in a form that vectorises.
    macro_rules! saturating {
        ($U:ty, $wide:ty) => {
            with_type!(from, T in floats, lanewise!(isa, |x: T| {
                let is_above = x >= <$U>::MAX as T;
                let raised = if x < <$U>::MIN as T { <$U>::MIN as T } else { x };
                let within = if is_above | x.is_nan() { 0.0 } else { raised };
                // The value is finite and in range, as this conversion requires.
                let converted = within.to_int_unchecked::<$wide>() as $U;
                if is_above { <$U>::MAX } else { converted }
            }))
        };
    }
    Some(match to {
        DType::Bool => with_type!(from, T in floats, lanewise!(isa, |x: T| u8::from(x != 0.0))),
        DType::F32 => lanewise!(isa, |x: f64| x as f32),
        DType::F64 => lanewise!(isa, |x: f32| f64::from(x)),
        DType::U8 => saturating!(u8, i32),
        DType::I8 => saturating!(i8, i32),
        DType::U16 => saturating!(u16, i32),
        DType::I16 => saturating!(i16, i32),
        DType::I32 => saturating!(i32, i32),
        DType::I64 => saturating!(i64, i64),
        DType::U32 => with_type!(from, T in floats, elementwise!(|x: T| x as u32)),
        DType::U64 => with_type!(from, T in floats, elementwise!(|x: T| x as u64)),
        _ => return None,
    })
}

/// # Safety
///
/// The processor has the instruction set with vectors of `BYTES`.
#[inline(always)]
unsafe fn widen_halves<const BYTES: usize>(halves: [u16; LANES]) -> [f32; LANES] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the sets wider than the baseline have F16C; the arrays and vectors are plain bits.
    unsafe {
        use std::arch::x86_64::*;
        use std::mem::transmute;
        if BYTES == 64 {
            let vector = transmute::<[u16; LANES], __m256i>(halves);
            return transmute::<__m512, [f32; LANES]>(_mm512_cvtph_ps(vector));
        }
        if BYTES == 32 {
            let [low, high] = transmute::<[u16; LANES], [__m128i; 2]>(halves);
            let singles = [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)];
            return transmute::<[__m256; 2], [f32; LANES]>(singles);
        }
    }
    from_lanes(|lane| f16::from_bits(halves[lane]).to_f32())
}

/// # Safety
///
/// The processor has the instruction set with vectors of `BYTES`.
#[inline(always)]
unsafe fn narrow_to_halves<const BYTES: usize>(singles: [f32; LANES]) -> [u16; LANES] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the sets wider than the baseline have F16C; the arrays and vectors are plain bits.
    unsafe {
        use std::arch::x86_64::*;
        use std::mem::transmute;
        if BYTES == 64 {
            let vector = transmute::<[f32; LANES], __m512>(singles);
            let halves =
                _mm512_cvtps_ph::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(vector);
            return transmute::<__m256i, [u16; LANES]>(halves);
        }
        if BYTES == 32 {
            let [low, high] = transmute::<[f32; LANES], [__m256; 2]>(singles);
            let halves = [
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low),
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high),
            ];
            return transmute::<[__m128i; 2], [u16; LANES]>(halves);
        }
    }
    from_lanes(|lane| f16::from_f32(singles[lane]).to_bits())
}
