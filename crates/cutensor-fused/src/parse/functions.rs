//! The functions, operators and constants that a program can name.

use std::f64::consts;

use super::typing::{Kind, Typer, Value, common_type, integer, real};
use crate::number::Number;
use crate::{BinaryOp, Complex, DType, Primitive, UnaryOp};

/// Prefixes such as `np.`, which are passed over.
pub(super) const MODULES: [&str; 9] =
    ["np", "numpy", "math", "cp", "cupy", "jnp", "torch", "scipy", "special"];

pub(super) const CONSTANTS: [(&str, f64); 4] =
    [("inf", f64::INFINITY), ("nan", f64::NAN), ("pi", consts::PI), ("e", consts::E)];

#[derive(Clone, Copy, Debug)]
pub(super) enum Function {
    Primitive(Primitive),
    Clip,
    Complex,
    Exp2,
    /// An operator that first makes floats of integers.
    Inexact(UnaryOp),
    IsFinite,
    IsInf,
    IsNan,
    Remainder,
    Sign,
    Square,
    Trunc,
    Xor,
}

const fn unary(operator: UnaryOp) -> Function {
    Function::Primitive(Primitive::Unary(operator))
}

const fn binary(operator: BinaryOp) -> Function {
    Function::Primitive(Primitive::Binary(operator))
}

/// The names besides those of the operators and types themselves.
const OTHER_NAMES: [(&str, Function); 33] = [
    ("absolute", unary(UnaryOp::Abs)),
    ("acos", unary(UnaryOp::Acos)),
    ("acosh", unary(UnaryOp::Acosh)),
    ("asin", unary(UnaryOp::Asin)),
    ("asinh", unary(UnaryOp::Asinh)),
    ("atan", unary(UnaryOp::Atan)),
    ("atanh", unary(UnaryOp::Atanh)),
    ("clamp", Function::Clip),
    ("clip", Function::Clip),
    ("complex", Function::Complex),
    ("conjugate", unary(UnaryOp::Conjugate)),
    ("exp2", Function::Exp2),
    ("expit", unary(UnaryOp::Sigmoid)),
    ("fabs", Function::Inexact(UnaryOp::Abs)),
    ("float", Function::Primitive(Primitive::AsType(DType::F64))),
    ("int", Function::Primitive(Primitive::AsType(DType::I64))),
    ("isfinite", Function::IsFinite),
    ("isinf", Function::IsInf),
    ("isnan", Function::IsNan),
    ("logical_xor", Function::Xor),
    ("max", binary(BinaryOp::Max)),
    ("min", binary(BinaryOp::Min)),
    ("mod", Function::Remainder),
    ("positive", unary(UnaryOp::Identity)),
    ("pow", binary(BinaryOp::Pow)),
    ("remainder", Function::Remainder),
    ("rint", Function::Inexact(UnaryOp::Round)),
    ("sign", Function::Sign),
    ("silu", unary(UnaryOp::Swish)),
    ("square", Function::Square),
    ("true_divide", binary(BinaryOp::Div)),
    ("trunc", Function::Trunc),
    ("where", Function::Primitive(Primitive::Select)),
];

fn all() -> impl Iterator<Item = (&'static str, Function)> {
    let primitives = (UnaryOp::ALL.iter().copied().map(Primitive::Unary))
        .chain(BinaryOp::ALL.iter().copied().map(Primitive::Binary))
        .chain(DType::ALL.iter().copied().map(Primitive::AsType));
    primitives
        .map(|primitive| (primitive.name(), Function::Primitive(primitive)))
        .chain(OTHER_NAMES)
}

/// The result of a function, or what is wrong with its arguments.
type Applied<'b> = Result<Value<'b>, String>;

impl Function {
    pub(super) fn named(name: &str) -> Option<Self> {
        let cast = || name.parse().ok().map(|dtype| Self::Primitive(Primitive::AsType(dtype)));
        all().find(|&(known, _)| known == name).map(|(_, function)| function).or_else(cast)
    }

