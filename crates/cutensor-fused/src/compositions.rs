//! The functions that are a few steps of other operators. Each is defined here once, for Rust,
//! programs and every engine.

use crate::{BinaryOp, DType, Expr, IntoExpr, Scalar, UnaryOp, bf16, f16};

/// ```
/// use cutensor_fused::{DType, Device, FusedBuilder, Tensor};
///
/// let builder = FusedBuilder::new();
/// let x = builder.input(DType::F64);
/// let graph = builder.finish([x.isfinite().select(x.round_to(1), 0)])?;
///
/// let device = Device::auto();
/// let x = Tensor::from_slice(&device, &[2], &[1.26, f64::NAN])?;
/// assert_eq!(graph.evaluate(&device, [&x])?[0].to_vec::<f64>()?, [1.3, 0.]);
/// # Ok::<(), cutensor_fused::Error>(())
/// ```
impl<'a> Expr<'a> {
    /// `minimum(maximum(self, low), high)`. A number that no integer of this type passes, such as
    /// 1000 above `U8`, is no bound.
    pub fn clamp(self, low: impl IntoExpr<'a>, high: impl IntoExpr<'a>) -> Self {
        let is_beyond = |bound: Option<Scalar>, side: i128| {
            bound.is_some_and(|bound| is_beyond(bound, side, self.dtype))
        };
        let raised = if is_beyond(low.number(), -1) { self } else { self.maximum(low) };
        if is_beyond(high.number(), 1) { raised } else { raised.minimum(high) }
    }

    /// `self * self`.
    pub fn square(self) -> Self {
        self * self
    }

    /// `value`, with the type and extents of `self`, whose elements are not read.
    pub fn full_like(self, value: impl IntoExpr<'a>) -> Self {
        self.builder.constant(true, DType::Bool).select(value, self)
    }

    /// The imaginary part, which is zero unless the type is complex.
    pub fn imag(self) -> Self {
        if self.dtype.is_complex() { self.unary(UnaryOp::Imag) } else { self.full_like(0) }
    }

    /// Whether it, or either of its parts, is NaN.
    pub fn isnan(self) -> Self {
        self.not_equal(self)
    }

    /// Whether it, or either of its parts, is infinite.
    pub fn isinf(self) -> Self {
        match self.dtype {
            dtype if dtype.is_complex() => self.real().isinf() | self.imag().isinf(),
            dtype if dtype.is_float() => self.abs().equal(f64::INFINITY),
            _ => self.truth_like(false),
        }
    }

    /// Whether no part is infinite or NaN.
    pub fn isfinite(self) -> Self {
        match self.dtype {
            dtype if dtype.is_complex() => self.real().isfinite() & self.imag().isfinite(),
            dtype if dtype.is_float() => self.abs().less(f64::INFINITY),
            _ => self.truth_like(true),
        }
    }

    /// Whether a real number is negative, or is −0 or a NaN with its sign bit set.
    pub fn signbit(self) -> Self {
        match self.dtype.is_float() {
            true => self.builder.constant(1, self.dtype).copysign(self).less(0),
            false => self.less(0),
        }
    }

    /// 0 below zero, 1 above, and `at_zero` there. NaN stays NaN.
    pub fn heaviside(self, at_zero: impl IntoExpr<'a>) -> Self {
        self.equal(0).select(at_zero, self.sign().relu())
    }

    /// The next number of this floating-point type in the direction of `toward`.
    pub fn nextafter(self, toward: impl IntoExpr<'a>) -> Self {
        let toward = toward.into_expr(self.builder, self.dtype);
        let (digits, greatest) = match self.dtype {
            DType::F16 => (f16::MANTISSA_DIGITS, f16::MAX.into()),
            DType::BF16 => (bf16::MANTISSA_DIGITS, bf16::MAX.into()),
            DType::F32 => (f32::MANTISSA_DIGITS, f32::MAX.into()),
            DType::F64 => (f64::MANTISSA_DIGITS, f64::MAX),
            // The builder says which type lacks it.
            _ => return self.copysign(toward),
        };
        let (x, y) = (self.rounded(), toward.rounded());
        // Scaling by the number below 1 moves a normal number by just over half a step, which
        // rounds to a whole one. Subnormal numbers are evenly spaced instead.
        let below_one = 1.0 - 0.5f64.powi(digits as i32);
        let (size, least) = (x.abs(), self.builder.constant_with_bits(self.dtype, 1));
        let larger = (size / below_one).maximum(size + least);
        let smaller = (size * below_one).minimum(size - least).minimum(greatest);
        let is_zero = x.equal(0);
        let is_outward = x.less(y).equal(x.greater(0)) | is_zero;
        let next = is_outward.select(larger, smaller).copysign(is_zero.select(y, x));
        (x.equal(y) | y.isnan()).select(y, next).rounded()
    }

    /// Rounds to this many decimal places, or to tens, hundreds and so on if it is negative. As
    /// NumPy does, it scales, rounds to a whole number and scales back.
    pub fn round_to(self, decimals: i32) -> Self {
        let scale = format!("1e{}", decimals.unsigned_abs()).parse().unwrap_or(f64::INFINITY);
        match (self.dtype, decimals) {
            (_, 0) => self.round(),
            (dtype, _) if dtype.is_complex() => {
                self.real().round_to(decimals).complex(self.imag().round_to(decimals))
            }
            (dtype, 1..) if dtype.is_integer() => self,
            (dtype, _) if dtype.is_integer() => {
                // A result that is out of range wraps, unless the type has 64 bits.
                let rounded = self.cast(DType::F64).round_to(decimals);
                rounded.cast(if dtype == DType::U64 { dtype } else { DType::I64 }).cast(dtype)
            }
            (_, 1..) => (self * scale).round() / scale,
            (_, _) => (self / scale).round() * scale,
        }
    }

    /// Each bit flipped; for a `Bool`, its negation.
    pub(crate) fn inverted(self) -> Self {
        if !self.dtype.is_integer() {
            return self.unary(UnaryOp::Not);
        }
        let ones = u64::MAX >> (64 - 8 * self.dtype.size());
        self.binary(BinaryOp::BitXor, self.builder.constant_with_bits(self.dtype, ones))
    }

    /// A `Bool` with the extents of `self`, which is no floating-point number.
    fn truth_like(self, truth: bool) -> Self {
        if truth { self.equal(self) } else { self.not_equal(self) }
    }

    /// A half as it would be stored.
    fn rounded(self) -> Self {
        if self.dtype.is_half() { self.cast(self.dtype) } else { self }
    }
}

/// Whether `bound` is an integer past the end of `dtype` on the `side` that has its sign.
pub(crate) fn is_beyond(bound: Scalar, side: i128, dtype: DType) -> bool {
    let is_on_side = bound.to_integer().is_some_and(|integer| integer.signum() == side);
    dtype.is_integer() && is_on_side && !bound.converts_to(dtype)
}
