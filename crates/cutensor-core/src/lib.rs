//! The vocabulary of the `cutensor` workspace: types, descriptors, validation, the scalar program
//! and the form in which work reaches a back end. It knows nothing of devices.
//!
//! This is an implementation crate with no stable interface. Depend on `cutensor`, which
//! re-exports what users need.
//!
//! An operation travels through the modules in this order:
//!
//! 1. [`OperationDescriptor`] validates it.
//! 2. [`lowering`] turns it into candidates, each a list of steps.
//! 3. A step's [`Work`](work::Work) is a [`Nest`](nest::Nest): a normalised iteration space and a
//!    scalar [`Program`](program::Program).
//! 4. A back end plans the work and runs it on a [`Launch`](launch::Launch).

#![forbid(unsafe_code)]

pub mod cache;
mod compute;
mod dtype;
mod einsum;
pub mod element;
mod error;
mod explanation;
pub mod extents;
mod invalid;
pub mod launch;
pub mod lowering;
pub mod nest;
mod network;
mod operand;
pub mod operation;
mod operator;
mod options;
pub mod overlap;
pub mod program;
mod rearrange;
mod rounding;
mod scalar;
pub mod sparse;
mod tensor;
pub mod work;

pub use compute::ComputeType;
pub use dtype::{DType, DataType, TypeClass};
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use explanation::{Explanation, StepExplanation, Timing};
pub use network::division;
pub use operand::{Mode, OperandDescriptor};
pub use operation::{Gradients, OperationDescriptor, OperationKind};
pub use operator::{BinaryOp, ReductionOp, UnaryOp};
pub use options::{Algorithm, Engine, PlanOptions, SearchEffort, WorkspacePreference};
pub use scalar::Scalar;
pub use sparse::{Block, BlockSparseDescriptor, BlockSparseOperand};
pub use tensor::TensorDescriptor;