    pub(super) fn names() -> impl Iterator<Item = &'static str> {
        all().map(|(name, _)| name)
    }

    pub(super) fn arity(self) -> usize {
        match self {
            Self::Primitive(primitive) => primitive.arity(),
            Self::Clip => 3,
            Self::Complex | Self::Remainder | Self::Xor => 2,
            _ => 1,
        }
    }

    /// `arguments` are as many as [`arity`](Self::arity) says.
    pub(super) fn apply<'b>(self, typer: Typer<'b>, arguments: &[Value<'b>]) -> Applied<'b> {
        use BinaryOp::{Equal, FloorDiv, Greater, Less, Max, Min, Mul, NotEqual, Pow, Sub};
        let (x, last) = (arguments[0], arguments[arguments.len() - 1]);
        let is_real = Kind::of(x.dtype()) == Kind::Real;
        let magnitude = |value| typer.unary(UnaryOp::Abs, value);
        let is_negative = |value| typer.binary(Less, value, integer(0));
        Ok(match self {
            Self::Primitive(Primitive::Unary(operator)) => typer.unary(operator, x),
            Self::Primitive(Primitive::Binary(Pow))
                if x.is_typed()
                    && Kind::of(x.dtype()) < Kind::Real
                    && matches!(last, Value::Literal(Number::Integer(..0))) =>
            {
                return Err("an integer has no negative powers; convert it, as in `f64(x)`".into());
            }
            Self::Primitive(Primitive::Binary(operator)) => typer.binary(operator, x, last),
            Self::Primitive(Primitive::Select) => typer.select(x, arguments[1], last),
            Self::Primitive(Primitive::AsType(dtype)) => typer.cast(x, dtype),
            Self::Clip => {
                let [x, low, high] = typer.joined([x, arguments[1], last]);
                typer.binary(Min, typer.binary(Max, x, low), high)
            }
            Self::Complex => {
                let part = |value: Value<'_>| value.literal()?.to_real();
                let (re, im) =
                    part(x).zip(part(last)).ok_or("`complex` takes two real literals")?;
                Value::Literal(Number::Complex(Complex::new(re, im)))
            }
            Self::Exp2 => typer.binary(Pow, integer(2), typer.to_inexact(x)),
            Self::Inexact(operator) => typer.unary(operator, typer.to_inexact(x)),
            Self::IsFinite => typer.binary(Equal, typer.binary(Mul, x, integer(0)), integer(0)),
            Self::IsInf if x.dtype().is_complex() => {
                return Err("`isinf` takes real numbers".into());
            }
            Self::IsInf => typer.binary(Equal, magnitude(x), real(f64::INFINITY)),
            Self::IsNan => typer.binary(NotEqual, x, x),
            Self::Remainder if !common_type(x, last).is_integer() => {
                return Err("the remainder is only for integers of a common type".into());
            }
            Self::Remainder => {
                let multiple = typer.binary(Mul, typer.binary(FloorDiv, x, last), last);
                let is_undefined = typer.binary(Equal, last, integer(0));
                typer.select(is_undefined, integer(0), typer.binary(Sub, x, multiple))
            }
            Self::Sign => {
                let is_signed = is_real || x.dtype().is_signed_integer();
                // What is left is zero or NaN.
                let rest = match is_signed {
                    true => typer.select(is_negative(x), integer(-1), magnitude(x)),
                    false => x,
                };
                typer.select(typer.binary(Greater, x, integer(0)), integer(1), rest)
            }
            Self::Square => typer.binary(Pow, x, integer(2)),
            Self::Trunc if Kind::of(x.dtype()) < Kind::Real => x,
            Self::Trunc => {
                let (up, down) = (typer.unary(UnaryOp::Ceil, x), typer.unary(UnaryOp::Floor, x));
                typer.select(is_negative(x), up, down)
            }
            Self::Xor => {
                let falsity = |value| typer.unary(UnaryOp::Not, value);
                typer.binary(NotEqual, falsity(x), falsity(last))
            }
        })
    }
}

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Precedence {
    Conditional,
    Or,
    And,
    Not,
    Comparison,
    BitOr,
    BitXor,
    BitAnd,
    Shift,
    Sum,
    Product,
    Sign,
    Power,
}

/// An operator that stands between its operands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Infix {
    pub(super) function: Function,
    pub(super) precedence: Precedence,
    /// The loosest operator that its right operand may have outside parentheses.
    pub(super) right: Precedence,
}

impl Infix {
    pub(super) fn named(symbol: &str) -> Option<Self> {
        use Precedence::*;
        let comparison = |operator| (binary(operator), Comparison, BitOr);
        let (function, precedence, right) = match symbol {
            "or" => (binary(BinaryOp::Or), Or, And),
            "and" => (binary(BinaryOp::And), And, Not),
            "==" => comparison(BinaryOp::Equal),
            "!=" => comparison(BinaryOp::NotEqual),
            "<" => comparison(BinaryOp::Less),
            "<=" => comparison(BinaryOp::LessEqual),
            ">" => comparison(BinaryOp::Greater),
            ">=" => comparison(BinaryOp::GreaterEqual),
            "|" => (binary(BinaryOp::BitOr), BitOr, BitXor),
            "^" => (Function::Xor, BitXor, BitAnd),
            "&" => (binary(BinaryOp::BitAnd), BitAnd, Shift),
            "<<" => (binary(BinaryOp::ShiftLeft), Shift, Sum),
            ">>" => (binary(BinaryOp::ShiftRight), Shift, Sum),
            "+" => (binary(BinaryOp::Add), Sum, Product),
            "-" => (binary(BinaryOp::Sub), Sum, Product),
            "*" => (binary(BinaryOp::Mul), Product, Sign),
            "/" => (binary(BinaryOp::Div), Product, Sign),
            "//" => (binary(BinaryOp::FloorDiv), Product, Sign),
            "%" => (Function::Remainder, Product, Sign),
            "**" => (binary(BinaryOp::Pow), Power, Sign),
            _ => return None,
        };
        Some(Self { function, precedence, right })
    }
}

/// Refuses the uses of Python's logical symbols that are more often slips than meant: `x ^ 2`, and
/// `a > 0 & b > 0`, where `&` is `in_comparison`. `and` and `or` on numbers would pick an operand.
pub(super) fn check_logical(
    symbol: &str,
    operands: &[Value<'_>],
    in_comparison: bool,
) -> Result<(), String> {
    let mut dtypes = operands.iter().map(|operand| operand.dtype());
    let has_bits = dtypes.clone().all(|dtype| BinaryOp::BitAnd.supports(dtype));
    let advice = match symbol {
        "^" if has_bits => "write `**` for a power, or `bitwise_xor(a, b)`",
        "^" => "write `**` for a power",
        "&" | "|" if has_bits && !in_comparison => return Ok(()),
        "&" | "|" if has_bits => "add parentheses, as in `(a > 0) & (b > 0)` or `a > (b & 1)`",
        "&" | "|" => "put comparisons in parentheses, as in `(a > 0) & (b > 0)`",
        "and" | "or" | "~" => "compare first, as in `(a != 0)`",
        _ => return Ok(()),
    };
    match dtypes.find(|&dtype| dtype != DType::Bool) {
        Some(other) => Err(format!("`{symbol}` takes bool, not {other}; {advice}")),
        None => Ok(()),
    }
}
