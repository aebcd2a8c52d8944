//! Takes the first candidate of a lowering whose every step is accepted.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use cutensor_core::launch::WORKSPACE_ALIGNMENT;
use cutensor_core::lowering::{
    Arena, Candidate, Lowering, Occasion, Phase, Platform, Slicing, Step,
};
use cutensor_core::work::Work;

use crate::{Engine, Error, ErrorKind, Explanation, PlanOptions, Result, StepExplanation};

/// Plans one step, and gives the scratch memory that it needs.
pub(super) type StepPlanner<'a, P> = &'a dyn Fn(&Work, &PlanOptions) -> Result<(P, usize)>;

/// The accepted candidate.
pub(super) struct Route<'a, P> {
    pub(super) steps: Vec<(&'a Step, P)>,
    pub(super) arena: Arena,
    /// The arena and then the largest need of a step.
    pub(super) workspace_bytes: usize,
    pub(super) account: Account,
}

/// What explanations say of the choice between candidates.
pub(super) struct Account {
    why: String,
    refusals: Vec<String>,
    pub(super) order: Vec<(usize, usize)>,
    pub(super) slicing: Slicing,
}

impl Account {
    pub(super) fn explain(
        &self,
        steps: impl Iterator<Item = (Occasion, Vec<StepExplanation>)>,
        workspace_bytes: usize,
    ) -> Explanation {
        let mut refusals = self.refusals.clone();
        let steps = steps
            .map(|(occasion, parts)| (self.slicing.runs(occasion), parts))
            .filter(|&(runs, _)| runs > 0)
            .flat_map(|(runs, parts)| parts.into_iter().map(move |part| part.repeated(runs)))
            .map(|step| step.with_reason(&self.why).with_refusals(std::mem::take(&mut refusals)));
        Explanation::new(steps.collect(), workspace_bytes)
            .with_network(self.order.clone(), self.slicing.count())
    }
}

/// The bytes that a caller must lend for `needed` to fit: host memory comes with any alignment.
pub(super) fn with_slack(needed: usize, platform: Platform) -> usize {
    if needed > 0 && platform == Platform::Cpu {
        needed.saturating_add(WORKSPACE_ALIGNMENT)
    } else {
        needed
    }
}

pub(super) fn choose<'a, P: Clone>(
    lowering: &'a Lowering,
    platform: Platform,
    options: &PlanOptions,
    planner: StepPlanner<P>,
) -> Result<Route<'a, P>> {
    if let Some(engine) = options.engine().filter(|&engine| !runs_on(engine, platform)) {
        let device = if platform == Platform::Cpu { "the CPU" } else { "a GPU" };
        return Err(unsupported(format!(
            "the {engine} engine was forced, but the device is {device}"
        )));
    }
    let mut refusals = lowering.refusals().to_vec();
    let mut last_error = None;
    for candidate in lowering.candidates() {
        let is_possible = |engine| {
            runs_on(engine, platform) && options.engine().is_none_or(|forced| forced == engine)
        };
        if !candidate.engine.is_none_or(is_possible) {
            continue;
        }
        match accept(candidate, platform, options, planner) {
            Ok(mut route) => {
                route.account.refusals = refusals;
                return Ok(route);
            }
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Unsupported | ErrorKind::LibraryMissing | ErrorKind::OutOfMemory
                ) =>
            {
                let reason = error.to_string();
                refusals.push(format!(
                    "{}: {}",
                    candidate.why,
                    reason.lines().next().unwrap_or_default()
                ));
                last_error = Some(error);
            }
            Err(error) => return Err(error),
        }
    }
    Err(last_error
        .unwrap_or_else(|| unsupported(format!("no route is left: {}", refusals.join("; ")))))
}

