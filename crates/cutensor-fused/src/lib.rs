//! Fused element-wise graphs. A graph runs as one cuTENSOR plan where it is one, and otherwise as
//! one generated kernel that reads each input once and writes each output once. On the CPU it is
//! one pass over memory.
//!
//! ```
//! use cutensor_fused::{DType, Device, FusedBuilder, Tensor};
//!
//! let builder = FusedBuilder::new();
//! let [x, bias] = builder.inputs([DType::F32; 2]);
//! let graph = builder.finish([(2.0 * x + bias).relu()])?;
//!
//! let device = Device::auto();
//! let x = Tensor::from_slice(&device, &[2, 2], &[1f32, -2., 3., 4.])?;
//! let bias = Tensor::from_slice(&device, &[2], &[10f32, 1.])?;
//! let outputs = graph.evaluate(&device, [&x, &bias])?;
//! assert_eq!(outputs[0].to_vec::<f32>()?, [12., 0., 16., 9.]);
//! # Ok::<(), cutensor_fused::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | write a graph | [`FusedBuilder`], [`Fused::parse`], or [`Fused::new`] with numbered steps |
//! | run it on your own memory, in place, or with scalars passed at launch | [`Fused::bind`], then [`Device::plan`] |
//! | run an untyped list of instructions in one call | [`FusedPlan`] and [`fused_elementwise_into`] |
//!
//! The features `cpu` and `cuda` select the back ends, as they do for the `cutensor` crate.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations, clippy::missing_errors_doc)]

mod builder;
mod compositions;
mod display;
mod expr;
mod graph;
mod mapping;
mod mistake;
mod number;
mod operation;
mod parse;
mod part;
mod passes;
mod primitive;
mod program;
mod untyped;

pub use builder::FusedBuilder;
#[cfg(feature = "cuda")]
pub use cutensor::explain_for_cuda;
pub use cutensor::{
    BinaryOp, Complex, DType, DataType, Device, Element, Engine, Error, ErrorKind, Explanation,
    Input, Plan, PlanOptions, Result, Scalar, Tensor, TensorDescriptor, TensorView, TensorViewMut,
    UnaryOp, bf16, f16,
};
pub use expr::{Expr, IntoExpr};
pub use graph::Fused;
pub use operation::FusedOperation;
pub use parse::ParsedProgram;
#[doc(hidden)]
pub use parse::Typing;
pub use primitive::{FusedRef, Primitive};
pub use tinyvec::TinyVec;
pub use untyped::{FusedInst, FusedOp, FusedPlan, OPERAND_CAP, fused_elementwise_into};
