//! Chooses how each part of a plan runs: the first alternative that is accepted, or the fastest that
//! was measured.
//!
//! A whole lowering and a single step are chosen for in the same way. An alternative may itself be a
//! list of steps, each with alternatives of its own.

use std::collections::HashMap;
use std::sync::Arc;

use cutensor_core::lowering::{Arena, Basis, Candidate, Offer, Phase};

use super::Schedule;
use super::route::{Body, Fallback, Route, Routine};
use super::task::{Alternative, Task, is_refusal};
use super::tuning::Tuner;
use crate::backend::Router;
use crate::{Device, Error, ErrorKind, Lower, PlanOptions, Result};

pub(super) struct Planner<'a> {
    pub(super) router: Router<'a>,
    pub(super) tuner: Option<Tuner<'a>>,
    /// The most workspace that the whole plan may ask of its caller.
    cap: usize,
}

impl Schedule {
    pub(crate) fn for_device(
        device: &Device,
        operation: &(impl Lower + ?Sized),
        options: &PlanOptions,
    ) -> Result<Self> {
        Planner::new(Router::Device(&device.0.backend), Tuner::new(device, options))
            .plan(operation, options)
    }
}

impl<'a> Planner<'a> {
    pub(super) fn new(router: Router<'a>, tuner: Option<Tuner<'a>>) -> Self {
        Self { router, tuner, cap: isize::MAX as usize }
    }

