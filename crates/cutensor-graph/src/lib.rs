//! Graphs of tensor operations over named tensors. A graph is fused, its memory is planned once, and
//! on a GPU it is replayed as one CUDA graph.
//!
//! ```
//! use cutensor_graph::{DType, Device, Graph, Row, Tensor};
//!
//! let device = Device::auto();
//! let x = Tensor::from_slice(&device, &[2], &[3f32, 3.])?;
//! let mut history = Tensor::zeros(&device, &[3, 2], DType::F32)?;
//!
//! // history[step] = softmax(2·x)
//! let mut graph = Graph::new();
//! graph.input("x", x.descriptor())?;
//! graph.table("history", history.descriptor())?;
//! graph.parameter("step")?;
//! graph.map("doubled", ["x"], |[x]| 2.0 * x)?;
//! graph.softmax("shares", "doubled")?;
//! graph.write_rows("history", 0, Row::parameter("step"), "shares")?;
//!
//! let mut compiled = graph.compile(&device)?;
//! assert_eq!(compiled.graph().ops().len(), 1);
//! compiled.run(&[("x", x.view())], &mut [("history", history.view_mut())], &[("step", 1)])?;
//! assert_eq!(history.to_vec::<f32>()?, [0., 0., 0.5, 0.5, 0., 0.]);
//! # Ok::<(), cutensor_graph::Error>(())
//! ```
//!
//! A [`Graph`] is a list of [`Op`]s, which take effect in order. Its methods lift ordinary calls
//! into ops, and [`Graph::push`] takes one made by hand. A [`GraphBuilder`] makes the same from
//! [`Value`]s with operators, and names them itself. [`Graph::compile`] runs each [`Pass`] and
//! gives a [`CompiledGraph`].
//!
//! The features `cpu` and `cuda` select the back ends, as they do for the `cutensor` crate, whose
//! types are re-exported where a signature needs them.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations, clippy::missing_errors_doc)]

// A graph passes through the folders in this order:
//
// 1. `op`: ops, as plain data.
// 2. `build`: the calls that add ops to a graph.
// 3. `check`: what is inferred about each op as it is added. The later stages use this too.
// 4. `passes`: rewrites of the ops.
// 5. `lower`: from ops to the steps of a plan.
// 6. `run`: the compiled graph and its arguments.
//
// `compile.rs` drives stages 4 and 5.
mod build;
mod check;
mod compile;
mod lower;
mod mistake;
mod op;
mod passes;
mod run;

pub use build::{BlockFormat, Graph, GraphBuilder, Quantized, Value};
pub use compile::CompileOptions;
pub use cutensor::{
    BinaryOp, DType, Device, Error, ErrorKind, Explanation, PlanOptions, ReductionOp, Result,
    Scalar, Tensor, TensorDescriptor, TensorView, TensorViewMut, UnaryOp,
};
pub use cutensor_fused::{Expr, Fused, FusedBuilder};
pub use op::{Access, Dst, FusedClass, Op, Row, Sym, TensorOpSpec, View, Window, fuse};
pub use passes::Pass;
pub use run::{ArenaSize, BoundGraph, CompiledGraph, Weights};
