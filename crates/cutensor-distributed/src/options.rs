//! The choices that a caller has for a job.

use std::path::PathBuf;
use std::time::Duration;

use cutensor::{PlanOptions, Progress};

/// Options for [`Group::plan`](crate::Group::plan).
///
/// ```
/// use std::time::Duration;
/// use cutensor::PlanOptions;
/// use cutensor_distributed::JobOptions;
///
/// let options = JobOptions::new()
///     .with_plan_options(PlanOptions::new().with_workspace_cap(8 << 30))
///     .with_checkpoint("amplitude.checkpoint")
///     .with_checkpoint_interval(Duration::from_secs(600));
/// ```
#[derive(Clone, Debug, Default)]
pub struct JobOptions {
    pub(crate) plan: PlanOptions,
    pub(crate) streams: bool,
    pub(crate) streaming_cap: Option<usize>,
    pub(crate) checkpoint: Option<PathBuf>,
    pub(crate) checkpoint_interval: Option<Duration>,
    pub(crate) ranks: Option<usize>,
    pub(crate) trusts_operands: bool,
    pub(crate) progress: Option<Progress>,
}

impl JobOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The options of each rank's plans. Each rank searches for an order with their seed plus its number,
    /// and all take the best. The workspace cap holds for each rank, and is the least that any gives.
    #[must_use]
    pub fn with_plan_options(self, plan: PlanOptions) -> Self {
        Self { plan, ..self }
    }

    /// Whether to choose slices small enough that operands in host memory can pass through a GPU one slice
    /// at a time, in nine tenths of its free memory. Otherwise, as by default, a rank copies all of its
    /// windows there first. The CPU ignores it.
    #[must_use]
    pub fn with_streaming(self, streams: bool) -> Self {
        Self { streams, ..self }
    }

    /// [Streams](Self::with_streaming) within this much GPU memory, workspace included. Ranks that share a
    /// GPU need it.
    #[must_use]
    pub fn with_streaming_cap(self, bytes: usize) -> Self {
        Self { streams: true, streaming_cap: Some(bytes), ..self }
    }

    /// Saves finished slices in `folder`, which all ranks see, and resumes from what is there. The order
    /// and slices that the folder holds replace any others. It stays when the job ends.
    #[must_use]
    pub fn with_checkpoint(self, folder: impl Into<PathBuf>) -> Self {
        Self { checkpoint: Some(folder.into()), ..self }
    }

    /// The least time between a rank's saves; zero saves after each slice. The default is a minute, or a
    /// hundred times as long as the last save took if that is more.
    #[must_use]
    pub fn with_checkpoint_interval(self, interval: Duration) -> Self {
        Self { checkpoint_interval: Some(interval), ..self }
    }

    /// Chooses slices for this many ranks instead of the group's own number: to see the plan of a larger
    /// job, or to start a checkpoint that more ranks will resume.
    #[must_use]
    pub fn with_ranks(self, ranks: usize) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    /// Whether ranks compare hashes of their operands, as by default they do. It reads each operand once.
    /// A checkpoint always needs the hashes.
    #[must_use]
    pub fn with_operand_check(self, checks: bool) -> Self {
        Self { trusts_operands: !checks, ..self }
    }

    /// Reports how much of this rank's remaining slices is done. [Cancelling](Progress::cancel) it on any
    /// rank ends the job after the current slices, with the checkpoint saved and the outputs untouched.
    #[must_use]
    pub fn with_progress(self, progress: &Progress) -> Self {
        Self { progress: Some(progress.clone()), ..self }
    }
}
