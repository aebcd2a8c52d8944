//! Constant folding: arithmetic on numbers that are known before a graph runs.

use std::cmp::{max_by, min_by};
use std::fmt;

use cutensor_core::TypeClass;

use crate::{BinaryOp, Complex, DType, Scalar, UnaryOp};

/// A number as Python has it. Unlike a [`Scalar`] it keeps its kind, so `True` is not 1 and `1+0j` is not
/// 1.0. The variants are in order of promotion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Bool(bool),
    Integer(i128),
    Real(f64),
    Complex(Complex<f64>),
}

impl Number {
    /// The value of a graph's constant.
    pub(crate) fn from_bits(dtype: DType, bits: u64) -> Self {
        let scalar = Scalar::from_bits(bits.into(), dtype);
        match dtype.class() {
            TypeClass::Bool => Self::Bool(scalar != Scalar::ZERO),
            TypeClass::Unsigned | TypeClass::Signed => {
                Self::Integer(scalar.to_integer().expect("the type is an integer"))
            }
            TypeClass::Float => Self::Real(scalar.to_complex().re),
            TypeClass::Complex => Self::Complex(scalar.to_complex()),
        }
    }

    /// The same value. An integer beyond 64 bits is rounded.
    pub(crate) fn to_scalar(self) -> Scalar {
        match self {
            Self::Bool(value) => value.into(),
            Self::Integer(value) => (i64::try_from(value).map(Scalar::from))
                .or(u64::try_from(value).map(Scalar::from))
                .unwrap_or((value as f64).into()),
            Self::Real(value) => value.into(),
            Self::Complex(value) => value.into(),
        }
    }

    /// As [`to_scalar`](Self::to_scalar), but never rounded into the range of an integer `dtype`.
    pub(crate) fn to_scalar_for(self, dtype: DType) -> Scalar {
        match self {
            Self::Integer(value) if dtype.is_integer() && value < i64::MIN.into() => {
                (value as f64).min((i64::MIN as f64).next_down()).into()
            }
            _ => self.to_scalar(),
        }
    }

    pub(crate) fn to_real(self) -> Option<f64> {
        (!matches!(self, Self::Complex(_))).then(|| self.to_complex().re)
    }

    pub(crate) fn to_complex(self) -> Complex<f64> {
        self.to_scalar().to_complex()
    }

    pub(crate) fn is_nan(self) -> bool {
        self.to_complex().is_nan()
    }

    /// The result, unless it is one that is left to the engines.
    pub(crate) fn unary(self, operator: UnaryOp) -> Option<Self> {
        use UnaryOp::*;
        Some(match (self, operator) {
            (Self::Complex(value), Conjugate) => Self::Complex(value.conj()),
            (Self::Complex(value), Negate) => Self::Complex(-value),
            (Self::Complex(value), Real) => Self::Real(value.re),
            (Self::Complex(value), Imag) => Self::Real(value.im),
            (_, Identity | Conjugate | Real) => self,
            (Self::Bool(value), Not) => Self::Bool(!value),
            (Self::Integer(_), Ceil | Floor | Round | Trunc) => self,
            (Self::Integer(value), Sign) => Self::Integer(value.signum()),
            (Self::Integer(value), Negate) => Self::Integer(value.checked_neg()?),
            (Self::Integer(value), Abs) => Self::Integer(value.checked_abs()?),
            (Self::Integer(value), Relu) => Self::Integer(value.max(0)),
            (Self::Real(value), _) => Self::Real(real_unary(operator, value)?),
            _ => return None,
        })
    }

    /// The result for two numbers of one kind, unless it is one that is left to the engines.
    pub(crate) fn binary(self, operator: BinaryOp, right: Self) -> Option<Self> {
        use BinaryOp::{Add, And, Max, Min, Mul, Or, Sub};
        Some(match (self, right, operator) {
            (Self::Bool(left), Self::Bool(right), And | Mul | Min) => Self::Bool(left && right),
            (Self::Bool(left), Self::Bool(right), Or | Add | Max) => Self::Bool(left || right),
            (Self::Bool(left), Self::Bool(right), _) => compare(operator, left, right)?,
            (Self::Integer(left), Self::Integer(right), _) => compare(operator, left, right)
                .or_else(|| integer_binary(operator, left, right).map(Self::Integer))?,
            (Self::Real(left), Self::Real(right), _) => compare(operator, left, right)
                .or_else(|| real_binary(operator, left, right).map(Self::Real))?,
            (Self::Complex(left), Self::Complex(right), Add) => Self::Complex(left + right),
            (Self::Complex(left), Self::Complex(right), Sub) => Self::Complex(left - right),
            _ => return None,
        })
    }
}

