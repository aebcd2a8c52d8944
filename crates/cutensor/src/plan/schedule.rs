//! All of a plan but its device.

use std::ops::Range;
use std::sync::Arc;

use cutensor_core::launch::{Launch, Outcome};
use cutensor_core::lowering::{Signature, SliceSummary};

use super::arguments::Bindings;
use super::route::{Body, Execution, Route, StepTables};
use crate::backend::{Backend, Runner};
use crate::{Error, ErrorKind, Explanation, PlanOptions, Result};

/// The most runs of steps in one CUDA graph. Each takes memory in the driver, and slices are meant
/// to save memory.
const MAX_RECORDED_RUNS: usize = 1 << 14;

pub(crate) struct Schedule {
    pub(super) signature: Signature,
    /// The inputs that a step gathers from, in ascending order. They need memory, however small.
    pub(super) gathered_inputs: Vec<usize>,
    /// The need, from an aligned address.
    pub(super) aligned_workspace_bytes: usize,
    /// The need, from any address that the back end's memory may have.
    pub(super) workspace_bytes: usize,
    /// How many executions cuTENSOR spends on tuning.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub(super) tuning_runs: u32,
    /// Whether the steps can be recorded as a CUDA graph. cuTENSOR does not say so of a block-sparse
    /// contraction, whose tables of pointers are in host memory.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub(super) is_recordable: bool,
    pub(super) route: Arc<Route>,
    notes: Vec<String>,
}

impl Schedule {
    /// `route` is for a task with this signature. A caller's workspace needs `slack` to be aligned.
    pub(super) fn new(
        signature: Signature,
        route: Arc<Route>,
        slack: usize,
        options: &PlanOptions,
        notes: Vec<String>,
    ) -> Self {
        let mut all_runs = 0usize;
        route.for_each_call(1, &mut |_, runs| all_runs = all_runs.saturating_add(runs));
        let mut gathered_inputs = route.gathered_inputs();
        gathered_inputs.sort_unstable();
        let needed = route.workspace_bytes;
        Self {
            signature,
            gathered_inputs,
            aligned_workspace_bytes: needed,
            workspace_bytes: if needed > 0 { needed + slack } else { 0 },
            tuning_runs: options.autotune_candidates(),
            is_recordable: !route.has_sparse_call() && all_runs <= MAX_RECORDED_RUNS,
            route,
            notes,
        }
    }

    pub(super) fn order(&self) -> &[(usize, usize)] {
        match &self.route.body {
            Body::Steps(routine) => &routine.order,
            Body::Call(..) => &[],
        }
    }

    pub(super) fn slice_count(&self) -> usize {
        match &self.route.body {
            Body::Steps(routine) => routine.slicing.count(),
            Body::Call(..) => 1,
        }
    }

    pub(super) fn summary(&self) -> Option<&SliceSummary> {
        match &self.route.body {
            Body::Steps(routine) => Some(&routine.summary),
            Body::Call(..) => None,
        }
    }

    pub(super) fn explain(&self, slices: &Range<usize>, seconds: &[f64]) -> Explanation {
        let summary = self.summary().cloned().unwrap_or_default();
        Explanation::new(self.route.explain(slices, seconds), self.workspace_bytes)
            .with_network(self.order().into(), self.slice_count(), summary)
            .with_notes(self.notes.clone())
    }

    /// Launches the steps of the bindings' slices.
    ///
    /// # Safety
    /// `bindings` have passed their checks against this schedule's signature, with a workspace of
    /// the size needed, and all that memory is borrowed and ordered for `runner`, which is of
    /// `backend`. That shares plans with the one that made the schedule.
    pub(super) unsafe fn launch(
        &self,
        bindings: &Bindings,
        tables: &mut Option<Box<StepTables>>,
        backend: &Backend,
        runner: Runner<'_>,
    ) -> Result<()> {
        let Bindings { inputs, outputs, scalars, workspace, .. } = bindings;
        let launch = Launch { inputs, outputs, scalars, workspace: *workspace };
        let (slices, progress) = (bindings.slices.clone(), bindings.progress.as_ref());
        let execution =
            Execution { backend, runner, slices, progress, laps: bindings.laps.as_ref() };
        // SAFETY: the caller's terms are this call's.
        match unsafe { self.route.run(&launch, &execution, tables) }? {
            Outcome::Done => Ok(()),
            // Only tuning runs a route with no fallback.
            Outcome::Declined => {
                Err(Error::new(ErrorKind::Unsupported, "it was declined at execution"))
            }
        }
    }
}
