//! What can be wrong with a graph, or with the arguments of a run.

use cutensor::{DType, Error, ErrorKind, Scalar, TensorDescriptor};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Mistake {
    #[error("`{0}` is not defined")]
    Undefined(String),
    #[error("`{name}` is already defined, as {role}")]
    Redefined { name: String, role: &'static str },
    #[error("`{name}` is {role}, but {needed} is needed")]
    Role { name: String, role: &'static str, needed: &'static str },
    #[error("`{0}` is internal to a fused op, which does not keep it")]
    Internal(String),
    #[error("`{0}` is already an output")]
    RepeatedOutput(String),
    #[error("it needs {expected} {what}, but has {found}")]
    Count { what: &'static str, expected: usize, found: usize },
    #[error("`{name}` is {found}, but {needed} is needed")]
    Type { name: String, found: DType, needed: String },
    #[error("{what} is not defined for `{name}`, which is {dtype}")]
    Operator { what: &'static str, name: String, dtype: DType },
    #[error("the factor {value} does not fit {dtype}")]
    Factor { value: Scalar, dtype: DType },
    #[error("`{name}` has extents {extents:?}, which do not broadcast with {others:?}")]
    Broadcast { name: String, extents: Vec<usize>, others: Vec<usize> },
    #[error("extents {from:?} cannot be reshaped to {to:?}, which hold another number of elements")]
    Reshape { from: Vec<usize>, to: Vec<usize> },
    #[error("`{name}` has extents {extents:?}, so it has no axis {axis}")]
    Axis { name: String, extents: Vec<usize>, axis: usize },
    #[error("axis {0} is listed twice")]
    RepeatedAxis(usize),
    #[error("axis {axis} of `{name}` is empty, so it has no greatest element")]
    EmptyArgmax { name: String, axis: usize },
    #[error(
        "the last axis of `{name}`, with extents {extents:?}, does not split into groups of {group}"
    )]
    Group { name: String, extents: Vec<usize>, group: usize },
    #[error("the window of `{name}` is out of range or the tensor has gaps: {cause}")]
    Window { name: String, cause: Error },
    #[error(
        "a result with extents {result:?} is not {what} of `{name}`, which has extents {extents:?}"
    )]
    Landing { result: Vec<usize>, what: String, name: String, extents: Vec<usize> },
    #[error(
        "a window with extents {result:?} at {start:?} is out of range for `{name}`, which has extents {extents:?}"
    )]
    WindowRange { result: Vec<usize>, start: Vec<usize>, name: String, extents: Vec<usize> },
    #[error("{count} row(s) from row {row} are out of range for `{name}`, which has {rows}")]
    RowRange { count: usize, row: i128, name: String, rows: usize },
    #[error("with this value of parameter `{0}`, {1}")]
    ParameterRange(String, Box<Self>),
    #[error(
        "parameter `{parameter}` is {value}, but it bounds axis {axis} of `{name}`, so it must be from 1 to {extent}"
    )]
    BoundRange { parameter: String, value: i64, name: String, axis: usize, extent: usize },
    #[error("axis {axis} of `{name}` is empty, so it cannot be bounded")]
    EmptyBound { name: String, axis: usize },
    #[error(
        "an axis of `{name}` is bounded by `{second}`, but meets one that is bounded by `{first}`"
    )]
    TwoBounds { name: String, first: String, second: String },
    #[error("`{name}` has an axis that is bounded by `{parameter}`, so {consequence}")]
    Bounded { name: String, parameter: String, consequence: &'static str },
    #[error("`{name}` is {found}, but {needed}")]
    Blocks { name: &'static str, found: TensorDescriptor, needed: String },
    #[error("the elements of table `{0}` overlap each other")]
    TableOverlap(String),
    #[error("its writes to `{0}` overlap each other")]
    SelfOverlap(String),
    #[error("its window of `{name}` overlaps the one that {earlier} writes")]
    Overlap { name: String, earlier: String },
    #[error("only {written} of the {total} elements of `{name}` have been written")]
    Unfinished { name: String, written: usize, total: usize },
    #[error("a fused op has at least two parts, and at most {limit}")]
    PartCount { limit: usize },
    #[error("a graph may have at most {limit} ops")]
    OpCount { limit: usize },
    #[error("{0}")]
    Rule(&'static str),
    #[error("the graph has no {what} named `{name}`")]
    UnknownArgument { what: &'static str, name: String },
    #[error("{what} `{name}` is given twice")]
    RepeatedArgument { what: &'static str, name: String },
    #[error("{what} `{name}` is missing")]
    MissingArgument { what: &'static str, name: String },
    #[error("`{name}` is {found}, but the graph was built for {expected}")]
    Layout { name: String, found: TensorDescriptor, expected: TensorDescriptor },
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        Self::new(ErrorKind::Invalid, mistake)
    }
}

pub(crate) fn require(holds: bool, rule: &'static str) -> Result<(), Mistake> {
    if holds { Ok(()) } else { Err(Mistake::Rule(rule)) }
}

pub(crate) fn check_count(
    what: &'static str,
    expected: usize,
    found: usize,
) -> Result<(), Mistake> {
    if expected == found { Ok(()) } else { Err(Mistake::Count { what, expected, found }) }
}
