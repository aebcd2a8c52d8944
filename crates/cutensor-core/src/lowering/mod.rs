//! The form in which anything plannable reaches a device: candidates, each a list of steps.

mod arena;
mod slicing;
mod slot;
mod verify;

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

pub use arena::Arena;
pub use slicing::{Cut, Phase, RunCondition, SliceSummary, Slicing, Turn};
pub use slot::{Buffer, Motion, Slot};

use crate::nest::{NestOperand, NestSpec};
pub use crate::program::Coefficient;
use crate::program::{ProgramBuilder, Store};
use crate::work::Work;
use crate::{DType, Engine, Mode, PlanOptions, Result, Scalar, TensorDescriptor};

/// Something that a device can plan, such as an [`OperationDescriptor`](crate::OperationDescriptor)
/// or a fused program bound to its layouts.
///
/// Use it in bounds and as `dyn Lower`. Only cutensor's own crates implement it: its method is
/// hidden, and takes types that `cutensor` does not export.
pub trait Lower {
    /// The ways to compute this, best first.
    #[doc(hidden)]
    fn lower(&self, options: &PlanOptions) -> Result<Lowering>;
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
    pub condition: RunCondition,
    /// For a step that only moves data to suit another step's engine, what it does.
    pub copy: Option<&'static str>,
    /// What explanations call the step, in the caller's own names.
    pub label: Option<Arc<str>>,
}

impl Step {
    /// Binds `work`. [`Lowering::new`] checks that everything fits.
    pub fn new(
        work: Work,
        inputs: Vec<Slot>,
        outputs: Vec<Slot>,
        scalars: Vec<Coefficient>,
    ) -> Self {
        Self {
            work,
            inputs,
            outputs,
            scalars,
            condition: RunCondition::default(),
            copy: None,
            label: None,
        }
    }

    /// The step that pads a tensor, by setting each element of `border` to `value`.
    pub fn fill(border: Slot, value: Scalar) -> Result<Self> {
        let (tensor, mut builder) = (border.tensor().clone(), ProgramBuilder::new(&[], &[]));
        let (dtype, modes): (_, Vec<Mode>) = (tensor.dtype(), (0..).take(tensor.rank()).collect());
        let value = builder.constant(value, dtype)?;
        let nest = NestSpec {
            program: builder.finish(vec![Store { output: 0, value, row: None }])?,
            inputs: vec![],
            outputs: vec![NestOperand::new(tensor, &modes)?],
            reduced: vec![],
            counters: vec![],
        };
        Ok(Self::new(Work::program("pad", nest.build()?), vec![], vec![border], vec![]))
    }

    /// Binds `work` to each input and scalar of `signature`, in order, and to `output`.
    pub fn on_all_arguments(work: Work, signature: &Signature, output: Slot) -> Self {
        let inputs = (0..signature.inputs.len()).map(|index| signature.input(index)).collect();
        let scalars = (0..signature.scalars.len()).map(Coefficient::Argument).collect();
        Self::new(work, inputs, vec![output], scalars)
    }
}

/// One way to compute the whole.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// What this way is, for explanations; empty if there is nothing to say.
    pub why: String,
    /// The steps, which run in order. A temporary lives from its first step to its last.
    pub steps: Vec<Step>,
    /// An engine that must take each step as it is, copies aside, or else the candidate is passed
    /// over. No output is written before the last such step, so the same holds at execution.
    pub engine: Option<Engine>,
    /// The loop around the steps that repeat.
    pub slicing: Slicing,
    /// What callers are told about that loop.
    pub summary: SliceSummary,
    /// For a sum of products, its order as [`PlanOptions::with_order`] takes it.
    pub order: Vec<(usize, usize)>,
}

impl Candidate {
    /// A candidate for any engine.
    pub fn new(why: impl Into<String>, steps: Vec<Step>) -> Self {
        let (slicing, summary) = Default::default();
        Self { why: why.into(), steps, engine: None, slicing, summary, order: vec![] }
    }
}

/// One call to a library that does all that a lowering's steps do. It is only worked out for a
/// device that has the library.
#[derive(Clone)]
pub struct Shortcut {
    /// What the call is, for explanations.
    pub why: &'static str,
    /// The library.
    pub engine: Engine,
    step: Arc<dyn Fn() -> Result<Step> + Send + Sync + RefUnwindSafe>,
}

impl Shortcut {
    /// `step` fails as unsupported, with the reason, if there is no such call after all.
    pub fn new(
        why: &'static str,
        engine: Engine,
        step: impl Fn() -> Result<Step> + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self { why, engine, step: Arc::new(step) }
    }
}

impl fmt::Debug for Shortcut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.why)
    }
}

/// Candidates whose steps are known to stay within the arguments of a signature, and never to race.
#[derive(Clone, Debug)]
pub struct Lowering {
    signature: Signature,
    candidates: Vec<Candidate>,
    shortcut: Option<Shortcut>,
}

impl Lowering {
    /// Checks `candidates`, of which there is at least one, against `signature`.
    pub fn new(mut signature: Signature, candidates: Vec<Candidate>) -> Result<Self> {
        signature.in_place.sort_unstable();
        verify::verify(&signature, &candidates)?;
        Ok(Self { signature, candidates, shortcut: None })
    }

    /// Puts `shortcut` before the candidates, unless the best of them has to be sliced.
    #[must_use]
    pub fn with_shortcut(self, shortcut: Option<Shortcut>) -> Self {
        Self { shortcut: shortcut.filter(|_| self.candidates[0].slicing.count() == 1), ..self }
    }

    /// The arguments that an execution takes.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The candidates, best first.
    pub fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    /// The call that is tried before the candidates.
    pub fn shortcut(&self) -> Option<&Shortcut> {
        self.shortcut.as_ref()
    }

    /// Works out `shortcut`, and checks it as the candidates were.
    pub fn candidate_for(&self, shortcut: &Shortcut) -> Result<Candidate> {
        let (engine, order) = (Some(shortcut.engine), self.candidates[0].order.clone());
        let steps = vec![(shortcut.step)()?];
        let candidate = Candidate { engine, order, ..Candidate::new(shortcut.why, steps) };
        verify::verify(&self.signature, std::slice::from_ref(&candidate))?;
        Ok(candidate)
    }
}

/// What the choice of an alternative rests on.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Basis {
    /// It will be taken if it can run, so it is refused where it is expected to be slow.
    Estimate,
    /// It will be timed, or has been.
    Measurement,
}

/// What a back end makes of one of its alternatives for a step.
#[derive(Debug)]
pub enum Offer<P> {
    /// Something that it runs itself.
    Call(P),
    /// Further steps, such as copies around a product. Their arguments are those of the step.
    Steps(Lowering),
}

impl<P> Offer<P> {
    /// The same offer, with its call converted.
    pub fn map<Q>(self, convert: impl FnOnce(P) -> Q) -> Offer<Q> {
        match self {
            Self::Call(call) => Offer::Call(convert(call)),
            Self::Steps(lowering) => Offer::Steps(lowering),
        }
    }
}
