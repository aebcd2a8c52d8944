//! What a plan does, and why.

use std::fmt;

use crate::lowering::SliceSummary;
use crate::{Engine, Mode};

/// A plan's account of itself. Its wording and its choice of engines may change in any release.
///
/// `Plan::explain` and `explain_for_cuda` give one. It prints as a line for each step, and the totals.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::Explanation;
///
/// /// The bytes that a plan moves only to suit an engine.
/// fn copied_bytes(explanation: &Explanation) -> u128 {
///     explanation.steps().iter().filter(|step| step.is_copy()).map(|step| step.bytes()).sum()
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Explanation {
    steps: Vec<StepExplanation>,
    workspace_bytes: usize,
    order: Vec<(usize, usize)>,
    slice_count: usize,
    summary: SliceSummary,
    notes: Vec<String>,
}

/// One step of an [`Explanation`].
#[derive(Clone, Debug)]
pub struct StepExplanation {
    kind: &'static str,
    engine: Engine,
    why: String,
    arithmetic: String,
    refusals: Vec<String>,
    timings: Vec<Timing>,
    is_copy: bool,
    flops: u128,
    bytes: u128,
    runs: usize,
    source: Option<String>,
    label: String,
    seconds: Option<f64>,
}

/// One alternative for a step, as [tuning](crate::PlanOptions::with_tuning) measured it.
#[derive(Clone, Debug, PartialEq)]
pub struct Timing {
    name: String,
    seconds: f64,
    agrees: bool,
    is_chosen: bool,
}

impl Timing {
    #[doc(hidden)]
    pub fn new(name: String, seconds: f64, agrees: bool, is_chosen: bool) -> Self {
        Self { name, seconds, agrees, is_chosen }
    }

    /// The alternative, in words that may change in any release.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The best time of one run.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// Whether its result matched the reference's. One that did not is never chosen.
    pub fn agrees(&self) -> bool {
        self.agrees
    }

    /// Whether the plan runs it.
    pub fn is_chosen(&self) -> bool {
        self.is_chosen
    }
}

impl Explanation {
    #[doc(hidden)]
    pub fn new(steps: Vec<StepExplanation>, workspace_bytes: usize) -> Self {
        let (order, summary, notes) = Default::default();
        Self { steps, workspace_bytes, order, slice_count: 1, summary, notes }
    }

    #[doc(hidden)]
    pub fn with_network(
        self,
        order: Vec<(usize, usize)>,
        slice_count: usize,
        summary: SliceSummary,
    ) -> Self {
        Self { order, slice_count, summary, ..self }
    }

    /// Puts `notes` after those already known.
    #[doc(hidden)]
    pub fn with_notes(mut self, notes: Vec<String>) -> Self {
        self.notes.extend(notes);
        self
    }

    /// What a user should be told about the plan as a whole: slices that multiply the work, a tuning
    /// file that was passed over, or an alternative that gave a wrong result.
    /// Each note is also logged as a warning.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The order of a sum of products, as [`with_order`](crate::PlanOptions::with_order) takes it.
    /// It is empty for other operations.
    pub fn order(&self) -> &[(usize, usize)] {
        &self.order
    }

    /// How many slices the work is divided into.
    pub fn slice_count(&self) -> usize {
        self.slice_count
    }

    /// The modes that are sliced, each with the length of its pieces, as
    /// [`with_sliced_modes`](crate::PlanOptions::with_sliced_modes) takes them. From one slice to the
    /// next, the last changes fastest.
    pub fn sliced_modes(&self) -> &[(Mode, usize)] {
        &self.summary.modes
    }

    /// How many times the operations of the cheapest order, with no cap and no slices, the whole
    /// operation takes. It is 1 where slices and the cap cost nothing.
    pub fn slicing_overhead(&self) -> f64 {
        self.summary.overhead
    }

    /// Where the workspace cap adds to the [overhead](Self::slicing_overhead), a cap that would add at
    /// most a hundredth.
    pub fn cap_without_overhead(&self) -> Option<usize> {
        self.summary.cap_without_overhead
    }

    /// The steps, in the order that they run. Work with an empty output has none.
    pub fn steps(&self) -> &[StepExplanation] {
        &self.steps
    }

    /// The operations of all steps.
    pub fn flops(&self) -> u128 {
        self.steps.iter().map(StepExplanation::flops).fold(0, u128::saturating_add)
    }

    /// The scratch memory needed, intermediates included. Where nothing was planned on a device,
    /// what cuTENSOR would ask for is unknown and left out.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }
}

impl StepExplanation {
    pub(crate) fn new(
        kind: &'static str,
        engine: Engine,
        why: String,
        flops: u128,
        bytes: u128,
    ) -> Self {
        Self {
            kind,
            engine,
            why,
            arithmetic: String::new(),
            refusals: vec![],
            timings: vec![],
            is_copy: false,
            flops,
            bytes,
            runs: 1,
            source: None,
            label: String::new(),
            seconds: None,
        }
    }

    #[doc(hidden)]
    pub fn with_arithmetic(self, arithmetic: String) -> Self {
        Self { arithmetic, ..self }
    }

