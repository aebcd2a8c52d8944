//! Numbers of any element type, and the conversions between types.

use cutensor::{DType, Scalar};
use half::{bf16, f16};
use num_complex::Complex64;

/// An element, held exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// An integer, or a `Bool` as 0 or 1.
    Integer(i128),
    /// A floating-point number.
    Real(f64),
    /// A complex number.
    Complex(Complex64),
}

/// The least and greatest values of an integer type or `Bool`.
pub(crate) fn limits(dtype: DType) -> (i128, i128) {
    let count = if dtype == DType::Bool { 2 } else { 1i128 << (8 * dtype.size()) };
    if dtype.is_signed_integer() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
}

/// The nearest number of a floating-point type, ties to even.
pub(crate) fn nearest(value: f64, dtype: DType) -> f64 {
    let (digits, least_exponent, largest) = match dtype {
        DType::F16 => (11, -24, f16::MAX.to_f64()),
        DType::BF16 => (8, -133, bf16::MAX.to_f64()),
        DType::F32 | DType::ComplexF32 => return (value as f32).into(),
        _ => return value,
    };
    let spacing = libm::ldexp(1.0, (libm::frexp(value).1 - digits).max(least_exponent));
    let rounded = (value / spacing).round_ties_even() * spacing;
    if rounded.abs() > largest { f64::INFINITY.copysign(value) } else { rounded }
}

impl Value {
    /// The nearest double-precision complex number.
    pub fn complex(self) -> Complex64 {
        match self {
            Self::Integer(integer) => (integer as f64).into(),
            Self::Real(real) => real.into(),
            Self::Complex(complex) => complex,
        }
    }

    /// The absolute value.
    pub fn magnitude(self) -> f64 {
        match self {
            Self::Complex(complex) => complex.norm(),
            _ => self.complex().re.abs(),
        }
    }

    /// Whether no part is infinite or NaN.
    pub fn is_finite(self) -> bool {
        self.complex().is_finite()
    }

    /// Whether a part is NaN.
    pub fn is_nan(self) -> bool {
        self.complex().is_nan()
    }

    /// Converts as the product must: integers wrap, floats saturate as integers with NaN as 0,
    /// and a floating-point result is rounded once.
    pub fn cast(self, dtype: DType) -> Self {
        if dtype.is_float() || dtype.is_complex() {
            let Complex64 { re, im } = match self {
                Self::Integer(integer) if dtype == DType::BF16 => {
                    let spacing = 1 << (integer.abs().max(128).ilog2() - 7);
                    let below = integer - integer.rem_euclid(spacing);
                    let distance = |it: &i128| (it.abs_diff(integer), (it / spacing).rem_euclid(2));
                    (std::cmp::min_by_key(below, below + spacing, distance) as f64).into()
                }
                Self::Integer(integer) if dtype.real() != DType::F64 => {
                    f64::from(integer as f32).into()
                }
                _ => self.complex(),
            };
            return match dtype.is_complex() {
                true => Self::Complex(Complex64::new(nearest(re, dtype), nearest(im, dtype))),
                false => Self::Real(nearest(re, dtype)),
            };
        }
        let (least, greatest) = limits(dtype);
        Self::Integer(match self {
            Self::Integer(integer) if dtype == DType::Bool => (integer != 0).into(),
            Self::Integer(integer) => (integer.wrapping_sub(least) & (greatest - least)) + least,
            _ if dtype == DType::Bool => (self.complex().re != 0.0).into(),
            _ => (self.complex().re as i128).clamp(least, greatest),
        })
    }

    /// Reads the little-endian bytes of one element.
    pub(crate) fn decode(dtype: DType, bytes: &[u8]) -> Self {
        let bits = bytes.iter().rev().fold(0u128, |bits, &byte| bits << 8 | u128::from(byte));
        let (single, double) =
            (|bits| f32::from_bits(bits as u32).into(), |bits| f64::from_bits(bits as u64));
        match dtype {
            DType::F16 => Self::Real(f16::from_bits(bits as u16).into()),
            DType::BF16 => Self::Real(bf16::from_bits(bits as u16).into()),
            DType::F32 => Self::Real(single(bits)),
            DType::F64 => Self::Real(double(bits)),
            DType::ComplexF32 => Self::Complex(Complex64::new(single(bits), single(bits >> 32))),
            DType::ComplexF64 => Self::Complex(Complex64::new(double(bits), double(bits >> 64))),
            // Not cast, so that a stored `Bool` other than 0 or 1 shows.
            DType::Bool => Self::Integer(bits as i128),
            _ => Self::Integer(bits as i128).cast(dtype),
        }
    }

    /// Casts, and writes the little-endian bytes of one element.
    pub(crate) fn encode(self, dtype: DType, bytes: &mut [u8]) {
        let (single, double) = (
            |part: f64| u128::from((part as f32).to_bits()),
            |part: f64| u128::from(part.to_bits()),
        );
        let bits = match (self.cast(dtype), dtype) {
            (Self::Integer(integer), _) => integer as u128,
            (Self::Real(real), DType::F16) => f16::from_f64(real).to_bits().into(),
            (Self::Real(real), DType::BF16) => bf16::from_f64(real).to_bits().into(),
            (Self::Real(real), DType::F32) => single(real),
            (Self::Real(real), _) => double(real),
            (Self::Complex(z), DType::ComplexF32) => single(z.re) | single(z.im) << 32,
            (Self::Complex(z), _) => double(z.re) | double(z.im) << 64,
        };
        bytes.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
    }
}

impl From<f64> for Value {
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

impl From<i32> for Value {
    fn from(integer: i32) -> Self {
        Self::Integer(integer.into())
    }
}

impl From<Value> for Scalar {
    fn from(value: Value) -> Self {
        match value {
            Value::Integer(integer) if integer < 0 => (integer as i64).into(),
            Value::Integer(integer) => (integer as u64).into(),
            Value::Real(real) => real.into(),
            Value::Complex(complex) => complex.into(),
        }
    }
}