    fn plan(
        mut self,
        operation: &(impl Lower + ?Sized),
        options: &PlanOptions,
    ) -> Result<Schedule> {
        if let Some(engine) = options.engine().filter(|&engine| !self.router.has(engine)) {
            let device = if self.router.is_cuda() { "a GPU" } else { "the CPU" };
            let message = format!("the {engine} engine was forced, but the device is {device}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // From here on, sizes count from an aligned address.
        let mut options = options.clone();
        if let Some(cap) = options.workspace_cap() {
            self.cap = self.cap.min(cap);
            options = options.with_workspace_cap(cap.saturating_sub(self.router.slack()));
        }
        let lowering = operation.lower(&options)?;
        let signature = lowering.signature().clone();
        let route = self.route(Task::Whole(Arc::new(lowering)), &options.clone().for_steps());
        // What was measured is kept even if a later step could not be planned.
        let mut notes = self.tuner.map(Tuner::finish).unwrap_or_default();
        let route = route?;
        if let Body::Steps(routine) = &route.body {
            notes.extend(routine.summary.note().inspect(|note| tracing::warn!("{note}")));
        }
        Ok(Schedule::new(signature, Arc::new(route), self.router.slack(), &options, notes))
    }

    /// The route for `task`, with the means to replace it if it is declined at execution.
    fn route(&mut self, task: Task, options: &PlanOptions) -> Result<Route> {
        let (alternative, mut route) = match self.tuner {
            Some(_) if !matches!(&task, Task::Step { work, .. } if !work.can_be_tried()) => {
                self.measured(&task, options)?
            }
            _ => self.first_accepted(&task, self.ordinary(&task, options), options)?,
        };
        // A step that is tied to an engine leaves that to the list that it is in.
        if route.body.may_decline() && !matches!(task, Task::Step { only: Some(_), .. }) {
            route.fallback =
                Some(Fallback::new(task, options.clone(), vec![alternative.to_string()]));
        }
        Ok(route)
    }

    /// The next route for a task whose `declined` alternatives were refused at execution. It has only
    /// their workspace, and any engine will do.
    pub(super) fn fall_back(
        &mut self,
        task: &Task,
        options: &PlanOptions,
        declined: &[String],
        workspace_bytes: usize,
    ) -> Result<Route> {
        let options = options.clone().unforced().with_workspace_cap(workspace_bytes);
        let mut alternatives = self.ordinary(task, &options);
        alternatives.retain(|it| !declined.contains(&it.to_string()) && !it.is_sliced(task));
        let (alternative, mut route) = self.first_accepted(task, alternatives, &options)?;
        tracing::debug!("{task} was declined by {declined:?}, and runs by {alternative}");
        route.workspace_bytes = workspace_bytes;
        let declined = [declined, &[alternative.to_string()]].concat();
        route.fallback = Some(Fallback::new(task.clone(), options, declined));
        Ok(route)
    }

    /// The alternatives that are taken with no timing, best first.
    pub(super) fn ordinary(&self, task: &Task, options: &PlanOptions) -> Vec<Alternative> {
        match task {
            Task::Step { work, only } => {
                let methods = self.router.ordinary(work, options, *only);
                methods.into_iter().map(Alternative::Method).collect()
            }
            Task::Whole(lowering) => {
                let shortcut = lowering.shortcut().filter(|shortcut| {
                    self.router.has(shortcut.engine)
                        && options.engine().is_none_or(|forced| forced == shortcut.engine)
                });
                let candidates = lowering.candidates().iter().enumerate();
                let candidates = candidates
                    .map(|(position, it)| Alternative::Candidate { position, why: it.why.clone() });
                shortcut
                    .map(|it| Alternative::Shortcut(it.why))
                    .into_iter()
                    .chain(candidates)
                    .collect()
            }
        }
    }

    pub(super) fn first_accepted(
        &mut self,
        task: &Task,
        alternatives: Vec<Alternative>,
        options: &PlanOptions,
    ) -> Result<(Alternative, Route)> {
        let mut refusals = Vec::new();
        for alternative in alternatives {
            match self.build(task, &alternative, options, Basis::Estimate) {
                Ok(route) => {
                    let refusals = refusals.iter().map(|(it, error)| refusal(it, error)).collect();
                    return Ok((alternative, Route { refusals, ..route }));
                }
                Err(error) if is_refusal(&error) => refusals.push((alternative, error)),
                Err(error) => return Err(error),
            }
        }
        Err(no_route(task, refusals))
    }

    /// Works out one alternative, within the options' cap.
    pub(super) fn build(
        &mut self,
        task: &Task,
        alternative: &Alternative,
        options: &PlanOptions,
        basis: Basis,
    ) -> Result<Route> {
        let mut least_bytes = 0;
        let body = match (task, alternative) {
            (Task::Step { work, .. }, Alternative::Method(method)) => {
                match self.router.offer(work, method, options, basis)? {
                    Offer::Call(plan) => Body::Call(plan, work.clone()),
                    Offer::Steps(steps) => {
                        Body::Steps(self.routine(&steps.candidates()[0], options)?)
                    }
                }
            }
            (Task::Whole(lowering), &Alternative::Candidate { position, .. }) => {
                Body::Steps(self.routine(&lowering.candidates()[position], options)?)
            }
            (Task::Whole(lowering), _) if let Some(shortcut) = lowering.shortcut() => {
                // If it is declined at execution, the steps that it stands for need their temporaries.
                least_bytes = Arena::new(&lowering.candidates()[0].steps).bytes();
                Body::Steps(self.routine(&lowering.candidate_for(shortcut)?, options)?)
            }
            _ => unreachable!("an alternative goes back to the task that it is for"),
        };
        let workspace_bytes = body.workspace_bytes().max(least_bytes);
        self.check_cap(workspace_bytes, options)?;
        Ok(Route::new(body, workspace_bytes))
    }

    /// Routes each step of a verified candidate.
    fn routine(&mut self, candidate: &Candidate, options: &PlanOptions) -> Result<Routine> {
        let arena = Arena::new(&candidate.steps);
        self.check_cap(arena.bytes(), options)?;
        let options = match options.workspace_cap() {
            Some(cap) => options.clone().with_workspace_cap(cap - arena.bytes()),
            None => options.clone(),
        };
        let steps: Vec<_> = candidate.steps.iter().filter(|step| !step.work.is_empty()).collect();

        // Many steps, such as the products of equal blocks, may have the same work.
        let (mut firsts, mut costs) = (HashMap::new(), vec![0u128; steps.len()]);
        let mut first_like = Vec::with_capacity(steps.len());
        for (position, step) in steps.iter().enumerate() {
            let first = *firsts.entry((&step.work, step.copy.is_some())).or_insert(position);
            if self.tuner.is_some() {
                let runs = candidate.slicing.runs(step.condition) as u128;
                let cost = (step.work.flops() + step.work.bytes()).saturating_mul(runs);
                costs[first] = costs[first].saturating_add(cost);
            }
            first_like.push(first);
        }
        // If a library refuses, no copy has been compiled in vain; and tuning may run out of time.
        let mut order: Vec<_> = (0..steps.len()).filter(|&it| first_like[it] == it).collect();
        order.sort_by_key(|&it| (steps[it].copy.is_some(), std::cmp::Reverse(costs[it])));

        let mut routes = vec![None; steps.len()];
        for position in order {
            let step = steps[position];
            let task = match step.work.lowering() {
                Some(lowering) => Task::Whole(lowering.clone()),
                None => {
                    let only = candidate.engine.filter(|_| step.copy.is_none());
                    Task::Step { work: step.work.clone(), only }
                }
            };
            // A library has no sum of no terms, which only a range of slices ever runs. Nor does
            // cuBLASLt make its own copies.
            let route = match step.condition.phase == Phase::Idle || step.copy.is_some() {
                true => self.route(task, &options.clone().unforced()),
                false => self.route(task, &options),
            };
            routes[position] = Some(Arc::new(route?));
        }
        let routed = steps.into_iter().zip(first_like);
        let routed = routed.filter_map(|(step, first)| Some((step, routes[first].clone()?)));
        Ok(Routine::new(candidate, &arena, routed))
    }

    /// The message gives the whole plan's need, which includes the slack for alignment and the
    /// temporaries of the enclosing steps.
    fn check_cap(&self, bytes: usize, options: &PlanOptions) -> Result<()> {
        let cap = self.cap;
        let left =
            options.workspace_cap().unwrap_or(cap).min(cap.saturating_sub(self.router.slack()));
        if bytes > left {
            let needed = bytes.saturating_add((cap - left).max(self.router.slack()));
            let message =
                format!("the plan needs {needed} bytes of workspace, but the cap is {cap}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        Ok(())
    }
}

/// The places that were searched for a library follow its error's first line.
fn refusal(alternative: &Alternative, error: &Error) -> String {
    format!("{alternative}: {}", error.to_string().lines().next().unwrap_or_default())
}

fn no_route(task: &Task, mut refusals: Vec<(Alternative, Error)>) -> Error {
    // The last candidate is the smallest, so its error has the least memory that would do.
    let is_short = refusals.last().is_some_and(|(_, it)| it.kind() == ErrorKind::OutOfMemory);
    let is_enough = match task {
        Task::Whole(_) => is_short || refusals.len() == 1,
        Task::Step { .. } => is_short && refusals.len() == 1,
    };
    if let Some((_, error)) = refusals.pop_if(|_| is_enough) {
        return error;
    }
    // Prefer a kind that tells the caller what to change.
    let mut kinds = refusals.iter().map(|(_, error)| error.kind());
    let kind = kinds.find(|&kind| kind != ErrorKind::Unsupported).unwrap_or(ErrorKind::Unsupported);
    let reasons: Vec<_> = refusals.iter().map(|(it, error)| refusal(it, error)).collect();
    let mut message = format!("no engine can run {task}: {}", reasons.join("; "));
    for (_, error) in &refusals {
        let text = error.to_string();
        let details = &text[text.find('\n').unwrap_or(text.len())..];
        if !message.contains(details) {
            message += details;
        }
    }
    Error::new(kind, message)
}

/// How `operation` would be routed on an sm_90 GPU with the newest cuTENSOR and aligned operands.
/// It needs no GPU and loads no library, so it cannot know of a refusal by a library itself,
/// and it times nothing.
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
    operation: &(impl Lower + ?Sized),
    options: &PlanOptions,
) -> Result<crate::Explanation> {
    let router = Router::Described(cutensor_cuda::Target::sm_90());
    let is_measured = !options.tuning_time().is_zero() || options.tuning_file().is_some();
    let note = is_measured.then(|| "these are the default routes: tuning needs the GPU".to_owned());
    let schedule = Planner::new(router, None).plan(operation, options)?;
    let explanation = schedule.explain(&(0..schedule.slice_count()), &[]);
    Ok(explanation.with_notes(note.into_iter().collect()))
}
