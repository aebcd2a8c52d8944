//! NumPy's type promotion, applied as steps are added. Python's numbers are weakly typed, as in NEP 50.

use cutensor_core::TypeClass;

use crate::number::Number;
use crate::{BinaryOp, DType, Expr, FusedBuilder, Primitive, UnaryOp};

/// The value of an expression.
#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'b> {
    /// A number, which takes the type of what it meets.
    Literal(Number),
    /// Steps on literals alone, in the widest type of their kind. They too take another's type.
    Weak(Expr<'b>),
    /// A value whose type is settled.
    Typed(Expr<'b>),
}

impl Value<'_> {
    /// Its type if nothing else decides.
    pub(super) fn dtype(self) -> DType {
        match self {
            Self::Literal(Number::Bool(_)) => DType::Bool,
            Self::Literal(Number::Integer(value)) if value > i64::MAX.into() => DType::U64,
            Self::Literal(Number::Integer(_)) => DType::I64,
            Self::Literal(Number::Real(_)) => DType::F64,
            Self::Literal(Number::Complex(_)) => DType::ComplexF64,
            Self::Weak(expr) | Self::Typed(expr) => expr.dtype(),
        }
    }

    pub(super) fn is_typed(self) -> bool {
        matches!(self, Self::Typed(_))
    }

    pub(super) fn literal(self) -> Option<Number> {
        if let Self::Literal(number) = self { Some(number) } else { None }
    }
}

/// The classes of types, in order of promotion.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Kind {
    Bool,
    Integer,
    Real,
    Complex,
}

impl Kind {
    pub(super) fn of(dtype: DType) -> Self {
        match dtype.class() {
            TypeClass::Bool => Self::Bool,
            TypeClass::Unsigned | TypeClass::Signed => Self::Integer,
            TypeClass::Float => Self::Real,
            TypeClass::Complex => Self::Complex,
        }
    }

    /// `number` as one of this kind, if that is higher than its own.
    fn raise(self, number: Number) -> Number {
        match (self, number) {
            (Self::Complex, _) | (_, Number::Complex(_)) => Number::Complex(number.to_complex()),
            (Self::Real, _) => Number::Real(number.to_complex().re),
            (Self::Integer, Number::Bool(value)) => Number::Integer(value.into()),
            _ => number,
        }
    }
}

/// The type in which two values meet.
pub(super) fn common_type(left: Value<'_>, right: Value<'_>) -> DType {
    let (typed, weak) = match (left.is_typed(), right.is_typed()) {
        (true, false) => (left.dtype(), right.dtype()),
        (false, true) => (right.dtype(), left.dtype()),
        _ => return left.dtype().promote(right.dtype()),
    };
    match (Kind::of(typed), Kind::of(weak)) {
        (own, other) if other <= own => typed,
        (Kind::Real, Kind::Complex) => typed.promote(DType::ComplexF32),
        _ => weak,
    }
}

/// The narrowest floating-point or complex type that holds `dtype`.
fn inexact(dtype: DType) -> DType {
    if Kind::of(dtype) < Kind::Real { dtype.promote(DType::F16) } else { dtype }
}

/// The type in which two values meet for a function that integers lack.
pub(super) fn inexact_type(left: Value<'_>, right: Value<'_>) -> DType {
    match (left.is_typed(), right.is_typed()) {
        (true, true) => inexact(left.dtype()).promote(inexact(right.dtype())),
        (false, false) => common_type(left, right).promote(DType::F64),
        _ => inexact(common_type(left, right)),
    }
}

/// Adds the steps for an operation on values of any types. The builder records what is wrong.
#[derive(Clone, Copy)]
pub(super) struct Typer<'b>(pub(super) &'b FusedBuilder);

