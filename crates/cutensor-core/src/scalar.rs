//! Single numbers passed at launch.

use std::fmt;

use half::{bf16, f16};
use num_complex::Complex;

use crate::DType;
use crate::element::{integer_to_odd, round_to_odd};

/// One number of any element type: a factor such as α, or an input passed by value.
///
/// It converts from every [`Element`](crate::Element) with no loss, and is rounded only when an
/// execution knows which type it needs. `==` tells an integer from a float of the same value.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::Scalar;
///
/// assert_eq!(Scalar::from(u64::MAX).to_integer(), Some(u64::MAX.into()));
/// assert_eq!(Scalar::from(1e300).to_integer(), None);
/// assert_eq!(Scalar::from([0.5f32, -2.]).to_complex().im, -2.);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scalar(Number);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Number {
    Integer(i128),
    Float(Complex<f64>),
}

impl Scalar {
    /// Zero.
    pub const ZERO: Self = Self(Number::Integer(0));
    /// One.
    pub const ONE: Self = Self(Number::Integer(1));

    /// The nearest double-precision complex number.
    pub fn to_complex(self) -> Complex<f64> {
        match self.0 {
            Number::Integer(integer) => Complex::new(integer as f64, 0.0),
            Number::Float(complex) => complex,
        }
    }

    /// The value, if it is a whole real number that `i128` holds.
    pub fn to_integer(self) -> Option<i128> {
        match self.0 {
            Number::Integer(integer) => Some(integer),
            Number::Float(Complex { re, im }) => {
                let is_in_range = (i128::MIN as f64..i128::MAX as f64).contains(&re);
                (im == 0.0 && re.fract() == 0.0 && is_in_range).then_some(re as i128)
            }
        }
    }

    /// Whether the value [converts](Self::converts_to) to `dtype` with no finite part becoming infinite.
    #[doc(hidden)]
    pub fn fits(self, dtype: DType) -> bool {
        let Complex { re, im } = self.to_complex();
        let bits = |part: f64| Self::from(part.abs()).to_bits(dtype.real());
        let overflows = |part: f64| {
            part.is_finite() && part.abs() > f16::MAX.into() && bits(part) == bits(f64::INFINITY)
        };
        self.converts_to(dtype) && !(dtype.real().is_float() && (overflows(re) || overflows(im)))
    }

    /// Whether `dtype` holds the value, rounding aside. Rounding may give an infinity.
    #[doc(hidden)]
    pub fn converts_to(self, dtype: DType) -> bool {
        if dtype.is_complex() || dtype.is_float() {
            return dtype.is_complex() || self.to_complex().im == 0.0;
        }
        let bits = if dtype == DType::Bool { 1 } else { 8 * dtype.size() };
        let lowest = if dtype.is_signed_integer() { -1 << (bits - 1) } else { 0 };
        self.to_integer().is_some_and(|integer| (lowest..lowest + (1 << bits)).contains(&integer))
    }

    /// Whether arithmetic in `dtype` can multiply by it. Integers wrap, so a factor of −1 means as much to
    /// unsigned types as to signed.
    #[doc(hidden)]
    pub fn is_factor_of(self, dtype: DType) -> bool {
        let wraps = |integer: i128| integer.unsigned_abs() >> (8 * dtype.size()) == 0;
        self.fits(dtype)
            || dtype.is_integer()
                && !dtype.is_signed_integer()
                && self.to_integer().is_some_and(wraps)
    }

    /// The product of two [factors](Self::is_factor_of) of `dtype`.
    #[doc(hidden)]
    pub fn times(self, other: Self, dtype: DType) -> Self {
        let (x, y) = (self.to_complex(), other.to_complex());
        Self(match (self.to_integer(), other.to_integer()) {
            (Some(1), _) => other.0,
            (_, Some(1)) => self.0,
            (Some(x), Some(y)) if !(dtype.is_float() || dtype.is_complex()) => {
                Number::Integer(x.wrapping_mul(y))
            }
            _ if x.im == 0.0 && y.im == 0.0 => Number::Float((x.re * y.re).into()),
            _ => Number::Float(x * y),
        })
    }

    /// The bits of the value as `dtype`, in the low end; a complex number's real part is lowest.
    /// Integers wrap. What else does not [convert](Self::converts_to) gives an unspecified value.
    #[doc(hidden)]
    pub fn to_bits(self, dtype: DType) -> u128 {
        let Complex { re, im } = match self.0 {
            Number::Integer(integer) if dtype.real() != DType::F64 => {
                integer_to_odd(integer, f64::MANTISSA_DIGITS).into()
            }
            _ => self.to_complex(),
        };
        let single = |part: f64| u128::from((part as f32).to_bits());
        match dtype {
            DType::Bool => u128::from(re != 0.0),
            DType::F16 => f16::from_f32(round_to_odd(re)).to_bits().into(),
            DType::BF16 => bf16::from_f32(round_to_odd(re)).to_bits().into(),
            DType::F32 => single(re),
            DType::F64 => re.to_bits().into(),
            DType::ComplexF32 => single(re) | single(im) << 32,
            DType::ComplexF64 => u128::from(re.to_bits()) | u128::from(im.to_bits()) << 64,
            _ => self.to_integer().unwrap_or(0) as u128 & ((1 << (8 * dtype.size())) - 1),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Number::Integer(integer) => integer.fmt(f),
            Number::Float(complex) if complex.im == 0.0 => complex.re.fmt(f),
            Number::Float(complex) => complex.fmt(f),
        }
    }
}

macro_rules! conversions {
    ($($rust:ty),* => |$value:ident| $number:expr) => {$(
        impl From<$rust> for Scalar {
            fn from($value: $rust) -> Self {
                Self($number)
            }
        }
    )*};
}

conversions!(bool, u8, u16, u32, u64, i8, i16, i32, i64 => |value| Number::Integer(value.into()));
conversions!(f64 => |value| Number::Float(value.into()));
conversions!(f16, bf16, f32 => |value| Number::Float(f64::from(value).into()));
conversions!(Complex<f32> => |value| Number::Float(Complex::new(value.re.into(), value.im.into())));
conversions!(Complex<f64> => |value| Number::Float(value));
conversions!([f32; 2] => |value| Number::Float(Complex::new(value[0].into(), value[1].into())));
conversions!([f64; 2] => |value| Number::Float(Complex::new(value[0], value[1])));
