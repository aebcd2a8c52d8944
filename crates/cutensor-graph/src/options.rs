//! The choices in compiling a graph.

use cutensor::PlanOptions;

use crate::Pass;

/// The choices in compiling a graph. By default every pass runs and a GPU replays.
///
/// ```
/// use cutensor_graph::{CompileOptions, Pass, PlanOptions};
///
/// let options = CompileOptions::new()
///     .without(Pass::FoldScales)
///     .with_plan_options(PlanOptions::new().with_workspace_cap(1 << 30));
/// assert!(options.runs(Pass::DropDead) && !options.runs(Pass::FoldScales));
/// ```
#[derive(Clone, Debug, Default)]
pub struct CompileOptions {
    skipped: Vec<Pass>,
    pub(crate) launches_singly: bool,
    pub(crate) plan: PlanOptions,
}

impl CompileOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs only these passes, still in the order of [`Pass::ALL`].
    #[must_use]
    pub fn with_passes(self, passes: &[Pass]) -> Self {
        let skipped = Pass::ALL.iter().copied().filter(|pass| !passes.contains(pass)).collect();
        Self { skipped, ..self }
    }

    /// Switches one pass off.
    #[must_use]
    pub fn without(mut self, pass: Pass) -> Self {
        self.skipped.push(pass);
        self
    }

    /// Whether a GPU replays the steps as a CUDA graph, or launches them one by one.
    #[must_use]
    pub fn with_replay(self, replays: bool) -> Self {
        Self { launches_singly: !replays, ..self }
    }

    /// The options for planning the steps. A compute type applies to the floating-point einsums that a
    /// library runs. A workspace cap covers the intermediates too, but only [blocks of rows](Pass::BlockRows)
    /// shrink to meet it.
    #[must_use]
    pub fn with_plan_options(self, plan: PlanOptions) -> Self {
        Self { plan, ..self }
    }

    /// Whether `pass` runs.
    pub fn runs(&self, pass: Pass) -> bool {
        !self.skipped.contains(&pass)
    }
}