    /// Puts `timings` before those already known.
    #[doc(hidden)]
    pub fn with_timings(mut self, timings: impl IntoIterator<Item = Timing>) -> Self {
        self.timings.splice(..0, timings);
        self
    }

    /// Counts the step as run this many times as often.
    #[doc(hidden)]
    pub fn repeated(self, runs: usize) -> Self {
        let total = |count: u128| count.saturating_mul(runs as u128);
        let runs = self.runs.saturating_mul(runs);
        Self { flops: total(self.flops), bytes: total(self.bytes), runs, ..self }
    }

    /// Puts `refusals` before those already known.
    #[doc(hidden)]
    pub fn with_refusals(mut self, refusals: impl IntoIterator<Item = String>) -> Self {
        self.refusals.splice(..0, refusals);
        self
    }

    /// Puts `reason` before the one already known.
    #[doc(hidden)]
    pub fn with_reason(self, reason: &str) -> Self {
        if reason.is_empty() {
            self
        } else {
            Self { why: format!("{reason}; {}", self.why), ..self }
        }
    }

    #[doc(hidden)]
    pub fn with_source(self, source: impl Into<String>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    #[doc(hidden)]
    pub fn with_label(self, label: &str) -> Self {
        Self { label: label.into(), ..self }
    }

    #[doc(hidden)]
    pub fn with_seconds(self, seconds: Option<f64>) -> Self {
        Self { seconds, ..self }
    }

    /// For a step of a graph, the ops that it covers and the tensors that it writes and reads, in words
    /// that may change in any release. It is empty for other steps.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// In the profile of a graph, how long the step took. Where an op's copies and product are several
    /// steps, the product has the time of them all.
    pub fn seconds(&self) -> Option<f64> {
        self.seconds
    }

    /// Marks a step that only moves data, and so counts no operations.
    #[doc(hidden)]
    pub fn into_copy(self) -> Self {
        Self { is_copy: true, flops: 0, ..self }
    }

    /// Marks a later launch of a step, whose first launch has counted its operations and bytes.
    #[doc(hidden)]
    pub fn into_continuation(self) -> Self {
        Self { flops: 0, bytes: 0, ..self }
    }

    /// What the step computes; for an operation, [`OperationKind::name`](crate::OperationKind::name).
    pub fn kind(&self) -> &str {
        self.kind
    }

    /// What runs it.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// Why it runs that way.
    pub fn why(&self) -> &str {
        &self.why
    }

    /// The type in which its sums are kept, and whether it may use tensor cores.
    pub fn arithmetic(&self) -> &str {
        &self.arithmetic
    }

    /// The alternatives that were timed in making this plan; none unless it was
    /// [tuned](crate::PlanOptions::with_tuning).
    pub fn timings(&self) -> &[Timing] {
        &self.timings
    }

    /// The routes that were passed over, each with its reason.
    pub fn refusals(&self) -> &[String] {
        &self.refusals
    }

    /// Whether the step only copies an operand into a form that another step needs.
    pub fn is_copy(&self) -> bool {
        self.is_copy
    }

    /// Arithmetic operations. A pairwise step costs the product of its extents, doubled if it sums.
    pub fn flops(&self) -> u128 {
        self.flops
    }

    /// The bytes of all its tensors, each element counted once.
    pub fn bytes(&self) -> u128 {
        self.bytes
    }

    /// How often a sliced plan runs the step. Its operations and bytes are those of all runs.
    pub fn runs(&self) -> usize {
        self.runs
    }

    /// The CUDA C++ of a generated kernel.
    pub fn source(&self) -> Option<&str> {
        self.source.as_deref()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, step) in (1..).zip(&self.steps) {
            writeln!(f, "{number}. {step}")?;
        }
        for note in &self.notes {
            writeln!(f, "note: {note}")?;
        }
        if self.order.len() > 1 {
            writeln!(f, "order: {:?}", self.order)?;
        }
        write!(f, "total: {} FLOP, {} bytes of workspace", self.flops(), self.workspace_bytes)?;
        if self.slice_count > 1 { write!(f, ", {} slices", self.slice_count) } else { Ok(()) }
    }
}

impl fmt::Display for StepExplanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(seconds) = self.seconds {
            write!(f, "{:.1} µs, ", seconds * 1e6)?;
        }
        if !self.label.is_empty() {
            write!(f, "{}: ", self.label)?;
        }
        let copy = if self.is_copy { " (a copy)" } else { "" };
        let runs = if self.runs > 1 { format!(" in {} runs", self.runs) } else { String::new() };
        write!(
            f,
            "{}{copy} on {}{runs}, {} FLOP, {} bytes: {}; {}",
            self.kind, self.engine, self.flops, self.bytes, self.why, self.arithmetic
        )?;
        self.timings.iter().try_for_each(|timing| write!(f, "\n   timed: {timing}"))?;
        self.refusals.iter().try_for_each(|refusal| write!(f, "\n   passed over: {refusal}"))
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match (self.agrees, self.is_chosen) {
            (false, _) => " (wrong result)",
            (true, true) => " (chosen)",
            (true, false) => "",
        };
        write!(f, "{}: {:.1} µs{verdict}", self.name, self.seconds * 1e6)
    }
}
