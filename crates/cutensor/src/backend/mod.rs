//! The seam between the safe layer and its two back ends.

#[cfg(feature = "cpu")]
mod host;
mod router;
mod storage;

use std::marker::PhantomData;
use std::sync::Arc;

use cutensor_core::launch::{Launch, Outcome};
#[cfg(feature = "cuda")]
use cutensor_cuda::stream::{Reading, Stream, Writing};
#[cfg(feature = "cpu")]
pub(crate) use host::Host;
pub(crate) use router::{Method, Router};
pub(crate) use storage::Storage;

use crate::{Result, StepExplanation};

/// Where work runs.
#[derive(Clone, Debug)]
pub(crate) enum Backend {
    #[cfg(feature = "cpu")]
    Cpu(Host),
    #[cfg(feature = "cuda")]
    Cuda(Arc<Stream>),
}

/// The memory behind a view.
#[derive(Clone, Debug)]
pub(crate) enum Memory<'a> {
    Host(#[cfg_attr(not(feature = "cpu"), expect(dead_code))] usize, PhantomData<&'a [u8]>),
    #[cfg(feature = "cuda")]
    Cuda(Reading<'a>),
}

/// The memory behind a view for writing.
#[derive(Debug)]
pub(crate) enum MemoryMut<'a> {
    Host(usize, PhantomData<&'a mut [u8]>),
    #[cfg(feature = "cuda")]
    Cuda(Writing<'a>),
}

/// One step, as its back end planned it.
#[derive(Clone)]
pub(crate) enum StepPlan {
    #[cfg(feature = "cpu")]
    Cpu(Arc<cutensor_cpu::StepPlan>),
    #[cfg(feature = "cuda")]
    Cuda(cutensor_cuda::StepPlan),
    /// The launches and the workspace of a step for a GPU that is not there.
    #[cfg(feature = "cuda")]
    Described(Arc<cutensor_cuda::Description>),
}

/// What carries out launches during one execution.
#[derive(Clone, Copy)]
pub(crate) enum Runner<'a> {
    #[cfg(feature = "cpu")]
    Cpu(&'a cutensor_cpu::Threads),
    #[cfg(feature = "cuda")]
    Cuda(cudarc::driver::sys::CUstream, PhantomData<&'a Stream>),
    #[cfg(not(any(feature = "cpu", feature = "cuda")))]
    Absent(&'a Backend),
}

impl Backend {
    pub(crate) fn is_cuda(&self) -> bool {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(_) => false,
            #[cfg(feature = "cuda")]
            Self::Cuda(_) => true,
        }
    }

    /// The seconds that the device takes over what `run` gives it.
    pub(crate) fn time(&self, run: impl FnOnce() -> Result<()>) -> Result<f64> {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(_) => {
                let start = std::time::Instant::now();
                run().map(|()| start.elapsed().as_secs_f64())
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(ref stream) => stream.time(run),
        }
    }

    /// All that timings on this device depend on, besides the work: its model, and the software.
    pub(crate) fn identity(&self) -> String {
        let device: String = match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(ref host) => cutensor_cpu::identity(&host.threads),
            #[cfg(feature = "cuda")]
            Self::Cuda(ref stream) => stream.context().identity(),
        };
        format!("{device}; cutensor {}", env!("CARGO_PKG_VERSION"))
    }

    /// Whether work here can use `memory`.
    pub(crate) fn reaches(&self, memory: &Memory<'_>) -> bool {
        match (self, memory) {
            #[cfg(feature = "cuda")]
            (Self::Cuda(stream), Memory::Cuda(memory)) => memory.is_reachable_from(stream),
            _ => !self.is_cuda() && matches!(memory, Memory::Host(..)),
        }
    }

    /// Whether both can run each other's plans.
    pub(crate) fn shares_plans_with(&self, other: &Self) -> bool {
        match (self, other) {
            #[cfg(feature = "cuda")]
            (Self::Cuda(own), Self::Cuda(other)) => Arc::ptr_eq(own.context(), other.context()),
            #[cfg(any(feature = "cpu", not(feature = "cuda")))]
            _ => self.is_cuda() == other.is_cuda(),
        }
    }
}

impl MemoryMut<'_> {
    pub(crate) fn as_memory(&self) -> Memory<'_> {
        match self {
            Self::Host(address, _) => Memory::Host(*address, PhantomData),
            #[cfg(feature = "cuda")]
            Self::Cuda(memory) => Memory::Cuda(memory.as_reading()),
        }
    }

    pub(crate) fn reborrow(&mut self) -> MemoryMut<'_> {
        match self {
            Self::Host(address, _) => MemoryMut::Host(*address, PhantomData),
            #[cfg(feature = "cuda")]
            Self::Cuda(memory) => MemoryMut::Cuda(memory.reborrow()),
        }
    }
}

impl Runner<'_> {
    /// Returns when every step that was launched has finished.
    pub(crate) fn wait(self) -> Result<()> {
        match self {
            #[cfg(feature = "cpu")]
            Self::Cpu(_) => Ok(()),
            #[cfg(feature = "cuda")]
            // SAFETY: a runner's stream is alive, and its context is bound.
            Self::Cuda(stream, _) => unsafe { cutensor_cuda::stream::wait_for(stream) },
            #[cfg(not(any(feature = "cpu", feature = "cuda")))]
            Self::Absent(_) => Ok(()),
        }
    }
}

impl StepPlan {
    pub(crate) fn workspace_bytes(&self) -> usize {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(ref plan) => plan.workspace_bytes(),
            #[cfg(feature = "cuda")]
            Self::Cuda(ref plan) => plan.workspace_bytes(),
            #[cfg(feature = "cuda")]
            Self::Described(ref described) => described.workspace_bytes,
        }
    }

    /// Whether a run can be [declined](Outcome::Declined).
    pub(crate) fn may_decline(&self) -> bool {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(_) => false,
            #[cfg(feature = "cuda")]
            Self::Cuda(ref plan) => plan.may_decline(),
            #[cfg(feature = "cuda")]
            Self::Described(_) => false,
        }
    }

    pub(crate) fn explain(&self) -> Vec<StepExplanation> {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(ref plan) => vec![plan.explain()],
            #[cfg(feature = "cuda")]
            Self::Cuda(ref plan) => plan.explain(),
            #[cfg(feature = "cuda")]
            Self::Described(ref described) => described.launches.clone(),
        }
    }

    /// # Safety
    /// `launch` meets the terms of [`Launch`], and `runner` is of a back end that
    /// [shares plans](Backend::shares_plans_with) with the one that made this.
    pub(crate) unsafe fn run(&self, launch: &Launch<'_>, runner: Runner<'_>) -> Result<Outcome> {
        match (self, runner) {
            #[cfg(feature = "cpu")]
            (Self::Cpu(plan), Runner::Cpu(threads)) => {
                // SAFETY: the caller's terms are this call's.
                unsafe { plan.run(launch, threads) }.map(|()| Outcome::Done)
            }
            #[cfg(feature = "cuda")]
            // SAFETY: the caller's terms are this call's.
            (Self::Cuda(plan), Runner::Cuda(stream, _)) => unsafe { plan.run(launch, stream) },
            #[allow(unreachable_patterns, reason = "with one back end every pair matches")]
            _ => unreachable!("a plan only ever moves between devices of one back end"),
        }
    }
}
