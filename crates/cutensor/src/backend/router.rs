//! What the planner asks of a back end: the alternatives for a step, and a plan for one of them.

use std::fmt;
use std::sync::Arc;

use cutensor_core::launch::WORKSPACE_ALIGNMENT;
use cutensor_core::lowering::{Basis, Offer};
use cutensor_core::work::Work;

use super::{Backend, StepPlan};
use crate::{Engine, PlanOptions, Result};

/// A back end, as the planner sees it.
#[derive(Clone, Copy)]
pub(crate) enum Router<'a> {
    Device(&'a Backend),
    /// A GPU that is not there, for explanations.
    #[cfg(feature = "cuda")]
    Described(cutensor_cuda::Target),
}

/// One of a back end's ways to run a step.
#[derive(Clone, Debug)]
pub(crate) enum Method {
    /// The CPU's default, or a variation of it.
    #[cfg(feature = "cpu")]
    Cpu(Option<cutensor_cpu::Variation>),
    /// A product of blocks on the CPU, between copies.
    #[cfg(feature = "cpu")]
    Copies(cutensor_core::sparse::Copies),
    #[cfg(feature = "cuda")]
    Cuda(cutensor_cuda::Alternative),
}

impl Router<'_> {
    pub(crate) fn is_cuda(self) -> bool {
        match self {
            Self::Device(backend) => backend.is_cuda(),
            #[cfg(feature = "cuda")]
            Self::Described(_) => true,
        }
    }

    pub(crate) fn has(self, engine: Engine) -> bool {
        (engine != Engine::Cpu) == self.is_cuda()
    }

    /// What a caller must lend beyond a plan's need, if it has any: host memory has any alignment.
    pub(crate) fn slack(self) -> usize {
        if self.is_cuda() { 0 } else { WORKSPACE_ALIGNMENT }
    }

    /// The ways to run `work` that are taken with no timing, best first; with `only`, that engine's.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub(crate) fn ordinary(
        self,
        work: &Work,
        options: &PlanOptions,
        only: Option<Engine>,
    ) -> Vec<Method> {
        match self {
            #[cfg(feature = "cpu")]
            Self::Device(Backend::Cpu(_)) => {
                let copies = cutensor_cpu::StepPlan::copies(work).map(Method::Copies);
                copies.into_iter().chain([Method::Cpu(None)]).collect()
            }
            #[cfg(feature = "cuda")]
            _ => (cutensor_cuda::Alternative::ordinary(work, options, only).into_iter())
                .map(Method::Cuda)
                .collect(),
            #[cfg(not(any(feature = "cpu", feature = "cuda")))]
            _ => vec![],
        }
    }

    /// The further ways that tuning times.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub(crate) fn trials(
        self,
        work: &Work,
        options: &PlanOptions,
        only: Option<Engine>,
    ) -> Vec<Method> {
        match self {
            #[cfg(feature = "cpu")]
            Self::Device(Backend::Cpu(host)) => {
                let variations = cutensor_cpu::StepPlan::variations(work, &host.threads, options);
                variations.into_iter().map(Some).map(Method::Cpu).collect()
            }
            #[cfg(feature = "cuda")]
            Self::Device(Backend::Cuda(stream)) => {
                let target = stream.context().target();
                let trials = cutensor_cuda::Alternative::trials(work, target, options, only);
                trials.into_iter().map(Method::Cuda).collect()
            }
            #[cfg(any(feature = "cuda", not(feature = "cpu")))]
            _ => vec![],
        }
    }

    /// Works out `method`, which this router gave for `work`.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub(crate) fn offer(
        self,
        work: &Work,
        method: &Method,
        options: &PlanOptions,
        basis: Basis,
    ) -> Result<Offer<StepPlan>> {
        match (self, method) {
            #[cfg(feature = "cpu")]
            (Self::Device(Backend::Cpu(host)), Method::Cpu(variation)) => {
                use cutensor_cpu::StepPlan as Plan;
                let plan = match variation {
                    None => Plan::new(work, &host.threads, options),
                    Some(variation) => Plan::varied(work, &host.threads, options, variation),
                };
                Ok(Offer::Call(StepPlan::Cpu(Arc::new(plan?))))
            }
            #[cfg(feature = "cpu")]
            (_, Method::Copies(copies)) => Ok(Offer::Steps(copies.around(work, None)?)),
            #[cfg(feature = "cuda")]
            (Self::Device(Backend::Cuda(stream)), &Method::Cuda(alternative)) => {
                Ok(stream.plan(work, alternative, options, basis)?.map(StepPlan::Cuda))
            }
            #[cfg(feature = "cuda")]
            (Self::Described(target), Method::Cuda(alternative)) => Ok(alternative
                .describe(work, &target, options)?
                .map(Arc::new)
                .map(StepPlan::Described)),
            #[allow(unreachable_patterns, reason = "with one back end every pair matches")]
            _ => unreachable!("a method goes back to the router that gave it"),
        }
    }
}

impl Method {
    /// Whether tuning checks the results of the others against its own.
    pub(crate) fn is_reference(&self) -> bool {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(ref variation) => variation.is_none(),
            #[cfg(feature = "cpu")]
            Self::Copies(_) => false,
            #[cfg(feature = "cuda")]
            Self::Cuda(alternative) => alternative.is_reference(),
        }
    }

    /// Whether speed is no reason to take it.
    pub(crate) fn is_last_resort(&self) -> bool {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(_) | Self::Copies(_) => false,
            #[cfg(feature = "cuda")]
            Self::Cuda(alternative) => alternative.is_last_resort(),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            #[cfg(feature = "cpu")]
            Self::Cpu(None) => f.write_str("the default"),
            #[cfg(feature = "cpu")]
            Self::Cpu(Some(ref variation)) => variation.fmt(f),
            #[cfg(feature = "cpu")]
            Self::Copies(_) => f.write_str("after copies"),
            #[cfg(feature = "cuda")]
            Self::Cuda(alternative) => alternative.fmt(f),
        }
    }
}
