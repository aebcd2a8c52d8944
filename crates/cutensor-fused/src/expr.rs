//! The values of a graph that is being built, and their operators.

use std::{fmt, ops};

use self::sealed::Operand;
use crate::{BinaryOp, DType, FusedBuilder, FusedRef, Primitive, Scalar, UnaryOp};

/// An input, a constant or the result of a step, in a [`FusedBuilder`].
///
/// It has the operators `+ - * / %` and `-x`, `& | ^ !` for `Bool` and integers, and `<< >>` for
/// integers. `%` is Python's, with the sign of the divisor. Comparisons are methods.
///
/// ```
/// use cutensor_fused::{DType, Expr, FusedBuilder};
///
/// fn gelu(x: Expr<'_>) -> Expr<'_> {
///     0.5 * x * (1.0 + (x / 2f64.sqrt()).erf())
/// }
///
/// let builder = FusedBuilder::new();
/// let x = builder.input(DType::BF16);
/// let graph = builder.finish([gelu(x), x.greater(0) & x.less(6)])?;
/// assert_eq!(graph.dtypes(), [DType::BF16, DType::Bool]);
/// # Ok::<(), cutensor_fused::Error>(())
/// ```
///
/// It cannot outlive its builder:
///
/// ```compile_fail,E0597
/// use cutensor_fused::{DType, FusedBuilder};
///
/// let x = {
///     let builder = FusedBuilder::new();
///     builder.input(DType::F32)
/// };
/// x.exp();
/// ```
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    pub(crate) builder: &'a FusedBuilder,
    pub(crate) operand: FusedRef,
    pub(crate) dtype: DType,
}

/// An operand: an [`Expr`], or a number, which becomes a constant.
///
/// The trait is sealed. A number type of your own has it if it is `Copy` and converts to [`Scalar`].
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy)]
/// struct Rate;
///
/// impl cutensor_fused::IntoExpr<'_> for Rate {}
/// ```
pub trait IntoExpr<'a>: Copy + Operand<'a> {}

impl<'a> IntoExpr<'a> for Expr<'a> {}

impl<T: Into<Scalar> + Copy> IntoExpr<'_> for T {}

mod sealed {
    use super::{DType, Expr, FusedBuilder, Scalar};

    pub trait Operand<'a> {
        fn own_type(self) -> Option<DType>;
        fn number(self) -> Option<Scalar>;
        fn into_expr(self, builder: &'a FusedBuilder, dtype: DType) -> Expr<'a>;
    }

    impl<'a> Operand<'a> for Expr<'a> {
        fn own_type(self) -> Option<DType> {
            Some(self.dtype)
        }

        fn number(self) -> Option<Scalar> {
            None
        }

        fn into_expr(self, _: &'a FusedBuilder, _: DType) -> Self {
            self
        }
    }

    impl<'a, T: Into<Scalar>> Operand<'a> for T {
        fn own_type(self) -> Option<DType> {
            None
        }

        fn number(self) -> Option<Scalar> {
            Some(self.into())
        }

        fn into_expr(self, builder: &'a FusedBuilder, dtype: DType) -> Expr<'a> {
            builder.constant(self, dtype)
        }
    }
}

impl<'a> Expr<'a> {
    /// The type of the value.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// Applies any unary operator. The common ones have methods of their own.
    pub fn unary(self, operator: UnaryOp) -> Self {
        self.builder.apply(Primitive::Unary(operator), &[self])
    }

    /// Applies any binary operator, with `self` on the left.
    pub fn binary(self, operator: BinaryOp, right: impl IntoExpr<'a>) -> Self {
        let right = right.into_expr(self.builder, self.dtype);
        self.builder.apply(Primitive::Binary(operator), &[self, right])
    }

    /// `yes` where `self`, a `Bool`, is true, and `no` elsewhere. Two numbers give an `F64`.
    pub fn select(self, yes: impl IntoExpr<'a>, no: impl IntoExpr<'a>) -> Self {
        let dtype = yes.own_type().or(no.own_type()).unwrap_or(DType::F64);
        let (yes, no) = (yes.into_expr(self.builder, dtype), no.into_expr(self.builder, dtype));
        self.builder.apply(Primitive::Select, &[self, yes, no])
    }

