//! Each way in which views and the arguments of an execution can be wrong.

use std::fmt;
use std::ops::Range;

use crate::{DType, Error, ErrorKind, Scalar, TensorDescriptor};

/// Which argument of an execution a message is about.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Argument {
    Input(usize),
    Output(usize),
    Scalar(usize),
    Workspace,
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(index) => write!(f, "input {index}"),
            Self::Output(index) => write!(f, "output {index}"),
            Self::Scalar(index) => write!(f, "scalar {index}"),
            Self::Workspace => f.write_str("the workspace"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Mistake {
    #[error("the elements are {found}, but the tensor is {expected}")]
    ElementType { found: DType, expected: DType },
    #[error("{tensor} at offset {offset} reaches elements {reach:?} of a buffer of {length}")]
    OutOfBounds { tensor: TensorDescriptor, offset: usize, reach: Range<i128>, length: usize },
    #[error("extents {extents:?} hold {expected} elements, but {found} were given")]
    ElementCount { extents: Vec<usize>, expected: usize, found: usize },
    #[error("{bytes} bytes at offset {offset} are not within a tensor of {length} bytes")]
    ByteRange { offset: usize, bytes: usize, length: usize },
    #[error("a view for writing must not overlap itself, but {tensor} does")]
    SelfOverlap { tensor: TensorDescriptor },
    #[error("the plan takes {expected} {what}(s), but {found} were given")]
    ArgumentCount { what: &'static str, expected: usize, found: usize },
    #[error("{argument} is {found}, but the plan is for {expected}")]
    Layout { argument: Argument, found: TensorDescriptor, expected: TensorDescriptor },
    #[error("{argument} is not in the memory of {device}, where the plan runs")]
    Elsewhere { argument: Argument, device: String },
    #[error("a plan made for {planned} cannot run on {other}")]
    OtherDevice { planned: String, other: String },
    #[error("{argument} is at address {address:#x}, which is not a multiple of {alignment}")]
    Misaligned { argument: Argument, address: usize, alignment: usize },
    #[error("{first} overlaps {second}; to work in place, pass `Input::Output`")]
    Overlap { first: Argument, second: Argument },
    #[error(
        "input {input} cannot be output {output}: only an input that is not summed over, and has \
         that output's type and layout, can be overwritten in place"
    )]
    InPlace { input: usize, output: usize },
    #[error("input {input} is {tensor}, which one scalar cannot stand for")]
    NotUniform { input: usize, tensor: TensorDescriptor },
    #[error("{argument} is {value}, which {dtype} cannot hold")]
    Unrepresentable { argument: Argument, value: Scalar, dtype: DType },
    #[error("the workspace must be u8 with no gaps, but it is {tensor}")]
    WorkspaceLayout { tensor: TensorDescriptor },
    #[error(
        "the workspace has {found} usable bytes, after alignment to 256, but the plan needs {needed}"
    )]
    WorkspaceSize { found: usize, needed: usize },
    #[error("{slices:?} is not a range of one or more of the plan's {count} slice(s)")]
    Slices { slices: Range<usize>, count: usize },
    #[error("the view is {found}, but the blocks lie in {expected}")]
    NotTheBuffer { found: TensorDescriptor, expected: TensorDescriptor },
    #[error("the tensor stores no block at {coordinates:?}")]
    NoBlock { coordinates: Vec<usize> },
    #[error("the tensor is on {device}, so it has no slice; use `to_vec` or `to_device`")]
    NotOnHost { device: String },
    #[error("element {index} is a byte other than 0 and 1, which no `bool` is; use `to_vec`")]
    NotBool { index: usize },
    #[error("the plan has {count} outputs, and `run` returns one; use `run_into`")]
    SeveralOutputs { count: usize },
    #[error("einsum needs at least one operand")]
    NoOperands,
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        Self::new(ErrorKind::Invalid, mistake)
    }
}
