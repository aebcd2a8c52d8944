//! The choices that a caller has in planning.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::{ComputeType, Mode};

/// What runs a step.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Engine {
    /// A cuTENSOR plan.
    Cutensor,
    /// A generated kernel, compiled by NVRTC.
    Nvrtc,
    /// The CPU back end.
    Cpu,
    /// A matrix product by cuBLASLt.
    Cublaslt,
}

impl Engine {
    /// `cutensor`, `cublaslt`, `nvrtc` or `cpu`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cutensor => "cutensor",
            Self::Cublaslt => "cublaslt",
            Self::Nvrtc => "nvrtc",
            Self::Cpu => "cpu",
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How cuTENSOR chooses its kernel. The named algorithms apply to contractions only.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Algorithm {
    /// By its performance model.
    #[default]
    Default,
    /// By a more accurate and slower model.
    Patient,
    /// Transposes both inputs, multiplies matrices, and transposes the result.
    Ttgt,
    /// Transposes an input, then contracts directly.
    Tgett,
    /// Contracts directly.
    Gett,
}

/// How much scratch memory cuTENSOR is offered. A plan reports only what it really needs.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum WorkspacePreference {
    /// The least with which it can run.
    Min,
    /// Enough for its best-suited algorithms.
    #[default]
    Default,
    /// Enough for all its algorithms.
    Max,
}

/// How long to search for the order of a sum of products. At every level the search is repeatable,
/// since it counts its moves and never reads a clock.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum SearchEffort {
    /// A few greedy passes, for a plan that runs once on small tensors.
    Low,
    /// In proportion to the cost of the best order so far, up to a few seconds.
    #[default]
    Default,
    /// Thirty times that.
    High,
}

/// Options for planning. The defaults give the fastest route that computes exactly what was asked.
///
/// `Device::plan_with` takes them, and reports those that cannot be met. An engine ignores the
/// options that are about another.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{ComputeType, PlanOptions};
///
/// let options = PlanOptions::new().with_compute_type(ComputeType::TF32).with_workspace_cap(1 << 30);
/// assert_eq!(options.workspace_cap(), Some(1 << 30));
/// assert!(options.allows_copies());
/// ```
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct PlanOptions {
    engine: Option<Engine>,
    forbids_copies: bool,
    waives_nan: bool,
    compute_type: Option<ComputeType>,
    algorithm: Algorithm,
    jit: bool,
    autotune_candidates: u32,
    tuning_time: Duration,
    tuning_memory: Option<usize>,
    tuning_file: Option<Arc<Path>>,
    workspace_preference: WorkspacePreference,
    workspace_cap: Option<usize>,
    kernel_cache_dir: Option<PathBuf>,
    search_effort: SearchEffort,
    order: Option<Arc<[(usize, usize)]>>,
    min_slices: usize,
    search_seed: u64,
    sliced_modes: Option<Arc<[(Mode, usize)]>>,
    /// As bits, which unlike a float can be hashed.
    max_slicing_overhead: Option<u64>,
}

