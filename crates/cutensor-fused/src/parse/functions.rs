//! The functions, operators and constants that a program can name.

use std::f64::consts;
use std::ops::RangeInclusive;

use super::typing::{Kind, Typer, Value, inexact_type, integer};
use crate::compositions::is_beyond;
use crate::number::Number;
use crate::{BinaryOp, DType, Expr, Primitive, UnaryOp};

/// Prefixes such as `np.`, which are passed over.
pub(super) const MODULES: [&str; 10] =
    ["np", "numpy", "xp", "math", "cp", "cupy", "jnp", "torch", "scipy", "special"];

pub(super) const CONSTANTS: [(&str, f64); 4] =
    [("inf", f64::INFINITY), ("nan", f64::NAN), ("pi", consts::PI), ("e", consts::E)];

#[derive(Clone, Copy, Debug)]
pub(super) enum Function {
    Primitive(Primitive),
    /// A composition that takes its operand's type as it is.
    Formula(for<'a> fn(Expr<'a>) -> Expr<'a>),
    /// A composition of two operands that first makes floats of integers.
    FloatFormula(for<'a> fn(Expr<'a>, Expr<'a>) -> Expr<'a>),
    /// An operator that first makes floats of integers.
    Inexact(UnaryOp),
    Clip,
    Invert,
    LogicalXor,
    Round,
    Square,
}

const fn unary(operator: UnaryOp) -> Function {
    Function::Primitive(Primitive::Unary(operator))
}

const fn binary(operator: BinaryOp) -> Function {
    Function::Primitive(Primitive::Binary(operator))
}

/// The names besides those of the operators and types themselves, which these go before.
const OTHER_NAMES: &[(&str, Function)] = &[
    ("absolute", unary(UnaryOp::Abs)),
    ("acos", unary(UnaryOp::Acos)),
    ("acosh", unary(UnaryOp::Acosh)),
    ("around", Function::Round),
    ("asin", unary(UnaryOp::Asin)),
    ("asinh", unary(UnaryOp::Asinh)),
    ("atan", unary(UnaryOp::Atan)),
    ("atan2", binary(BinaryOp::Atan2)),
    ("atanh", unary(UnaryOp::Atanh)),
    ("bitwise_invert", Function::Invert),
    ("bitwise_left_shift", binary(BinaryOp::ShiftLeft)),
    ("bitwise_not", Function::Invert),
    ("bitwise_right_shift", binary(BinaryOp::ShiftRight)),
    ("clamp", Function::Clip),
    ("clip", Function::Clip),
    ("conjugate", unary(UnaryOp::Conjugate)),
    ("copy", unary(UnaryOp::Identity)),
    ("expit", unary(UnaryOp::Sigmoid)),
    ("fabs", Function::Inexact(UnaryOp::Abs)),
    ("fix", unary(UnaryOp::Trunc)),
    ("float", Function::Primitive(Primitive::AsType(DType::F64))),
    ("heaviside", Function::FloatFormula(|x, at_zero| x.heaviside(at_zero))),
    ("int", Function::Primitive(Primitive::AsType(DType::I64))),
    ("invert", Function::Invert),
    ("isfinite", Function::Formula(|x| x.isfinite())),
    ("isinf", Function::Formula(|x| x.isinf())),
    ("isnan", Function::Formula(|x| x.isnan())),
    ("logical_xor", Function::LogicalXor),
    ("max", binary(BinaryOp::Max)),
    ("min", binary(BinaryOp::Min)),
    ("mod", binary(BinaryOp::Remainder)),
    ("nextafter", Function::FloatFormula(|x, toward| x.nextafter(toward))),
    ("ones_like", Function::Formula(|x| x.full_like(1))),
    ("positive", unary(UnaryOp::Identity)),
    ("pow", binary(BinaryOp::Pow)),
    ("rint", Function::Inexact(UnaryOp::Round)),
    ("round", Function::Round),
    ("signbit", Function::Formula(|x| x.signbit())),
    ("silu", unary(UnaryOp::Swish)),
    ("square", Function::Square),
    ("true_divide", binary(BinaryOp::Div)),
    ("where", Function::Primitive(Primitive::Select)),
    ("zeros_like", Function::Formula(|x| x.full_like(0))),
];

