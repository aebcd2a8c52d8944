//! Tensor contractions, reductions, permutations and element-wise operations on NVIDIA cuTENSOR,
//! with no `unsafe`. Where there is no GPU, the same program runs on the CPU.
//!
//! ```
//! use cutensor::{Device, Tensor, einsum};
//!
//! let device = Device::auto();
//! let a = Tensor::from_slice(&device, &[2, 3], &[1f32, 2., 3., 4., 5., 6.])?;
//! let b = Tensor::from_slice(&device, &[3, 2], &[1f32, 0., 0., 1., 1., 1.])?;
//! let c = einsum("ij,jk->ik", [&a, &b])?;
//! assert_eq!(c.to_vec::<f32>()?, [4., 5., 10., 11.]);
//! # Ok::<(), cutensor::Error>(())
//! ```
//!
//! A library with its own tensor type needs no [`Tensor`]. It describes an operation with an
//! [`OperationDescriptor`], has a [`Device`] make a [`Plan`] of it, and [executes](Plan::execute)
//! that on [views](TensorView) of its own buffers.
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `cpu` | on | The CPU back end, and `Device::auto` |
//! | `cuda` | on | The GPU back end, and the module `cudarc_0_19`. It needs nothing of NVIDIA's to build. |
//! | `selftest` | off | `Device::probe_cutensor`, which asks the installed cuTENSOR how it behaves |
//! | `ndarray` | off | The module `ndarray_0_17`, for views of ndarray's arrays |
//!
//! With no back end the crate still builds, so a library can take a [`Device`] from its caller and
//! leave the choice to the application.
//!
//! # Compatibility
//!
//! What these pages show is kept by later releases. Items that are hidden from them, and the crates
//! `cutensor-core`, `cutensor-cpu` and `cutensor-cuda`, serve this workspace alone and may change in
//! any release. So may the choice of engine, the last bits of a sum and the wording of a message.

#![warn(missing_debug_implementations, clippy::missing_errors_doc)]
// With no back end there is no device, so nothing that uses one can be reached.
#![cfg_attr(not(any(feature = "cpu", feature = "cuda")), allow(unused, unreachable_code))]

mod backend;
#[cfg(feature = "cuda")]
mod cache_files;
#[cfg(feature = "cuda")]
pub mod cudarc_0_19;
mod device;
mod display;
mod einsum;
#[cfg(feature = "cuda")]
mod installation;
mod mistake;
#[cfg(feature = "ndarray")]
pub mod ndarray_0_17;
mod plan;
mod recent_plans;
mod subviews;
mod tensor;
mod view;

pub use cutensor_core::lowering::Lower;
pub use cutensor_core::{
    Algorithm, BinaryOp, Block, BlockSparseDescriptor, BlockSparseOperand, ComputeType, DType,
    DataType, Element, Engine, Error, ErrorKind, Explanation, Gradients, Mode, OperandDescriptor,
    OperationDescriptor, OperationKind, PlanOptions, ReductionOp, Result, Scalar, SearchEffort,
    StepExplanation, TensorDescriptor, Timing, UnaryOp, WorkspacePreference,
};
#[cfg(feature = "selftest")]
pub use cutensor_cuda::{Probe, ProbeSet};
pub use device::Device;
pub use einsum::{Factor, einsum, einsum_as};
pub use half::{bf16, f16};
#[cfg(feature = "cuda")]
pub use installation::{Installation, Library};
pub use num_complex::Complex;
#[cfg(feature = "cuda")]
pub use plan::explain_for_cuda;
pub use plan::{Input, Plan, Progress, Replay};
pub use tensor::Tensor;
pub use view::{TensorView, TensorViewMut};