impl<'b> Typer<'b> {
    pub(super) fn convert(self, value: Value<'b>, dtype: DType) -> Expr<'b> {
        match value {
            Value::Weak(expr) | Value::Typed(expr) if expr.dtype() == dtype => expr,
            _ if dtype == DType::Bool && value.dtype() != DType::Bool => {
                let truth = self.binary(BinaryOp::NotEqual, value, integer(0));
                self.convert(truth, dtype)
            }
            Value::Literal(Number::Real(real)) if dtype.is_integer() => {
                self.0.constant(real.trunc(), dtype)
            }
            Value::Literal(number) => self.0.constant(number.to_scalar_for(dtype), dtype),
            Value::Weak(expr) | Value::Typed(expr) => expr.cast(dtype),
        }
    }

    /// A conversion that the program asks for, which rounds even a half to its own type.
    pub(super) fn cast(self, value: Value<'b>, dtype: DType) -> Value<'b> {
        Value::Typed(match value {
            Value::Typed(expr) if dtype.is_half() => expr.cast(dtype),
            _ => self.convert(value, dtype),
        })
    }

    /// `value` in the type in which NumPy computes a function such as `log`.
    pub(super) fn to_inexact(self, value: Value<'b>) -> Value<'b> {
        match value {
            Value::Literal(number) => Value::Literal(Kind::Real.raise(number)),
            _ => like(&[value], self.convert(value, inexact(value.dtype()))),
        }
    }

    /// `values`, with those whose type is settled in one type, so that the rest all take that.
    pub(super) fn joined<const N: usize>(
        self,
        values: [Option<Value<'b>>; N],
    ) -> [Option<Value<'b>>; N] {
        let typed = values.iter().flatten().filter(|value| value.is_typed());
        let common = DType::promote_all(typed.map(|value| value.dtype()));
        values.map(|value| match common.zip(value) {
            Some((dtype, own)) if own.is_typed() => Some(Value::Typed(self.convert(own, dtype))),
            _ => value,
        })
    }

    fn step(self, primitive: Primitive, operands: &[Value<'b>], dtype: DType) -> Value<'b> {
        let converted: Vec<_> = operands.iter().map(|&value| self.convert(value, dtype)).collect();
        like(operands, self.0.apply(primitive, &converted))
    }

    /// `formula` of `operands`, each converted to `dtype`.
    pub(super) fn composed<const N: usize>(
        self,
        operands: [Value<'b>; N],
        dtype: DType,
        formula: impl FnOnce([Expr<'b>; N]) -> Expr<'b>,
    ) -> Value<'b> {
        like(&operands, formula(operands.map(|value| self.convert(value, dtype))))
    }

    pub(super) fn unary(self, operator: UnaryOp, value: Value<'b>) -> Value<'b> {
        use UnaryOp::{Ceil, Floor, Imag, Negate, Not, Reciprocal, Relu, Sign, Trunc};
        let own = value.dtype();
        let dtype = match operator {
            Not => DType::Bool,
            Ceil | Floor | Relu | Trunc if own == DType::Bool => return value,
            Imag if !own.is_complex() => return self.composed([value], own, |[x]| x.imag()),
            Sign if own == DType::Bool => DType::I64,
            Negate if own == DType::Bool && !value.is_typed() => DType::I64,
            Reciprocal if own.is_integer() && value.is_typed() => {
                // NumPy truncates the quotient.
                return match own.is_signed_integer() {
                    true => self.step(Primitive::Binary(BinaryOp::Pow), &[value, integer(-1)], own),
                    false => self.binary(BinaryOp::FloorDiv, integer(1), value),
                };
            }
            _ if operator == Negate || operator.supports(own) => own,
            _ if value.is_typed() => inexact(own),
            _ => own.promote(DType::F64),
        };
        let known =
            value.literal().and_then(|number| Kind::of(dtype).raise(number).unary(operator));
        known.map_or_else(|| self.step(Primitive::Unary(operator), &[value], dtype), Value::Literal)
    }

    pub(super) fn binary(self, operator: BinaryOp, left: Value<'b>, right: Value<'b>) -> Value<'b> {
        use BinaryOp::*;
        let is_typed = left.is_typed() || right.is_typed();
        let common = common_type(left, right);
        let operator = match operator {
            BitAnd if common == DType::Bool => And,
            BitOr if common == DType::Bool => Or,
            BitXor if common == DType::Bool => NotEqual,
            other => other,
        };
        let is_exact = Kind::of(common) < Kind::Real;
        let has_negative_exponent = matches!(right, Value::Literal(Number::Integer(..0)));
        let dtype = match operator {
            And | Or => DType::Bool,
            Div if is_exact => DType::F64,
            Pow if is_exact && has_negative_exponent && !is_typed => DType::F64,
            Complex if is_exact => DType::F64,
            Add | Sub | Mul if common == DType::Bool && !is_typed => DType::I64,
            Sub => common,
            // NumPy takes the first type that has the operator and holds the operands.
            _ if common == DType::Bool
                && !operator.supports(common)
                && operator.supports(DType::I8) =>
            {
                if is_typed {
                    DType::I8
                } else {
                    DType::I64
                }
            }
            _ if !operator.supports(DType::I8) && operator != Div && operator != Complex => {
                inexact_type(left, right)
            }
            _ => common,
        };
        if let Some((left, right)) = left.literal().zip(right.literal())
            && let Some(number) = fold(operator, left, right, dtype)
        {
            return Value::Literal(number);
        }
        let special = match operator {
            Pow => self.simple_power(left, right, dtype),
            _ if operator.is_comparison() => self.exact_comparison(operator, left, right),
            _ => None,
        };
        special.unwrap_or_else(|| self.step(Primitive::Binary(operator), &[left, right], dtype))
    }

    /// The powers for which NumPy does not call `pow`, whose special values differ.
    fn simple_power(self, base: Value<'b>, exponent: Value<'b>, dtype: DType) -> Option<Value<'b>> {
        let operator = match exponent.literal()?.to_real()? {
            2.0 => {
                let is_truth = base.dtype() == DType::Bool && dtype.is_integer();
                let dtype = if is_truth { DType::I8 } else { dtype };
                let base = like(&[base], self.convert(base, dtype));
                return Some(self.binary(BinaryOp::Mul, base, base));
            }
            _ if Kind::of(base.dtype()) < Kind::Real => return None,
            0.5 => UnaryOp::Sqrt,
            -1.0 => UnaryOp::Reciprocal,
            _ => return None,
        };
        Some(self.step(Primitive::Unary(operator), &[base], dtype))
    }

    /// Compares integers that no one type holds, by their values.
    fn exact_comparison(
        self,
        operator: BinaryOp,
        left: Value<'b>,
        right: Value<'b>,
    ) -> Option<Value<'b>> {
        if !left.dtype().is_integer() || !right.dtype().is_integer() {
            return None;
        }
        let verdict = |left: Option<Number>, right: Option<Number>| {
            let zero = Number::Integer(0);
            left.unwrap_or(zero).binary(operator, right.unwrap_or(zero)).map(Value::Literal)
        };
        let common = common_type(left, right);
        let is_outside = |value: Value<'_>| {
            value.literal().is_some_and(|number| !number.to_scalar_for(common).fits(common))
        };
        if is_outside(left) || is_outside(right) {
            // Every element compares with the literal as 0 does. It still gives its extents.
            let tensor = if is_outside(left) { right } else { left };
            let is_true =
                verdict(left.literal(), right.literal())?.literal()? == Number::Bool(true);
            let always = if is_true { BinaryOp::Equal } else { BinaryOp::NotEqual };
            return Some(self.step(Primitive::Binary(always), &[tensor, tensor], tensor.dtype()));
        }
        if common.is_integer() {
            return None;
        }
        let minus_one = Some(Number::Integer(-1));
        let (signed, if_negative) = match left.dtype().is_signed_integer() {
            true => (left, verdict(minus_one, None)?),
            false => (right, verdict(None, minus_one)?),
        };
        let as_unsigned = self.step(Primitive::Binary(operator), &[left, right], DType::U64);
        Some(self.select(self.binary(BinaryOp::Less, signed, integer(0)), if_negative, as_unsigned))
    }

    pub(super) fn select(self, condition: Value<'b>, yes: Value<'b>, no: Value<'b>) -> Value<'b> {
        let dtype = common_type(yes, no);
        if let [Some(condition), Some(yes), Some(no)] = [condition, yes, no].map(Value::literal) {
            let chosen = if condition.to_complex() == 0.0.into() { no } else { yes };
            return Value::Literal(Kind::of(dtype).raise(chosen));
        }
        let truth = self.convert(condition, DType::Bool);
        like(&[condition, yes, no], truth.select(self.convert(yes, dtype), self.convert(no, dtype)))
    }
}

pub(super) fn integer<'b>(value: i128) -> Value<'b> {
    Value::Literal(Number::Integer(value))
}

pub(super) fn real<'b>(value: f64) -> Value<'b> {
    Value::Literal(Number::Real(value))
}

/// `result`, typed if any operand is.
fn like<'b>(operands: &[Value<'b>], result: Expr<'b>) -> Value<'b> {
    match operands.iter().any(|operand| operand.is_typed()) {
        true => Value::Typed(result),
        false => Value::Weak(result),
    }
}

/// Python's arithmetic on literals. Its integers do not wrap; beyond 128 bits these become floats.
fn fold(operator: BinaryOp, left: Number, right: Number, dtype: DType) -> Option<Number> {
    let in_kind = |kind: Kind| kind.raise(left).binary(operator, kind.raise(right));
    let is_whole = |number| matches!(number, Number::Bool(_) | Number::Integer(_));
    let is_fraction = operator == BinaryOp::Div;
    match Kind::of(dtype) {
        _ if operator == BinaryOp::Complex => {
            Some(Number::Complex(crate::Complex::new(left.to_real()?, right.to_real()?)))
        }
        Kind::Integer | Kind::Real if is_whole(left) && is_whole(right) && !is_fraction => {
            in_kind(Kind::Integer).or_else(|| in_kind(Kind::Real))
        }
        kind => in_kind(kind),
    }
}
