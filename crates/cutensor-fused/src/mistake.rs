//! The rules that a graph or its arguments can break.

use crate::primitive::Misuse;
use crate::{DType, Error, ErrorKind, FusedRef, Primitive, Scalar, TensorDescriptor};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Mistake {
    #[error("a fused graph needs at least one {0}")]
    Missing(&'static str),
    #[error("a fused graph may have at most {limit} {what}, but this has {found}")]
    TooMany { what: &'static str, found: usize, limit: usize },
    #[error("step {step} ({primitive}) reads step {read}, which does not come before it")]
    ForwardReference { step: usize, primitive: Primitive, read: usize },
    #[error("step {step} ({primitive}) reads {operand}, but the graph has only {count}")]
    UnknownOperand { step: usize, primitive: Primitive, operand: FusedRef, count: usize },
    #[error("step {step} ({primitive}) {misuse}")]
    Step { step: usize, primitive: Primitive, misuse: Misuse },
    #[error("output {output} is step {step}, but the graph has only {count} step(s)")]
    UnknownOutput { output: usize, step: usize, count: usize },
    #[error("constant {constant}{} has the bits {bits:#x}, too many for {dtype}", read_by(*.step))]
    ConstantBits { constant: usize, step: Option<usize>, dtype: DType, bits: u64 },
    #[error(
        "constant {constant}{} is a c64, which 64 bits cannot hold; convert an f64 or c32 constant",
        read_by(*.step)
    )]
    WideConstant { constant: usize, step: Option<usize> },
    #[error("the constant {value} for step {step} is not a value of {dtype}")]
    Unrepresentable { step: usize, value: Scalar, dtype: DType },
    #[error("step {step} reads an expression of another builder")]
    ForeignExpression { step: usize },
    #[error("the graph takes {expected} {what}(s), but got {found}")]
    ArgumentCount { what: &'static str, expected: usize, found: usize },
    #[error("{what} {index} is {found}, but the graph needs {expected}")]
    ArgumentType { what: &'static str, index: usize, expected: DType, found: DType },
    #[error("step {step} ({primitive}) cannot broadcast extents {left:?} with {right:?}")]
    Broadcast { step: usize, primitive: Primitive, left: Vec<usize>, right: Vec<usize> },
    #[error("output {output} has extents {found:?}, but its inputs broadcast to {computed:?}")]
    OutputExtents { output: usize, found: Vec<usize>, computed: Vec<usize> },
    #[error("output {output} ({tensor}) overlaps itself")]
    OutputOverlap { output: usize, tensor: TensorDescriptor },
    #[error(
        "{what} {index} has extents {found:?}, but output 0 has {expected:?}; \
         `broadcast` repeats an input"
    )]
    UnequalExtents { what: &'static str, index: usize, found: Vec<usize>, expected: Vec<usize> },
    #[error("instruction {instruction} ({op}) {misuse}")]
    Instruction { instruction: usize, op: String, misuse: Misuse },
    #[error("instruction {instruction} ({op}) reads value {value}, but only {count} precede it")]
    UnknownValue { instruction: usize, op: String, value: usize, count: usize },
    #[error("output {output} is value {value}, but the plan has only {count} value(s)")]
    UnknownOutputValue { output: usize, value: usize, count: usize },
}

fn read_by(step: Option<usize>) -> String {
    step.map(|step| format!(", which step {step} reads,")).unwrap_or_default()
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        Self::new(ErrorKind::Invalid, mistake)
    }
}

/// Checks that the `what`s given to a graph have the types that it expects.
pub(crate) fn check_types(
    what: &'static str,
    expected: impl ExactSizeIterator<Item = DType>,
    found: impl ExactSizeIterator<Item = DType>,
) -> Result<(), Mistake> {
    if expected.len() != found.len() {
        return Err(Mistake::ArgumentCount { what, expected: expected.len(), found: found.len() });
    }
    match expected.zip(found).enumerate().find(|(_, (expected, found))| expected != found) {
        Some((index, (expected, found))) => {
            Err(Mistake::ArgumentType { what, index, expected, found })
        }
        None => Ok(()),
    }
}
