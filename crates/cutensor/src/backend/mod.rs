//! The seam between the safe layer and its two back ends.

#[cfg(feature = "cpu")]
mod host;
mod storage;

use std::marker::PhantomData;
use std::sync::Arc;

use cutensor_core::launch::Launch;
use cutensor_core::lowering::Platform;
use cutensor_core::work::Work;
#[cfg(feature = "cuda")]
use cutensor_cuda::stream::{Reading, Stream, Writing};
#[cfg(feature = "cpu")]
pub(crate) use host::Host;
pub(crate) use storage::Storage;

use crate::{PlanOptions, Result, StepExplanation};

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
    pub(crate) fn platform(&self) -> Platform {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(_) => Platform::Cpu,
            #[cfg(feature = "cuda")]
            Self::Cuda(_) => Platform::Cuda,
        }
    }

    pub(crate) fn plan_step(&self, work: &Work, options: &PlanOptions) -> Result<StepPlan> {
        Ok(match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(ref host) => {
                StepPlan::Cpu(Arc::new(cutensor_cpu::StepPlan::new(work, &host.threads, options)?))
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(ref stream) => StepPlan::Cuda(stream.plan(work, options)?),
        })
    }

    /// Whether work here can use `memory`.
    pub(crate) fn reaches(&self, memory: &Memory<'_>) -> bool {
        match (self, memory) {
            #[cfg(feature = "cuda")]
            (Self::Cuda(stream), Memory::Cuda(memory)) => memory.is_reachable_from(stream),
            _ => self.platform() == Platform::Cpu && matches!(memory, Memory::Host(..)),
        }
    }

    /// Whether both can run each other's plans.
    pub(crate) fn shares_plans_with(&self, other: &Self) -> bool {
        match (self, other) {
            #[cfg(feature = "cuda")]
            (Self::Cuda(own), Self::Cuda(other)) => Arc::ptr_eq(own.context(), other.context()),
            #[cfg(any(feature = "cpu", not(feature = "cuda")))]
            _ => self.platform() == other.platform(),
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

impl StepPlan {
    pub(crate) fn workspace_bytes(&self) -> usize {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(ref plan) => plan.workspace_bytes(),
            #[cfg(feature = "cuda")]
            Self::Cuda(ref plan) => plan.workspace_bytes(),
        }
    }

    pub(crate) fn explain(&self) -> Vec<StepExplanation> {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(ref plan) => vec![plan.explain()],
            #[cfg(feature = "cuda")]
            Self::Cuda(ref plan) => plan.explain(),
        }
    }

    /// # Safety
    /// `launch` meets the terms of [`Launch`], and `runner` is of a back end that
    /// [shares plans](Backend::shares_plans_with) with the one that made this.
    pub(crate) unsafe fn run(&self, launch: &Launch<'_>, runner: Runner<'_>) -> Result<()> {
        match (self, runner) {
            #[cfg(feature = "cpu")]
            (Self::Cpu(plan), Runner::Cpu(threads)) => {
                // SAFETY: the caller's terms are this call's.
                unsafe { plan.run(launch, threads) };
                Ok(())
            }
            #[cfg(feature = "cuda")]
            // SAFETY: the caller's terms are this call's.
            (Self::Cuda(plan), Runner::Cuda(stream, _)) => unsafe { plan.run(launch, stream) },
            #[allow(unreachable_patterns, reason = "with one back end every pair matches")]
            _ => unreachable!("a plan only ever moves between devices of one back end"),
        }
    }
}
