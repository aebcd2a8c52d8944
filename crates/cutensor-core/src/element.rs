//! The Rust types that tensors hold.

use half::{bf16, f16};
use num_complex::Complex;

pub use crate::rounding::{integer_to_odd, round_to_odd};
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