impl PlanOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs every step on `engine`, or fails as unsupported with the reason. Only for cuBLASLt are
    /// operands still [copied](Self::with_copies), by other engines, to make matrices of them.
    #[must_use]
    pub fn with_engine(self, engine: Engine) -> Self {
        Self { engine: Some(engine), ..self }
    }

    /// Whether an operand may be copied into a layout or type that an engine prefers. The default
    /// is that it may.
    #[must_use]
    pub fn with_copies(self, allowed: bool) -> Self {
        Self { forbids_copies: !allowed, ..self }
    }

    /// Whether minimum, maximum and ReLU must propagate NaN, as by default they do. cuTENSOR does
    /// not promise that, so it gets those operators only if this is turned off.
    #[must_use]
    pub fn with_nan_propagation(self, required: bool) -> Self {
        Self { waives_nan: !required, ..self }
    }

    /// Computes a descriptor in `compute_type` instead of its own, for example TF32 for an einsum.
    #[must_use]
    pub fn with_compute_type(self, compute_type: ComputeType) -> Self {
        Self { compute_type: Some(compute_type), ..self }
    }

    /// Selects how cuTENSOR chooses its kernel.
    #[must_use]
    pub fn with_algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Lets cuTENSOR compile a kernel for each contraction, which can take seconds. It needs sm_80.
    #[must_use]
    pub fn with_jit(self, jit: bool) -> Self {
        Self { jit, ..self }
    }

    /// Has cuTENSOR time up to `candidates` kernels, one in each of a plan's first executions, and
    /// keep the fastest. Those executions are not warm, and their last bits may differ. The default
    /// is 0, for no tuning.
    #[must_use]
    pub fn with_autotuning(self, candidates: u32) -> Self {
        Self { autotune_candidates: candidates, ..self }
    }

    /// Has planning time each step's alternatives on the device, and take the fastest whose result is
    /// right. No alternative is started once `limit` has passed. The costliest steps go first, and
    /// those that are not reached keep their default routes. The default is zero, for no timing.
    ///
    /// The steps run on scratch tensors, which count against the
    /// [workspace cap](Self::with_workspace_cap). The choice may differ from one plan to the next,
    /// and with it the last bits of a sum, unless it is [kept in a file](Self::with_tuning_file).
    #[must_use]
    pub fn with_tuning(self, limit: Duration) -> Self {
        Self { tuning_time: limit, ..self }
    }

    /// Limits the memory that [tuning](Self::with_tuning) takes, and unlike the
    /// [workspace cap](Self::with_workspace_cap) nothing else. A step that needs more is not timed.
    #[must_use]
    pub fn with_tuning_memory(self, bytes: usize) -> Self {
        Self { tuning_memory: Some(bytes), ..self }
    }

    /// Takes the choices that the file at `path` has for this device, with no timing, and adds those
    /// that [tuning](Self::with_tuning) makes. Processes may share the file. One that cannot be used
    /// is passed over, and the plan's explanation has a note that says why.
    #[must_use]
    pub fn with_tuning_file(self, path: impl Into<PathBuf>) -> Self {
        Self { tuning_file: Some(path.into().into()), ..self }
    }

    /// Selects how much scratch memory cuTENSOR is offered.
    #[must_use]
    pub fn with_workspace_preference(self, workspace_preference: WorkspacePreference) -> Self {
        Self { workspace_preference, ..self }
    }

    /// Limits the plan's scratch memory, intermediates included. A sum of products is reordered
    /// or sliced to fit. A plan that cannot fit fails with the bytes that it needs.
    #[must_use]
    pub fn with_workspace_cap(self, bytes: usize) -> Self {
        Self { workspace_cap: Some(bytes), ..self }
    }

    /// Keeps compiled kernels in `dir` for later runs. Processes may share the folder. Its files are
    /// run as code on the GPU, so let only those you trust write to it.
    #[must_use]
    pub fn with_kernel_cache_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { kernel_cache_dir: Some(dir.into()), ..self }
    }

    /// Selects how long to search for the order of a sum of products.
    #[must_use]
    pub fn with_search_effort(self, search_effort: SearchEffort) -> Self {
        Self { search_effort, ..self }
    }

    /// Seeds the search for an order and for slices. The default is 0. Equal seeds give equal plans, so
    /// several machines can each try one, and all plan with the best.
    #[must_use]
    pub fn with_search_seed(self, seed: u64) -> Self {
        Self { search_seed: seed, ..self }
    }

    /// Contracts a sum of products in this order, written as NumPy's and opt_einsum's paths are.
    /// Each pair gives two positions in the list of factors; those two leave the list, and their
    /// product joins its end. So `[(1, 2), (0, 1)]` is A·(B·C).
    ///
    /// Planning fails as invalid, naming the pair, unless the order leaves exactly one tensor.
    #[must_use]
    pub fn with_order(self, pairs: impl IntoIterator<Item = (usize, usize)>) -> Self {
        Self { order: Some(pairs.into_iter().collect()), ..self }
    }

    /// Divides a sum of products into at least `count` slices, or as many as its extents allow, so
    /// that they can be spread over devices.
    #[must_use]
    pub fn with_min_slices(self, count: usize) -> Self {
        Self { min_slices: count, ..self }
    }

    /// Slices a sum of products along exactly these modes, each into pieces of the length beside it.
    /// A mode that cotengra slices has the length 1, and an empty list forbids slicing. An einsum's
    /// label is the mode of its code point. This overrides [`with_min_slices`](Self::with_min_slices).
    ///
    /// Planning fails as invalid, naming the mode, if it is unknown, repeated or summed within one
    /// factor, if a length is 0, or if more than two lengths leave a remainder.
    #[must_use]
    pub fn with_sliced_modes(self, lengths: impl IntoIterator<Item = (Mode, usize)>) -> Self {
        Self { sliced_modes: Some(lengths.into_iter().collect()), ..self }
    }

    /// Has planning fail if the [slicing overhead](crate::Explanation::slicing_overhead) would exceed
    /// `factor`, which is at least 1. The error is [`OutOfMemory`](crate::ErrorKind::OutOfMemory) and
    /// names a cap that would do, or [`Unsupported`](crate::ErrorKind::Unsupported) if no cap would.
    #[must_use]
    pub fn with_max_slicing_overhead(self, factor: f64) -> Self {
        Self { max_slicing_overhead: Some(factor.to_bits()), ..self }
    }

    /// These options without those about a whole plan, which would only dilute the caches of steps.
    #[doc(hidden)]
    #[must_use]
    pub fn for_steps(self) -> Self {
        Self {
            search_effort: SearchEffort::Default,
            order: None,
            min_slices: 0,
            search_seed: 0,
            sliced_modes: None,
            max_slicing_overhead: None,
            tuning_time: Duration::ZERO,
            tuning_memory: None,
            tuning_file: None,
            ..self
        }
    }

    /// These options with no engine forced.
    #[doc(hidden)]
    #[must_use]
    pub fn unforced(self) -> Self {
        Self { engine: None, ..self }
    }

    /// How long to search for an order.
    pub fn search_effort(&self) -> SearchEffort {
        self.search_effort
    }

    /// The caller's order.
    pub fn order(&self) -> Option<&[(usize, usize)]> {
        self.order.as_deref()
    }

    /// The fewest slices wanted.
    pub fn min_slices(&self) -> usize {
        self.min_slices.max(1)
    }

    /// The seed of the search.
    pub fn search_seed(&self) -> u64 {
        self.search_seed
    }

    /// The caller's sliced modes, each with the length of its pieces.
    pub fn sliced_modes(&self) -> Option<&[(Mode, usize)]> {
        self.sliced_modes.as_deref()
    }

    /// The most by which slicing may multiply the operations.
    pub fn max_slicing_overhead(&self) -> Option<f64> {
        self.max_slicing_overhead.map(f64::from_bits)
    }

    pub(crate) fn uncapped(self) -> Self {
        Self { workspace_cap: None, ..self }
    }

    /// Whether the caller wants slices, whatever the memory.
    pub(crate) fn asks_for_slices(&self) -> bool {
        self.sliced_modes().map_or(self.min_slices() > 1, |modes| !modes.is_empty())
    }

    /// The forced engine.
    pub fn engine(&self) -> Option<Engine> {
        self.engine
    }

    /// Whether operands may be copied.
    pub fn allows_copies(&self) -> bool {
        !self.forbids_copies
    }

    /// Whether minimum, maximum and ReLU must propagate NaN.
    pub fn propagates_nan(&self) -> bool {
        !self.waives_nan
    }

    /// The compute type that replaces a descriptor's own.
    pub fn compute_type(&self) -> Option<ComputeType> {
        self.compute_type
    }

    /// How cuTENSOR chooses its kernel.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Whether cuTENSOR may compile kernels.
    pub fn jit(&self) -> bool {
        self.jit
    }

    /// How many kernels cuTENSOR times.
    pub fn autotune_candidates(&self) -> u32 {
        self.autotune_candidates
    }

    /// How long planning may spend timing alternatives.
    pub fn tuning_time(&self) -> Duration {
        self.tuning_time
    }

    /// The limit on tuning's own memory, in bytes.
    pub fn tuning_memory(&self) -> Option<usize> {
        self.tuning_memory
    }

    /// Where measured choices are kept.
    pub fn tuning_file(&self) -> Option<&Path> {
        self.tuning_file.as_deref()
    }

    /// How much scratch memory cuTENSOR is offered.
    pub fn workspace_preference(&self) -> WorkspacePreference {
        self.workspace_preference
    }

    /// The limit on scratch memory, in bytes.
    pub fn workspace_cap(&self) -> Option<usize> {
        self.workspace_cap
    }

    /// Where compiled kernels are kept.
    pub fn kernel_cache_dir(&self) -> Option<&Path> {
        self.kernel_cache_dir.as_deref()
    }
}
