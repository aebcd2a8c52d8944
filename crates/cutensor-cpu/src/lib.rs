//! The CPU back end of the `cutensor` workspace: it plans one step of work and runs it on host
//! memory, with vector instructions chosen at run time and threads that the caller controls.
//!
//! This is an implementation crate with no stable interface. Depend on `cutensor`.

#[macro_use]
mod simd;

mod bounded;
mod buffer;
mod caches;
mod contraction;
mod indexing;
mod isa;
mod kernels;
mod loops;
mod math;
mod plan;
mod product;
mod short_circuit;
#[cfg(test)]
mod testing;
mod threads;
mod variation;
mod vendor;

pub use buffer::HostBuffer;
pub use isa::Isa;
pub use plan::StepPlan;
pub use threads::Threads;
pub use variation::Variation;
pub use vendor::identity;
