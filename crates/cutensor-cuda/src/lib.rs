//! The CUDA back end of `cutensor`: routing, calls to cuTENSOR and cuBLASLt, and generated kernels.
//!
//! This is an implementation crate with no stable interface. Depend on `cutensor` instead.

mod calls;
mod captures;
mod checked_file;
pub mod codegen;
mod context;
mod cublaslt;
mod deferred;
mod driver;
mod error;
mod installation;
pub mod kernel;
mod lazy_handle;
mod library;
mod loader;
mod plan;
mod route;
pub mod stream;
mod target;

pub use context::Context;
pub use installation::{Installation, InstalledLibrary};
#[cfg(feature = "selftest")]
pub use library::{Probe, ProbeSet, probe};
pub use loader::device_count;
pub use plan::StepPlan;
pub use route::{Alternative, Description};
pub use target::{Capabilities, Target};