fn all() -> impl Iterator<Item = (&'static str, Function)> {
    let primitives = (UnaryOp::ALL.iter().copied().map(Primitive::Unary))
        .chain(BinaryOp::ALL.iter().copied().map(Primitive::Binary))
        .chain(DType::ALL.iter().copied().map(Primitive::AsType));
    let primitives = primitives.map(|primitive| (primitive.name(), Function::Primitive(primitive)));
    OTHER_NAMES.iter().copied().chain(primitives)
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

    /// How many operands it may be given.
    pub(super) fn arity(self) -> RangeInclusive<usize> {
        match self {
            Self::Primitive(primitive) => primitive.arity()..=primitive.arity(),
            Self::Formula(_) | Self::Inexact(_) | Self::Invert | Self::Square => 1..=1,
            Self::FloatFormula(_) | Self::LogicalXor => 2..=2,
            Self::Round => 1..=2,
            Self::Clip => 1..=3,
        }
    }

    /// `operands` are as many as it [takes](Self::arity), and those that it requires are present.
    pub(super) fn apply<'b>(self, typer: Typer<'b>, operands: &[Option<Value<'b>>]) -> Applied<'b> {
        let given: Vec<_> = operands.iter().flatten().copied().collect();
        let (x, last) = (given[0], given[given.len() - 1]);
        let is_exact = Kind::of(x.dtype()) < Kind::Real;
        Ok(match self {
            Self::Primitive(Primitive::Unary(operator)) => typer.unary(operator, x),
            Self::Primitive(Primitive::Binary(BinaryOp::Pow))
                if x.is_typed()
                    && is_exact
                    && matches!(last, Value::Literal(Number::Integer(..0))) =>
            {
                return Err("an integer has no negative powers; convert it, as in `f64(x)`".into());
            }
            Self::Primitive(Primitive::Binary(operator)) => typer.binary(operator, x, last),
            Self::Primitive(Primitive::Select) => typer.select(x, given[1], last),
            Self::Primitive(Primitive::AsType(dtype)) => typer.cast(x, dtype),
            Self::Formula(formula) => typer.composed([x], x.dtype(), |[x]| formula(x)),
            Self::FloatFormula(formula) => {
                typer.composed([x, last], inexact_type(x, last), |[x, y]| formula(x, y))
            }
            Self::Inexact(operator) => typer.unary(operator, typer.to_inexact(x)),
            Self::Clip => clip(typer, x, operands[1], operands[2]),
            Self::Invert => match x {
                Value::Literal(Number::Integer(bits)) => integer(!bits),
                _ if x.dtype() == DType::Bool => typer.unary(UnaryOp::Not, x),
                _ if is_exact => typer.composed([x], x.dtype(), |[x]| !x),
                _ => return Err(format!("`invert` is not defined for {}", x.dtype())),
            },
            Self::LogicalXor => {
                let falsity = |value| typer.unary(UnaryOp::Not, value);
                typer.binary(BinaryOp::NotEqual, falsity(x), falsity(last))
            }
            Self::Round => match operands[1].unwrap_or(integer(0)).literal() {
                Some(Number::Integer(0)) => typer.unary(UnaryOp::Round, x),
                Some(Number::Integer(decimals)) if let Ok(decimals) = decimals.try_into() => {
                    typer.composed([x], x.dtype(), |[x]| x.round_to(decimals))
                }
                _ => return Err("`decimals` must be a whole number of 32 bits, such as 2".into()),
            },
            Self::Square => typer.binary(BinaryOp::Pow, x, integer(2)),
        })
    }
}

fn clip<'b>(
    typer: Typer<'b>,
    x: Value<'b>,
    low: Option<Value<'b>>,
    high: Option<Value<'b>>,
) -> Value<'b> {
    let [joined, low, high] = typer.joined([Some(x), low, high]);
    let bounded = |value: Value<'b>, (bound, operator, side)| match bound {
        Some(Value::Literal(number @ Number::Integer(_)))
            if value.is_typed()
                && is_beyond(number.to_scalar_for(value.dtype()), side, value.dtype()) =>
        {
            value
        }
        Some(bound) => typer.binary(operator, value, bound),
        None => value,
    };
    [(low, BinaryOp::Max, -1), (high, BinaryOp::Min, 1)]
        .into_iter()
        .fold(joined.unwrap_or(x), bounded)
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
            "^" => (binary(BinaryOp::BitXor), BitXor, BitAnd),
            "&" => (binary(BinaryOp::BitAnd), BitAnd, Shift),
            "<<" => (binary(BinaryOp::ShiftLeft), Shift, Sum),
            ">>" => (binary(BinaryOp::ShiftRight), Shift, Sum),
            "+" => (binary(BinaryOp::Add), Sum, Product),
            "-" => (binary(BinaryOp::Sub), Sum, Product),
            "*" => (binary(BinaryOp::Mul), Product, Sign),
            "/" => (binary(BinaryOp::Div), Product, Sign),
            "//" => (binary(BinaryOp::FloorDiv), Product, Sign),
            "%" => (binary(BinaryOp::Remainder), Product, Sign),
            "**" => (binary(BinaryOp::Pow), Power, Sign),
            _ => return None,
        };
        Some(Self { function, precedence, right })
    }
}

/// Refuses the uses of Python's logical symbols that are usually mistakes: `x ^ 2` on
/// floats, and `a > 0 & b > 0`, where `&` is `in_comparison`. `and` and `or` on numbers would pick an
/// operand.
pub(super) fn check_logical(
    symbol: &str,
    operands: &[Value<'_>],
    in_comparison: bool,
) -> Result<(), String> {
    let mut dtypes = operands.iter().map(|operand| operand.dtype());
    let has_bits = dtypes.clone().all(|dtype| BinaryOp::BitAnd.supports(dtype));
    let advice = match symbol {
        "&" | "|" | "^" if has_bits && !in_comparison => return Ok(()),
        "~" if has_bits => return Ok(()),
        "^" if !has_bits => "write `**` for a power",
        "&" | "|" | "^" if has_bits => {
            "add parentheses, as in `(a > 0) & (b > 0)` or `a > (b & 1)`"
        }
        "&" | "|" => "put comparisons in parentheses, as in `(a > 0) & (b > 0)`",
        "and" | "or" | "~" => "compare first, as in `(a != 0)`",
        _ => return Ok(()),
    };
    let takes_bits = !has_bits && !matches!(symbol, "and" | "or");
    match dtypes.find(|&dtype| dtype != DType::Bool && !(takes_bits && dtype.is_integer())) {
        Some(other) if takes_bits => {
            Err(format!("`{symbol}` takes bool or integers, not {other}; {advice}"))
        }
        Some(other) if matches!(symbol, "&" | "|" | "^") => {
            Err(format!("`{symbol}` on {other} beside a comparison is ambiguous; {advice}"))
        }
        Some(other) => Err(format!("`{symbol}` takes bool, not {other}; {advice}")),
        None => Ok(()),
    }
}
