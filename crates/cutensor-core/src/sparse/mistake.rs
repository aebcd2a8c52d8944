//! Each rule that a block-sparse descriptor or contraction can break.

use crate::invalid::Role;
use crate::{DType, Error, ErrorKind, Mode, OperationDescriptor, Scalar, UnaryOp};

#[derive(Debug, thiserror::Error)]
pub(super) enum Mistake {
    #[error("block {block} is at {coordinates:?}, but the tensor has {rank} axes")]
    CoordinateCount { block: usize, coordinates: Vec<usize>, rank: usize },
    #[error("block {block} is at {coordinates:?}, but axis {axis} has {count} section(s)")]
    NoSection { block: usize, coordinates: Vec<usize>, axis: usize, count: usize },
    #[error("blocks {first} and {second} are duplicates: both are at {coordinates:?}")]
    Duplicate { first: usize, second: usize, coordinates: Vec<usize> },
    #[error("the sections of axis {axis} add up to {total}, which is too long to address")]
    AxisTooLong { axis: usize, total: u128 },
    #[error(
        "the contraction has more than {} products of blocks, which is the limit; use larger \
         blocks, or compute the output's blocks in several operations",
        OperationDescriptor::MAX_BLOCK_PRODUCTS
    )]
    TooManyProducts,
    #[error(
        "the sections cut a dense tensor of extents {extents:?} into more than {} blocks, which is the limit",
        OperationDescriptor::MAX_BLOCK_PRODUCTS
    )]
    TooManyPieces { extents: Vec<usize> },
    #[error("the tensor has {expected} block(s), but {found} layout(s) were given")]
    LayoutCount { expected: usize, found: usize },
    #[error("block {block}: {cause}")]
    Layout { block: usize, cause: Error },
    #[error("block {block} at offset {offset} reaches outside any buffer")]
    Offset { block: usize, offset: usize },
    #[error("a block-sparse tensor with {rank} axes needs as many modes, but got {modes:?}")]
    ModeCount { rank: usize, modes: Vec<Mode> },
    #[error(
        "{mode} has sections {first:?} in {first_role} but {second:?} in {second_role}; \
         they must be equal"
    )]
    Sections {
        mode: String,
        first_role: Role,
        first: Vec<usize>,
        second_role: Role,
        second: Vec<usize>,
    },
    #[error("{mode} has extent {total} in {first_role} but {extent} in {role}, which is dense")]
    DenseExtent { mode: String, first_role: Role, total: usize, role: Role, extent: usize },
    #[error("the tensor has {expected} block(s), but {found} coefficient(s) were given")]
    CoefficientCount { expected: usize, found: usize },
    #[error("block {block} of {role} has the coefficient {value}, which {dtype} cannot hold")]
    Coefficient { role: Role, block: usize, value: Scalar, dtype: DType },
    #[error("the output has the operator {}, but only an input can have one", unary.name())]
    OutputOperator { unary: UnaryOp },
    #[error("{mode} of the output is in no factor")]
    UnknownOutputMode { mode: String },
    #[error("C has modes {found:?}, which are not the output's {expected:?} in any order")]
    AddendModes { found: Vec<Mode>, expected: Vec<Mode> },
    #[error("{role} has the operator {}, but a block-sparse operand can only be conjugated", unary.name())]
    Operator { role: Role, unary: UnaryOp },
    #[error("block {block} of the output overlaps itself")]
    SelfOverlap { block: usize },
    #[error("blocks {first} and {second} of the output overlap")]
    Overlap { first: usize, second: usize },
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        Self::new(ErrorKind::Invalid, mistake)
    }
}