fn accept<'a, P: Clone>(
    candidate: &'a Candidate,
    platform: Platform,
    options: &PlanOptions,
    planner: StepPlanner<P>,
) -> Result<Route<'a, P>> {
    let arena = Arena::new(&candidate.steps);
    let mut step_options = options.clone().for_steps();
    if let Some(engine) = candidate.engine {
        step_options = step_options.with_engine(engine).with_copies(false);
    }
    if let Some(cap) = options.workspace_cap() {
        check_cap(with_slack(arena.bytes(), platform), cap)?;
        let overhead = with_slack(1, platform) - 1;
        step_options =
            step_options.with_workspace_cap((cap - arena.bytes()).saturating_sub(overhead));
    }
    let mut steps = Vec::with_capacity(candidate.steps.len());
    let mut step_bytes = 0;
    // Many steps, such as the products of equal blocks, may have the same work.
    let mut planned = HashMap::new();
    for step in candidate.steps.iter().filter(|step| !step.work.is_empty()) {
        let (plan, bytes) = match planned.entry(&step.work) {
            Entry::Occupied(known) => known.into_mut(),
            // cuTENSOR has no sum of no terms, and only a range of slices ever runs one.
            Entry::Vacant(new)
                if step.occasion.phase == Phase::Idle && platform == Platform::Cuda =>
            {
                new.insert(planner(&step.work, &step_options.clone().with_engine(Engine::Nvrtc))?)
            }
            Entry::Vacant(new) => new.insert(planner(&step.work, &step_options)?),
        }
        .clone();
        step_bytes = step_bytes.max(bytes);
        steps.push((step, plan));
    }
    let workspace_bytes = arena.bytes().saturating_add(step_bytes);
    check_cap(
        with_slack(workspace_bytes, platform),
        options.workspace_cap().unwrap_or(isize::MAX as usize),
    )?;
    Ok(Route {
        steps,
        arena,
        workspace_bytes,
        account: Account {
            why: candidate.why.clone(),
            refusals: vec![],
            order: candidate.order.clone(),
            slicing: candidate.slicing.clone(),
        },
    })
}

fn runs_on(engine: Engine, platform: Platform) -> bool {
    (engine == Engine::Cpu) == (platform == Platform::Cpu)
}

fn check_cap(needed: usize, cap: usize) -> Result<()> {
    if needed > cap {
        let message = format!("the plan needs {needed} bytes of workspace, but the cap is {cap}");
        return Err(Error::new(ErrorKind::OutOfMemory, message));
    }
    Ok(())
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

/// How `operation` would be routed on an sm_90 GPU with the newest cuTENSOR and aligned operands.
/// It needs no GPU and loads no library, so it cannot know of a refusal by cuTENSOR itself.
///
/// ```
/// use cutensor::{DType, Engine, OperationDescriptor, PlanOptions, TensorDescriptor, explain_for_cuda};
///
/// let engine = |dtype| {
///     let matrix = TensorDescriptor::contiguous(&[512, 512], dtype)?;
///     let product = OperationDescriptor::einsum("ij,jk->ik", &[matrix.clone(), matrix])?;
///     explain_for_cuda(&product, &PlanOptions::new()).map(|plan| plan.steps()[0].engine())
/// };
/// assert_eq!(engine(DType::F32)?, Engine::Cutensor);
/// assert_eq!(engine(DType::I32)?, Engine::Nvrtc);
/// # Ok::<(), cutensor::Error>(())
/// ```
///
/// # Errors
/// As [`Device::plan_with`](crate::Device::plan_with).
#[cfg(feature = "cuda")]
pub fn explain_for_cuda(
    operation: &(impl crate::Lower + ?Sized),
    options: &PlanOptions,
) -> Result<Explanation> {
    let target = cutensor_cuda::Target::sm_90();
    let lowering = operation.lower(Platform::Cuda, options)?;
    let route = choose(&lowering, Platform::Cuda, options, &|work, options| {
        cutensor_cuda::explain(work, &target, options)
    })?;
    Ok(route.account.explain(
        route.steps.into_iter().map(|(step, parts)| (step.occasion, parts)),
        route.workspace_bytes,
    ))
}
