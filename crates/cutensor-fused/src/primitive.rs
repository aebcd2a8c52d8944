//! What one step of a graph does, and to what.

use std::fmt;

use crate::{BinaryOp, DType, UnaryOp};

/// The operation of one step of a [`Fused`](crate::Fused) graph.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Primitive {
    /// A function of one operand. `Abs`, `Real` and `Imag` of a complex number are real.
    Unary(UnaryOp),
    /// A function of two operands of one type. A comparison gives `Bool`, and `Complex` the
    /// narrowest complex type that holds them.
    Binary(BinaryOp),
    /// The second operand where the first, a `Bool`, is true, and the third elsewhere.
    Select,
    /// A conversion, never from complex to real. Floats round to nearest, and saturate as integers
    /// with NaN as 0. Integers wrap. Anything nonzero is true.
    AsType(DType),
}

/// An operand of a step.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum FusedRef {
    /// This input of the graph.
    Input(usize),
    /// The result of this earlier step.
    Step(usize),
    /// This constant of the graph.
    Constant(usize),
}

/// Why a primitive does not take some operands.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Misuse {
    #[error("takes {expected} operand(s), but has {found}")]
    Arity { expected: usize, found: usize },
    #[error("mixes {0} and {1}; convert one operand to the other's type")]
    MixedTypes(DType, DType),
    #[error("needs a bool condition, but has {0}")]
    Condition(DType),
    #[error("is not defined for {0}")]
    Undefined(DType),
    #[error("would drop the imaginary part of {0}")]
    ComplexToReal(DType),
}

impl Primitive {
    /// The number of operands.
    pub const fn arity(self) -> usize {
        match self {
            Self::Unary(_) | Self::AsType(_) => 1,
            Self::Binary(_) => 2,
            Self::Select => 3,
        }
    }

    /// The name of the function in the syntax of [`Fused::parse`](crate::Fused::parse).
    pub const fn name(self) -> &'static str {
        match self {
            Self::Unary(operator) => operator.name(),
            Self::Binary(operator) => operator.name(),
            Self::Select => "where",
            Self::AsType(dtype) => dtype.name(),
        }
    }

    /// Whether the least change of an operand can change the result by a whole step.
    pub(crate) const fn jumps(self) -> bool {
        match self {
            Self::Unary(operator) => operator.jumps(),
            Self::Binary(operator) => operator.jumps(),
            Self::Select | Self::AsType(_) => false,
        }
    }

    pub(crate) fn result_type(self, operands: &[DType]) -> Result<DType, Misuse> {
        match (self, operands) {
            (Self::Unary(operator), &[dtype]) if !operator.supports(dtype) => {
                Err(Misuse::Undefined(dtype))
            }
            (Self::Unary(operator), &[dtype]) => Ok(operator.result_type(dtype)),
            (Self::Select, &[condition, _, _]) if condition != DType::Bool => {
                Err(Misuse::Condition(condition))
            }
            (Self::Binary(_), &[left, right]) | (Self::Select, &[_, left, right])
                if left != right =>
            {
                Err(Misuse::MixedTypes(left, right))
            }
            (Self::Binary(operator), &[dtype, _]) if !operator.supports(dtype) => {
                Err(Misuse::Undefined(dtype))
            }
            (Self::Binary(operator), &[dtype, _]) => Ok(operator.result_type(dtype)),
            (Self::Select, &[_, dtype, _]) => Ok(dtype),
            (Self::AsType(to), &[from]) if from.is_complex() && !to.is_complex() => {
                Err(Misuse::ComplexToReal(from))
            }
            (Self::AsType(to), [_]) => Ok(to),
            _ => Err(Misuse::Arity { expected: self.arity(), found: operands.len() }),
        }
    }
}

impl fmt::Display for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for FusedRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(index) => write!(f, "input {index}"),
            Self::Step(index) => write!(f, "step {index}"),
            Self::Constant(index) => write!(f, "constant {index}"),
        }
    }
}
