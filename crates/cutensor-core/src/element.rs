//! The Rust types that tensors hold.

use half::{bf16, f16};
use num_complex::Complex;

use crate::{DType, Scalar};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type with the size and bit patterns of a [`DType`]. The trait is sealed.
///
/// A complex number is a `Complex<T>` or a `[T; 2]`, real part first.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{DType, Element};
///
/// assert_eq!(f32::DTYPE, DType::F32);
/// assert_eq!(<[f64; 2]>::DTYPE, DType::ComplexF64);
/// ```
pub trait Element:
    sealed::Sealed
    + bytemuck::NoUninit
    + bytemuck::Zeroable
    + Into<Scalar>
    + Send
    + Sync
    + std::fmt::Debug
{
    /// The matching type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),* $(,)?) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    bool => Bool,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64,
    Complex<f32> => ComplexF32, Complex<f64> => ComplexF64,
    [f32; 2] => ComplexF32, [f64; 2] => ComplexF64,
}

/// Keeps the leading `digits` bits of an integer of up to 64, and sets the last if anything was
/// lost, for the same reason as [`round_to_odd`].
#[inline(always)]
pub fn integer_to_odd(value: i128, digits: u32) -> f64 {
    let magnitude = value.unsigned_abs() as u64;
    let lost = u64::MAX >> (magnitude | 1).leading_zeros() >> digits;
    let odd = ((((magnitude & lost) + lost) | magnitude) & !lost) as f64;
    if value < 0 { -odd } else { odd }
}

/// Narrows to `f32`, setting the last bit if anything was lost. Rounding that result to a half
/// type equals rounding `value` directly, which rounding to nearest twice does not.
pub fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let rounded_away = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(rounded_away)) | 1)
}
