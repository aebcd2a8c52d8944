//! Each rule that a descriptor can break, with the facts that the message needs.

use std::fmt;

use crate::{ComputeType, DType, Error, ErrorKind, Scalar};

/// Which tensor of an operation a message is about.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Role {
    Input(usize),
    Output,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(index) => write!(f, "input {index}"),
            Self::Output => f.write_str("the output"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Invalid {
    #[error("rank {rank} is above the limit of {limit}")]
    Rank { rank: usize, limit: usize },
    #[error("extents {extents:?} need {} strides, but got {strides:?}", extents.len())]
    StrideCount { extents: Vec<usize>, strides: Vec<isize> },
    #[error("a tensor of {dtype} with extents {extents:?} is too large to address")]
    TensorTooLarge { extents: Vec<usize>, dtype: DType },
    #[error("extents {extents:?} with strides {strides:?} span more memory than can be addressed")]
    SpanTooLarge { extents: Vec<usize>, strides: Vec<isize> },
    #[error("extents {from:?} do not broadcast to {to:?}")]
    Broadcast { from: Vec<usize>, to: Vec<usize> },
    #[error("{axes:?} is not an ordering of the {rank} axes")]
    AxisOrder { axes: Vec<usize>, rank: usize },
    #[error("axis {axis} of extents {extents:?} has no {length} positions starting at {start}")]
    Window { extents: Vec<usize>, axis: usize, start: usize, length: usize },
    #[error("a tensor with extents {extents:?} needs {} modes, but got {modes:?}", extents.len())]
    ModeCount { extents: Vec<usize>, modes: Vec<i32> },
    #[error("{mode} is repeated in {role} with unequal extents {first} and {second}")]
    Diagonal { role: Role, mode: String, first: usize, second: usize },
    #[error(
        "{mode} has extent {first} in {first_role} but {second} in {second_role}; \
         extents must be equal or 1"
    )]
    Extents { mode: String, first_role: Role, first: usize, second_role: Role, second: usize },
    #[error("{mode} has extent {found} in the output but {expected} in {role}")]
    OutputExtent { mode: String, found: usize, expected: usize, role: Role },
    #[error("{mode} is repeated in the output")]
    RepeatedOutputMode { mode: String },
    #[error("the output overlaps itself: extents {extents:?} with strides {strides:?}")]
    OutputOverlap { extents: Vec<usize>, strides: Vec<isize> },
    #[error("{mode} of {role} is absent from the output, and this operation does not reduce it")]
    DroppedMode { role: Role, mode: String },
    #[error(
        "the output's extents {extents:?} need one pair of padding each, which fits within them, \
         but got {padding:?}"
    )]
    Padding { extents: Vec<usize>, padding: Vec<(usize, usize)> },
    #[error("the padding's value is {value}, which the output's type {dtype} cannot hold")]
    PaddingValue { value: Scalar, dtype: DType },
    #[error("a sum of products takes from 1 to {limit} factors, but got {found}")]
    FactorCount { found: usize, limit: usize },
    #[error("one step would visit more than 2^63 index combinations: extents {extents:?}")]
    SpaceTooLarge { extents: Vec<usize> },
    #[error("{role} is {dtype} but the output is {output}, which would lose the imaginary part")]
    ComplexToReal { role: Role, dtype: DType, output: DType },
    #[error("{role} is {dtype}, which compute type {compute:?} cannot hold")]
    Compute { role: Role, dtype: DType, compute: ComputeType },
    #[error(
        "no integer type holds both u64 and signed operands; use one of them, or ComputeType::F64"
    )]
    MixedSigns,
    #[error("operator {operator}{place} is not defined for {dtype} arithmetic")]
    Operator { operator: &'static str, place: String, dtype: DType },
    #[error("{operator} gives another type, so it is available in fused programs only")]
    Comparison { operator: &'static str },
    #[error("a block-sparse operation has no dense form to change; use `with_output_blocks`")]
    NotDense,
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::new(ErrorKind::Invalid, invalid)
    }
}
