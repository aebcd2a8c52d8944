//! Single numbers passed at launch.

use std::fmt;

use half::{bf16, f16};
use num_complex::Complex;

use crate::rounding::{integer_to_odd, round_to_odd};
use crate::{DType, TypeClass};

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
pub struct Scalar(Repr);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Repr {
    Integer(i128),
    Float(Complex<f64>),
}

impl Scalar {
    /// Zero.
    pub const ZERO: Self = Self(Repr::Integer(0));
    /// One.
    pub const ONE: Self = Self(Repr::Integer(1));

    /// The nearest double-precision complex number.
    pub fn to_complex(self) -> Complex<f64> {
        match self.0 {
            Repr::Integer(integer) => Complex::new(integer as f64, 0.0),
            Repr::Float(complex) => complex,
        }
    }

    /// The value, if it is a whole real number that `i128` holds.
    pub fn to_integer(self) -> Option<i128> {
        match self.0 {
            Repr::Integer(integer) => Some(integer),
            Repr::Float(Complex { re, im }) => {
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
        let bits = 8 * dtype.size();
        let range = match dtype.class() {
            TypeClass::Complex => return true,
            TypeClass::Float => return self.to_complex().im == 0.0,
            TypeClass::Bool => 0..2,
            TypeClass::Unsigned => 0..1 << bits,
            TypeClass::Signed => -1 << (bits - 1)..1 << (bits - 1),
        };
        self.to_integer().is_some_and(|integer| range.contains(&integer))
    }

    /// Whether arithmetic in `dtype` can multiply by it. Integers wrap, so a factor of −1 means as much to
    /// unsigned types as to signed.
    #[doc(hidden)]
    pub fn is_factor_of(self, dtype: DType) -> bool {
        let wraps = |integer: i128| integer.unsigned_abs() >> (8 * dtype.size()) == 0;
        self.fits(dtype)
            || dtype.class() == TypeClass::Unsigned && self.to_integer().is_some_and(wraps)
    }

    /// The product of two [factors](Self::is_factor_of) of `dtype`.
    #[doc(hidden)]
    pub fn times(self, other: Self, dtype: DType) -> Self {
        let (x, y) = (self.to_complex(), other.to_complex());
        Self(match (self.to_integer(), other.to_integer()) {
            (Some(1), _) => other.0,
            (_, Some(1)) => self.0,
            (Some(x), Some(y)) if !(dtype.is_float() || dtype.is_complex()) => {
                Repr::Integer(x.wrapping_mul(y))
            }
            _ if x.im == 0.0 && y.im == 0.0 => Repr::Float((x.re * y.re).into()),
            _ => Repr::Float(x * y),
        })
    }

    /// The bits of the value as `dtype`, in the low end; a complex number's real part is lowest.
    /// Integers wrap. What else does not [convert](Self::converts_to) gives an unspecified value.
    #[doc(hidden)]
    pub fn to_bits(self, dtype: DType) -> u128 {
        use DType::*;
        let Complex { re, im } = match self.0 {
            Repr::Integer(integer) if dtype.real() != F64 => {
                integer_to_odd(integer, f64::MANTISSA_DIGITS).into()
            }
            _ => self.to_complex(),
        };
        let single = |part: f64| u128::from((part as f32).to_bits());
        match dtype {
            Bool => u128::from(re != 0.0),
            F16 => f16::from_f32(round_to_odd(re)).to_bits().into(),
            BF16 => bf16::from_f32(round_to_odd(re)).to_bits().into(),
            F32 => single(re),
            F64 => re.to_bits().into(),
            ComplexF32 => single(re) | single(im) << 32,
            ComplexF64 => u128::from(re.to_bits()) | u128::from(im.to_bits()) << 64,
            U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 => {
                self.to_integer().unwrap_or(0) as u128 & ((1 << (8 * dtype.size())) - 1)
            }
        }
    }

    /// The value that [`to_bits`](Self::to_bits) laid out as `bits`.
    #[doc(hidden)]
    pub fn from_bits(bits: u128, dtype: DType) -> Self {
        use DType::*;
        let (low, unused) = (bits as u64, 64 - 8 * dtype.size().min(8));
        match dtype {
            Bool => (low != 0).into(),
            U8 | U16 | U32 | U64 => low.into(),
            I8 | I16 | I32 | I64 => ((low << unused) as i64 >> unused).into(),
            F16 => f16::from_bits(low as u16).into(),
            BF16 => bf16::from_bits(low as u16).into(),
            F32 => f32::from_bits(low as u32).into(),
            F64 => f64::from_bits(low).into(),
            ComplexF32 => [low, low >> 32].map(|part| f32::from_bits(part as u32)).into(),
            ComplexF64 => [bits, bits >> 64].map(|part| f64::from_bits(part as u64)).into(),
        }
    }

    /// What caches compare. Unlike `==`, it tells −0 from 0 and makes NaN equal to itself.
    #[doc(hidden)]
    pub fn key(self) -> (u128, Option<i128>) {
        (self.to_bits(DType::ComplexF64), self.to_integer())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Repr::Integer(integer) => integer.fmt(f),
            Repr::Float(complex) if complex.im == 0.0 => complex.re.fmt(f),
            Repr::Float(complex) => complex.fmt(f),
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

conversions!(bool, u8, u16, u32, u64, i8, i16, i32, i64 => |value| Repr::Integer(value.into()));
conversions!(f64 => |value| Repr::Float(value.into()));
conversions!(f16, bf16, f32 => |value| Repr::Float(f64::from(value).into()));
conversions!(Complex<f32> => |value| Repr::Float(Complex::new(value.re.into(), value.im.into())));
conversions!(Complex<f64> => |value| Repr::Float(value));
conversions!([f32; 2] => |value| Repr::Float(Complex::new(value[0].into(), value[1].into())));
conversions!([f64; 2] => |value| Repr::Float(Complex::new(value[0], value[1])));
