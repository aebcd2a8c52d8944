//! Chooses the engine for a step. Routing is pure: it needs no GPU and loads no library.

mod call;
mod cost;
mod direct;
mod packed;
mod sparse;
pub(crate) mod tables;
#[cfg(test)]
mod tests;

pub(crate) use call::{Call, Entry, Operand};
pub(crate) use direct::call as direct_call;
pub(crate) use packed::{Packing, Place, Stage};
pub(crate) use sparse::{SparseCall, SparseTensor};

use cutensor_core::operation::Form;
use cutensor_core::work::Work;
use cutensor_core::{Algorithm, ComputeType, Engine, Error, ErrorKind, PlanOptions, Result};

use crate::{Target, codegen};

/// Why a way of running a step is ruled out.
type Refusal = String;

/// A way to run a step.
#[derive(Clone, Debug)]
pub(crate) enum Way {
    /// One call to cuTENSOR.
    Library(Call),
    /// One call to cuTENSOR on block-sparse tensors.
    Sparse(Box<SparseCall>),
    /// Generated copies around one call to cuTENSOR.
    Packed(Packing),
    /// Generated kernels alone.
    Generated,
}

impl Way {
    /// The name under which its refusal is listed.
    fn name(&self) -> &'static str {
        match self {
            Self::Library(_) | Self::Sparse(_) => LIBRARY,
            Self::Packed(_) => PACKED,
            Self::Generated => "a generated kernel",
        }
    }
}

const LIBRARY: &str = "cuTENSOR";
const TAKEN_AS_IT_IS: &str = "cuTENSOR takes these types, operators and strides";
const PACKED: &str = "cuTENSOR after copies";

/// A way, and the reason for its place in the order.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub way: Way,
    pub why: &'static str,
}

/// The ways to run a step.
#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    /// Best first.
    pub candidates: Vec<Candidate>,
    /// The ways that were ruled out beforehand, each with its reason.
    pub refusals: Vec<String>,
}

/// Why an engine did not take a candidate.
pub(crate) enum Failure {
    /// Another candidate may succeed.
    Refused(Error),
    /// Something is broken, and planning stops.
    Fatal(Error),
}

impl Failure {
    pub(crate) fn over_cap(bytes: usize, cap: usize) -> Self {
        let message = format!("it asks for {bytes} bytes of workspace, and the cap leaves {cap}");
        Self::Refused(Error::new(ErrorKind::OutOfMemory, message))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Unsupported | ErrorKind::LibraryMissing => Self::Refused(error),
            _ => Self::Fatal(error),
        }
    }
}

impl Route {
    pub(crate) fn new(work: &Work, target: &Target, options: &PlanOptions) -> Self {
        let mut route = Self::default();
        if let Some((blocks, operation)) = work.blocks().zip(work.descriptor()) {
            match SparseCall::new(blocks, operation.arithmetic_type(), target) {
                Ok(call) => {
                    route.add(Way::Sparse(call.into()), "cuTENSOR takes these types and layouts")
                }
                Err(reason) => route.refuse(LIBRARY, &reason),
            }
            return route;
        }
        match options.engine() {
            None => route.choose(work, target, options),
            Some(Engine::Nvrtc) => route.add(Way::Generated, "the engine is forced"),
            Some(Engine::Cutensor) => match direct::call(work, target, options) {
                Ok(call) => route.add_call(call, TAKEN_AS_IT_IS),
                Err(reason) => route.refuse(LIBRARY, &reason),
            },
            Some(other) => route.refuse(other.name(), "it is not an engine of a CUDA device"),
        }
        route
    }

    fn choose(&mut self, work: &Work, target: &Target, options: &PlanOptions) {
        let Some(operation) = work.descriptor() else {
            return self.add(Way::Generated, "");
        };
        let is_contraction = operation.form() == Form::SumProduct { factors: 2 };
        let kernel_wins = if !is_contraction {
            None
        } else if work.nest().reduced_size() == 1 {
            Some("nothing is summed, so the product is element-wise")
        } else {
            codegen::is_tiny_batch(work).then_some("cuTENSOR is slow on batches of tiny matrices")
        };
        if let Some(why) = kernel_wins {
            self.add(Way::Generated, why);
        }
        match direct::call(work, target, options) {
            Ok(call) => self.add_call(call, TAKEN_AS_IT_IS),
            Err(reason) => {
                self.refuse(LIBRARY, &reason);
                // Other operations read each element once, so a copy could only slow them down.
                if is_contraction && kernel_wins.is_none() {
                    match Packing::new(work, operation, target, options) {
                        Ok(packing) => self.add(
                            Way::Packed(packing),
                            "copies and cuTENSOR are estimated to beat a generated kernel",
                        ),
                        Err(reason) => self.refuse(PACKED, &reason),
                    }
                }
            }
        }
        if kernel_wins.is_none() {
            self.add(Way::Generated, "");
        }
    }

    fn add(&mut self, way: Way, why: &'static str) {
        self.candidates.push(Candidate { way, why });
    }

    /// Adds `call`, then the same with the default algorithm and then in IEEE arithmetic, in case
    /// what was chosen is refused.
    fn add_call(&mut self, call: Call, why: &'static str) {
        let by_default = Call { algorithm: Algorithm::Default, ..call.clone() };
        let in_ieee =
            Call { compute: ComputeType::for_dtype(call.arithmetic), ..by_default.clone() };
        let (is_chosen, is_ieee) =
            (call.algorithm != Algorithm::Default, call.compute == in_ieee.compute);
        self.add(Way::Library(call), why);
        if is_chosen {
            self.add(Way::Library(by_default), "cuTENSOR takes it with its default algorithm");
        }
        if !is_ieee {
            self.add(Way::Library(in_ieee), "cuTENSOR takes it in IEEE arithmetic");
        }
    }

    fn refuse(&mut self, way: &str, reason: &str) {
        self.refusals.push(format!("{way}: {reason}"));
    }

    /// The first candidate that `accept` takes, and the refusals before it.
    pub(crate) fn first_accepted<T>(
        self,
        work: &Work,
        mut accept: impl FnMut(&Candidate) -> Result<T, Failure>,
    ) -> Result<(T, Vec<String>)> {
        let Self { candidates, mut refusals } = self;
        let mut kind = ErrorKind::Unsupported;
        // The places searched for a library, which follow its error's first line.
        let mut details = String::new();
        for candidate in &candidates {
            match accept(candidate) {
                Ok(accepted) => return Ok((accepted, refusals)),
                Err(Failure::Fatal(error)) => return Err(error),
                Err(Failure::Refused(error)) => {
                    // Prefer a kind that tells the caller what to change.
                    if kind == ErrorKind::Unsupported {
                        kind = error.kind();
                    }
                    let text = error.to_string();
                    let (reason, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
                    refusals.push(format!("{}: {reason}", candidate.way.name()));
                    details += rest;
                }
            }
        }
        let (name, refusals) = (work.kind(), refusals.join("; "));
        Err(Error::new(kind, format!("no engine can run `{name}`: {refusals}{details}")))
    }
}
