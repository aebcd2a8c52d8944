//! The cuTENSOR engine: runs a [`Call`](crate::route::Call) on any pointers.

mod cache_files;
mod handle;
mod log;
mod objects;
mod plan;
#[cfg(feature = "selftest")]
mod probe;
mod sparse;
mod step;

pub(crate) use handle::Handle;
#[cfg(feature = "selftest")]
pub use probe::{Probe, ProbeSet, probe};
pub(crate) use sparse::SparseStep;
pub(crate) use step::LibraryStep;