fn compare<T: PartialOrd>(operator: BinaryOp, left: T, right: T) -> Option<Number> {
    Some(Number::Bool(match operator {
        BinaryOp::Equal => left == right,
        BinaryOp::NotEqual => left != right,
        BinaryOp::Less => left < right,
        BinaryOp::LessEqual => left <= right,
        BinaryOp::Greater => left > right,
        BinaryOp::GreaterEqual => left >= right,
        _ => return None,
    }))
}

fn integer_binary(operator: BinaryOp, left: i128, right: i128) -> Option<i128> {
    match operator {
        BinaryOp::Add => left.checked_add(right),
        BinaryOp::Sub => left.checked_sub(right),
        BinaryOp::Mul => left.checked_mul(right),
        BinaryOp::Min => Some(left.min(right)),
        BinaryOp::Max => Some(left.max(right)),
        BinaryOp::Pow => left.checked_pow(right.try_into().ok()?),
        BinaryOp::BitAnd => Some(left & right),
        BinaryOp::BitOr => Some(left | right),
        BinaryOp::BitXor => Some(left ^ right),
        BinaryOp::ShiftLeft => left.checked_mul(2i128.checked_pow(right.try_into().ok()?)?),
        BinaryOp::ShiftRight => Some(left.unbounded_shr(right.try_into().ok()?)),
        BinaryOp::FloorDiv => {
            let quotient = left.checked_div(right)?;
            Some(quotient - i128::from(left % right != 0 && (left < 0) != (right < 0)))
        }
        BinaryOp::Remainder if right == 0 => Some(0),
        BinaryOp::Remainder => {
            left.checked_sub(integer_binary(BinaryOp::FloorDiv, left, right)?.checked_mul(right)?)
        }
        _ => None,
    }
}

fn real_binary(operator: BinaryOp, left: f64, right: f64) -> Option<f64> {
    Some(match operator {
        BinaryOp::Add => left + right,
        BinaryOp::Sub => left - right,
        BinaryOp::Mul => left * right,
        BinaryOp::Div => left / right,
        // MinGW's `pow` loses digits of large powers.
        BinaryOp::Pow if cfg!(windows) => libm::pow(left, right),
        BinaryOp::Pow => left.powf(right),
        BinaryOp::Min | BinaryOp::Max if left.is_nan() || right.is_nan() => f64::NAN,
        BinaryOp::Min => min_by(left, right, f64::total_cmp),
        BinaryOp::Max => max_by(left, right, f64::total_cmp),
        _ => return None,
    })
}

fn real_unary(operator: UnaryOp, value: f64) -> Option<f64> {
    Some(match operator {
        UnaryOp::Negate => -value,
        UnaryOp::Abs => value.abs(),
        UnaryOp::Sqrt => value.sqrt(),
        UnaryOp::Rsqrt => value.sqrt().recip(),
        UnaryOp::Reciprocal => value.recip(),
        UnaryOp::Exp => value.exp(),
        UnaryOp::Exp2 => value.exp2(),
        UnaryOp::Expm1 => value.exp_m1(),
        UnaryOp::Log => value.ln(),
        UnaryOp::Log1p => value.ln_1p(),
        UnaryOp::Log2 => value.log2(),
        UnaryOp::Log10 => value.log10(),
        // MinGW's are wrong for large angles.
        UnaryOp::Sin if cfg!(windows) => libm::sin(value),
        UnaryOp::Cos if cfg!(windows) => libm::cos(value),
        UnaryOp::Tan if cfg!(windows) => libm::tan(value),
        UnaryOp::Sin => value.sin(),
        UnaryOp::Cos => value.cos(),
        UnaryOp::Tan => value.tan(),
        UnaryOp::Tanh => value.tanh(),
        UnaryOp::Erf => libm::erf(value),
        UnaryOp::Ceil => value.ceil(),
        UnaryOp::Floor => value.floor(),
        UnaryOp::Trunc => value.trunc(),
        UnaryOp::Sign if value == 0.0 => 0.0,
        UnaryOp::Sign => value.signum(),
        UnaryOp::Round => value.round_ties_even(),
        _ => return None,
    })
}

/// As a program would spell it.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool(value) => f.write_str(if value { "True" } else { "False" }),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Real(value) if value.is_nan() => f.write_str("nan"),
            Self::Real(value) => write!(f, "{value:?}"),
            Self::Complex(Complex { re, im }) => {
                write!(f, "complex({}, {})", Self::Real(re), Self::Real(im))
            }
        }
    }
}