    /// Converts to `dtype`; see [`Primitive::AsType`].
    pub fn cast(self, dtype: DType) -> Self {
        self.builder.apply(Primitive::AsType(dtype), &[self])
    }

    pub(crate) fn belongs_to(self, builder: &FusedBuilder) -> bool {
        std::ptr::eq(self.builder, builder)
    }
}

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*) => {
        impl<'a> Expr<'a> {
            $(
                #[doc = concat!("Applies [`UnaryOp::", stringify!($unary_op), "`].")]
                pub fn $unary(self) -> Self {
                    self.unary(UnaryOp::$unary_op)
                }
            )*
            $(
                #[doc = concat!("Applies [`BinaryOp::", stringify!($binary_op), "`].")]
                pub fn $binary(self, right: impl IntoExpr<'a>) -> Self {
                    self.binary(BinaryOp::$binary_op, right)
                }
            )*
        }
    };
}

methods! {
    unary: abs Abs, sign Sign, sqrt Sqrt, rsqrt Rsqrt, recip Reciprocal, exp Exp, exp2 Exp2,
        expm1 Expm1, log Log, log1p Log1p, log2 Log2, log10 Log10, sin Sin, cos Cos, tan Tan,
        asin Asin, acos Acos, atan Atan, sinh Sinh, cosh Cosh, tanh Tanh, asinh Asinh, acosh Acosh,
        atanh Atanh, erf Erf, sigmoid Sigmoid, relu Relu, floor Floor, ceil Ceil, trunc Trunc,
        round Round, conj Conjugate, real Real;
    binary: pow Pow, floor_divide FloorDiv, remainder Remainder, fmod Fmod, minimum Min,
        maximum Max, fmin Fmin, fmax Fmax, atan2 Atan2, hypot Hypot, copysign CopySign,
        logaddexp LogAddExp, complex Complex, equal Equal, not_equal NotEqual, less Less,
        less_equal LessEqual, greater Greater, greater_equal GreaterEqual
}

macro_rules! operators {
    ($($trait:ident $method:ident $operator:ident $(for $($number:ty)*)?;)*) => {$(
        impl<'a, Right: IntoExpr<'a>> ops::$trait<Right> for Expr<'a> {
            type Output = Self;

            fn $method(self, right: Right) -> Self {
                self.binary(BinaryOp::$operator, right)
            }
        }

        $($(impl<'a> ops::$trait<Expr<'a>> for $number {
            type Output = Expr<'a>;

            fn $method(self, right: Expr<'a>) -> Expr<'a> {
                right.builder.constant(self, right.dtype).binary(BinaryOp::$operator, right)
            }
        })*)?
    )*};
}

// With one float and one integer type on the left, Rust can infer the type of `(2.0 * x).exp()`.
operators! {
    Add add Add for f64 i64;
    Sub sub Sub for f64 i64;
    Mul mul Mul for f64 i64;
    Div div Div for f64 i64;
    Rem rem Remainder for f64 i64;
    BitXor bitxor BitXor;
    Shl shl ShiftLeft;
    Shr shr ShiftRight;
}

impl<'a, Right: IntoExpr<'a>> ops::BitAnd<Right> for Expr<'a> {
    type Output = Self;

    fn bitand(self, right: Right) -> Self {
        self.binary(if self.dtype.is_integer() { BinaryOp::BitAnd } else { BinaryOp::And }, right)
    }
}

impl<'a, Right: IntoExpr<'a>> ops::BitOr<Right> for Expr<'a> {
    type Output = Self;

    fn bitor(self, right: Right) -> Self {
        self.binary(if self.dtype.is_integer() { BinaryOp::BitOr } else { BinaryOp::Or }, right)
    }
}

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Negate)
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.inverted()
    }
}

impl fmt::Debug for Expr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Expr({}, {})", self.operand, self.dtype)
    }
}
