//! The form in which anything plannable reaches a device: candidates, each a list of steps.

mod arena;
mod slicing;
mod slot;
mod verify;

pub use arena::Arena;
pub use slicing::{Cut, Occasion, Phase, Slicing, Turn};
pub use slot::{Buffer, Motion, Slot};

use crate::work::Work;
use crate::{DType, Engine, PlanOptions, Result, Scalar, TensorDescriptor};

/// Something that a device can plan, such as an [`OperationDescriptor`](crate::OperationDescriptor)
/// or a fused program bound to its layouts.
///
/// Use it in bounds and as `dyn Lower`. Only cutensor's own crates implement it: its method is
/// hidden, and takes types that `cutensor` does not export.
pub trait Lower {
    /// The ways to compute this on `platform`, best first.
    #[doc(hidden)]
    fn lower(&self, platform: Platform, options: &PlanOptions) -> Result<Lowering>;
}

/// The sort of device that is planning.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Platform {
    /// The CPU back end.
    Cpu,
    /// cuTENSOR and generated kernels.
    Cuda,
}

/// The arguments that an execution takes.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// The tensors that are only read.
    pub inputs: Vec<TensorDescriptor>,
    /// The tensors that are written. Steps may read them too.
    pub outputs: Vec<TensorDescriptor>,
    /// The type that each scalar must fit.
    pub scalars: Vec<DType>,
    /// The pairs of input and output that may be the same memory. A [`Lowering`] sorts them.
    pub in_place: Vec<(usize, usize)>,
}

impl Signature {
    /// The whole of an input.
    pub fn input(&self, index: usize) -> Slot {
        Slot::whole(Buffer::Input(index), self.inputs[index].clone())
    }

    /// The whole of an output.
    pub fn output(&self, index: usize) -> Slot {
        Slot::whole(Buffer::Output(index), self.outputs[index].clone())
    }
}

/// Where a step's launch scalar comes from.
#[derive(Clone, Copy, Debug)]
pub enum Coefficient {
    /// This scalar of the execution.
    Argument(usize),
    /// A fixed number.
    Constant(Scalar),
}

/// Work bound to memory.
#[derive(Clone, Debug)]
pub struct Step {
    /// What is computed.
    pub work: Work,
    /// The memory of each input of the work.
    pub inputs: Vec<Slot>,
    /// The memory of each output of the work.
    pub outputs: Vec<Slot>,
    /// Each launch scalar of the work.
    pub scalars: Vec<Coefficient>,
    /// When the step runs: once, unless its candidate is sliced.
    pub occasion: Occasion,
}

impl Step {
    /// Binds `work`. [`Lowering::new`] checks that everything fits.
    pub fn new(
        work: Work,
        inputs: Vec<Slot>,
        outputs: Vec<Slot>,
        scalars: Vec<Coefficient>,
    ) -> Self {
        Self { work, inputs, outputs, scalars, occasion: Occasion::default() }
    }
}

/// One way to compute the whole.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// What this way is, for explanations; empty if there is nothing to say.
    pub why: String,
    /// The steps, which run in order. A temporary lives from its first step to its last.
    pub steps: Vec<Step>,
    /// An engine that must take every step, with no copies, or else the candidate is passed over.
    pub engine: Option<Engine>,
    /// The loop around the steps that repeat.
    pub slicing: Slicing,
    /// For a sum of products, its order as [`PlanOptions::with_order`] takes it.
    pub order: Vec<(usize, usize)>,
}

impl Candidate {
    /// A candidate for any engine.
    pub fn new(why: impl Into<String>, steps: Vec<Step>) -> Self {
        Self { why: why.into(), steps, engine: None, slicing: Slicing::default(), order: vec![] }
    }
}

/// Candidates whose steps are known to stay within the arguments of a signature, and never to race.
#[derive(Clone, Debug)]
pub struct Lowering {
    signature: Signature,
    candidates: Vec<Candidate>,
    refusals: Vec<String>,
}

impl Lowering {
    /// Checks `candidates`, of which there is at least one, against `signature`.
    pub fn new(mut signature: Signature, candidates: Vec<Candidate>) -> Result<Self> {
        signature.in_place.sort_unstable();
        verify::verify(&signature, &candidates)?;
        Ok(Self { signature, candidates, refusals: vec![] })
    }

    /// Records why a way that a reader might expect is not among the candidates.
    #[must_use]
    pub fn with_refusal(mut self, reason: impl Into<String>) -> Self {
        self.refusals.push(reason.into());
        self
    }

    /// The arguments that an execution takes.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The candidates, best first.
    pub fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    /// The reasons given to [`with_refusal`](Self::with_refusal).
    pub fn refusals(&self) -> &[String] {
        &self.refusals
    }
}
