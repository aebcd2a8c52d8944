//! One contraction or network on many GPUs and hosts, with operands larger than a GPU, and with
//! checkpoints.
//!
//! A [`Group`] is a set of ranks: the devices of one process, the processes of an [MPI](Mpi) launcher, or
//! whatever a [`Communicator`] connects. Every rank makes the same calls. Together they cut the work into
//! slices, each rank runs its share, and the partial sums are added.
//!
//! ```
//! use cutensor::{Device, Tensor};
//!
//! let host = Device::cpu();
//! let a = Tensor::from_slice(&host, &[2, 3], &[1f32, 2., 3., 4., 5., 6.])?;
//! let b = Tensor::from_slice(&host, &[3], &[1f32, 0., 1.])?;
//! // These could be `Device::cuda(0)` and `Device::cuda(1)`.
//! let devices = [Device::cpu_serial(), Device::cpu_serial()];
//! let c = cutensor_distributed::einsum(&devices, "ij,j->i", &[a.view(), b.view()])?;
//! assert_eq!(c.to_vec::<f32>()?, [4., 10.]);
//! # Ok::<(), cutensor::Error>(())
//! ```
//!
//! [`Group::plan`] makes a [`Job`], which takes [`JobOptions`] and says what each rank needs to hold.
//!
//! The `cuda` feature is on by default. Building needs neither CUDA nor MPI.

#![warn(missing_debug_implementations, clippy::missing_errors_doc)]
#![deny(unsafe_code)]

mod caps;
mod checkpoint;
mod communicator;
mod einsum;
mod execution;
mod grid;
mod group;
mod job;
mod mpi;
mod options;
mod problem;
mod protocol;
mod subplans;

pub use communicator::Communicator;
pub use einsum::einsum;
pub use execution::Completion;
pub use group::Group;
pub use job::Job;
pub use mpi::{Mpi, MpiLibrary};
pub use options::JobOptions;

use cutensor::{Error, ErrorKind};

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message.into())
}
