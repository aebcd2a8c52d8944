//! What the planner chose, and the loop that launches it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use cutensor_core::launch::{Launch, Outcome, Source};
use cutensor_core::lowering::{
    Arena, Buffer, Candidate, Coefficient, Motion, Phase, RunCondition, SliceSummary, Slicing,
    Slot, Step, Turn,
};
use cutensor_core::work::Work;

use super::Progress;
use super::planner::Planner;
use super::profile::Laps;
use super::progress::{self, Meter};
use super::task::Task;
use crate::backend::{Backend, Router, Runner, StepPlan};
use crate::{PlanOptions, Result, Scalar, StepExplanation, Timing};

/// How one task runs: a whole operation, or one of its steps.
pub(super) struct Route {
    pub(super) body: Body,
    pub(super) workspace_bytes: usize,
    /// What tuning has to say about the choice, if anything.
    pub(super) why: String,
    /// The alternatives that were passed over, each with its reason.
    pub(super) refusals: Vec<String>,
    pub(super) timings: Vec<Timing>,
    pub(super) fallback: Option<Box<Fallback>>,
}

pub(super) enum Body {
    Call(StepPlan, Work),
    Steps(Routine),
}

/// What runs when a route is declined. It is planned on first need, since that may compile kernels.
pub(super) struct Fallback {
    task: Task,
    options: PlanOptions,
    declined: Vec<String>,
    route: OnceLock<Route>,
}

/// A candidate with a route for each step.
pub(super) struct Routine {
    steps: Vec<RoutedStep>,
    /// The position of the first step that repeats.
    loop_start: usize,
    /// The temporaries' part of the workspace. The steps take turns in the rest.
    arena_bytes: usize,
    /// The work before the loop, for reports of progress.
    once_work: f64,
    /// The mean work of a slice.
    slice_work: f64,
    why: String,
    pub(super) order: Vec<(usize, usize)>,
    pub(super) slicing: Slicing,
    pub(super) summary: SliceSummary,
}

struct RoutedStep {
    route: Arc<Route>,
    inputs: Vec<Place>,
    outputs: Vec<Place>,
    scalars: Vec<Coefficient>,
    condition: RunCondition,
    copy: Option<&'static str>,
    label: Option<Arc<str>>,
    work: f64,
}

/// A slot, reduced to what turns it into an address.
struct Place {
    buffer: Buffer,
    /// Bytes from the argument's element at index zero, or from the workspace. It wraps.
    offset: usize,
    motions: Box<[Motion]>,
}

/// The arguments of the step being launched. They are reused, so that launching does not allocate.
#[derive(Default)]
pub(super) struct StepTables {
    inputs: Vec<Source>,
    outputs: Vec<usize>,
    scalars: Vec<Scalar>,
    /// Those of the steps within it.
    inner: Option<Box<StepTables>>,
}

/// What one execution runs on, and which part of a route it runs.
#[derive(Clone)]
pub(super) struct Execution<'a> {
    pub(super) backend: &'a Backend,
    pub(super) runner: Runner<'a>,
    pub(super) slices: Range<usize>,
    pub(super) progress: Option<&'a Progress>,
    pub(super) laps: Option<&'a Laps>,
}

impl Route {
    pub(super) fn new(body: Body, workspace_bytes: usize) -> Self {
        let (why, refusals, timings) = Default::default();
        Self { body, workspace_bytes, why, refusals, timings, fallback: None }
    }

    /// Each launch of a run of `slices`, with the `seconds` of its steps if they are known.
    pub(super) fn explain(&self, slices: &Range<usize>, seconds: &[f64]) -> Vec<StepExplanation> {
        let mut launches = match &self.body {
            Body::Call(plan, _) => plan.explain(),
            Body::Steps(routine) => routine.explain(slices, seconds),
        };
        let main = launches.iter().position(|launch| !launch.is_copy()).unwrap_or(0);
        if let Some(main) = launches.get_mut(main) {
            let explained =
                main.clone().with_reason(&self.why).with_refusals(self.refusals.clone());
            *main = explained.with_timings(self.timings.clone());
        }
        launches
    }

    /// Calls `visit` with the work of each call to a back end, and how often a whole run makes it.
    pub(super) fn for_each_call(&self, runs: usize, visit: &mut dyn FnMut(&Work, usize)) {
        match &self.body {
            Body::Call(_, work) => visit(work, runs),
            Body::Steps(routine) => routine.steps.iter().for_each(|step| {
                let runs = runs.saturating_mul(routine.slicing.runs(step.condition));
                step.route.for_each_call(runs, visit);
            }),
        }
    }

    /// Whether it has a library's call on block-sparse tensors. Only a library can decline.
    pub(super) fn has_sparse_call(&self) -> bool {
        match &self.body {
            Body::Call(plan, work) => work.table().is_some() && plan.may_decline(),
            Body::Steps(routine) => routine.steps.iter().any(|step| step.route.has_sparse_call()),
        }
    }

    /// Whether it, or a step within it, has been declined in some execution.
    pub(super) fn has_fallen_back(&self) -> bool {
        self.fallback.as_ref().is_some_and(|fallback| fallback.route.get().is_some())
            || matches!(&self.body, Body::Steps(routine)
                if routine.steps.iter().any(|step| step.route.has_fallen_back()))
    }

    /// The inputs that a step gathers from.
    pub(super) fn gathered_inputs(&self) -> Vec<usize> {
        match &self.body {
            Body::Call(_, work) => {
                let inputs = work.nest().inputs();
                (0..inputs.len()).filter(|&input| inputs[input].rows.is_some()).collect()
            }
            Body::Steps(routine) => (routine.steps.iter())
                .flat_map(|step| {
                    step.route.gathered_inputs().into_iter().map(|it| &step.inputs[it])
                })
                .filter_map(|place| match place.buffer {
                    Buffer::Input(index) => Some(index),
                    Buffer::Output(_) | Buffer::Temporary(_) => None,
                })
                .collect(),
        }
    }

    /// Launches the route, or its fallback if it is declined.
    ///
    /// # Safety
    /// `launch` meets the terms of [`Launch`] for the route's task, with a workspace of the size
    /// needed, and all that memory is borrowed and ordered for the runner. The back end shares plans
    /// with the one that made the route, and the slices are within its count.
    pub(super) unsafe fn run(
        &self,
        launch: &Launch<'_>,
        execution: &Execution<'_>,
        tables: &mut Option<Box<StepTables>>,
    ) -> Result<Outcome> {
        // SAFETY: the caller's terms are these calls'.
        let outcome = unsafe {
            match &self.body {
                Body::Call(plan, _) => plan.run(launch, execution.runner),
                Body::Steps(routine) => {
                    routine.run(launch, execution, tables.get_or_insert_default())
                }
            }
        }?;
        match (outcome, &self.fallback) {
            (Outcome::Declined, Some(fallback)) => {
                let route = fallback.route(execution.backend, self.workspace_bytes)?;
                // SAFETY: it is a route for the same task, in no more workspace. A route that can be
                // declined is not sliced, and neither is the one after it.
                unsafe { route.run(launch, execution, tables) }
            }
            _ => Ok(outcome),
        }
    }
}

impl Body {
    pub(super) fn workspace_bytes(&self) -> usize {
        match self {
            Self::Call(plan, _) => plan.workspace_bytes(),
            Self::Steps(routine) => {
                let most = routine.steps.iter().map(|step| step.route.workspace_bytes).max();
                routine.arena_bytes.saturating_add(most.unwrap_or(0))
            }
        }
    }

    pub(super) fn may_decline(&self) -> bool {
        match self {
            Self::Call(plan, _) => plan.may_decline(),
            Self::Steps(routine) => (routine.steps.iter())
                .any(|step| step.route.fallback.is_none() && step.route.body.may_decline()),
        }
    }
}

impl Fallback {
    pub(super) fn new(task: Task, options: PlanOptions, declined: Vec<String>) -> Box<Self> {
        Box::new(Self { task, options, declined, route: OnceLock::new() })
    }

    fn route(&self, backend: &Backend, workspace_bytes: usize) -> Result<&Route> {
        if let Some(route) = self.route.get() {
            return Ok(route);
        }
        let mut planner = Planner::new(Router::Device(backend), None);
        let route =
            planner.fall_back(&self.task, &self.options, &self.declined, workspace_bytes)?;
        Ok(self.route.get_or_init(|| route))
    }
}

impl Routine {
    pub(super) fn new<'a>(
        candidate: &Candidate,
        arena: &Arena,
        routed: impl Iterator<Item = (&'a Step, Arc<Route>)>,
    ) -> Self {
        let places = |slots: &[Slot]| slots.iter().map(|slot| Place::of(slot, arena)).collect();
        let steps = routed.map(|(step, route)| {
            let mut work = 0.0;
            if step.condition.phase != Phase::Idle {
                route.for_each_call(1, &mut |call, _| work += progress::work(call));
            }
            RoutedStep {
                route,
                inputs: places(&step.inputs),
                outputs: places(&step.outputs),
                scalars: step.scalars.clone(),
                condition: step.condition,
                copy: step.copy,
                label: step.label.clone(),
                work,
            }
        });
        let (steps, slicing): (Vec<_>, _) = (steps.collect(), candidate.slicing.clone());
        let loop_start = steps.partition_point(|step| step.condition.phase == Phase::Once);
        let total = |steps: &[RoutedStep]| -> f64 {
            steps.iter().map(|step| step.work * slicing.runs(step.condition) as f64).sum()
        };
        Self {
            loop_start,
            arena_bytes: arena.bytes(),
            once_work: total(&steps[..loop_start]),
            slice_work: total(&steps[loop_start..]) / slicing.count() as f64,
            steps,
            why: candidate.why.clone(),
            order: candidate.order.clone(),
            slicing,
            summary: candidate.summary.clone(),
        }
    }

    fn explain(&self, slices: &Range<usize>, seconds: &[f64]) -> Vec<StepExplanation> {
        let steps = self
            .steps
            .iter()
            .enumerate()
            .map(|(at, step)| (at, step, self.slicing.runs_within(step.condition, slices)));
        let launches = steps.filter(|&(.., runs)| runs > 0).flat_map(|(at, step, runs)| {
            let (launches, mut seconds) =
                (step.route.explain(&(0..1), &[]), seconds.get(at).copied());
            launches.into_iter().map(move |launch| {
                let own = seconds.take_if(|_| !launch.is_copy());
                let launch =
                    launch.with_label(step.label.as_deref().unwrap_or("")).with_seconds(own);
                match step.copy {
                    Some(why) => launch.with_reason(why).into_copy().repeated(runs),
                    None => launch.repeated(runs),
                }
            })
        });
        launches.map(|launch| launch.with_reason(&self.why)).collect()
    }

    /// # Safety
    /// As [`Route::run`].
    unsafe fn run(
        &self,
        outer: &Launch<'_>,
        execution: &Execution<'_>,
        tables: &mut StepTables,
    ) -> Result<Outcome> {
        let work = self.once_work + self.slice_work * execution.slices.len() as f64;
        let mut meter = Meter::start(execution.progress, work);
        // The steps within a step are never sliced, and it reports its progress as one.
        let within = Execution { slices: 0..1, progress: None, laps: None, ..*execution };
        let mut launch = |step: &RoutedStep, turn: Turn| -> Result<Outcome> {
            meter.check_cancellation()?;
            let source = |place: &Place| place.source(outer, &self.slicing, turn);
            tables.inputs.clear();
            tables.inputs.extend(step.inputs.iter().map(source));
            tables.outputs.clear();
            tables.outputs.extend(step.outputs.iter().filter_map(|place| match source(place) {
                Source::Address(address) => Some(address),
                Source::Value(_) => None,
            }));
            tables.scalars.clear();
            tables.scalars.extend(step.scalars.iter().map(|&scalar| match scalar {
                Coefficient::Argument(index) => outer.scalars[index],
                Coefficient::Constant(value) => value,
            }));
            let launch = Launch {
                inputs: &tables.inputs,
                outputs: &tables.outputs,
                scalars: &tables.scalars,
                workspace: outer.workspace + self.arena_bytes,
            };
            // SAFETY: the candidate was verified to keep each step within the task's tensors and
            // free of races in every turn that includes it, the arena keeps live temporaries apart,
            // and the caller vouches for the arguments.
            let mut run = || unsafe { step.route.run(&launch, &within, &mut tables.inner) };
            let outcome = match execution.laps {
                Some(laps) => laps.time(execution.runner, run),
                None => run(),
            }?;
            meter.advance(step.work);
            Ok(outcome)
        };
        let (before, repeated) = self.steps.split_at(self.loop_start);
        for step in before {
            if launch(step, Turn::default())? == Outcome::Declined {
                return Ok(Outcome::Declined);
            }
        }
        if !repeated.is_empty() {
            for turn in self.slicing.turns(execution.slices.clone()) {
                for step in repeated.iter().filter(|step| turn.includes(step.condition)) {
                    if launch(step, turn)? == Outcome::Declined {
                        return Ok(Outcome::Declined);
                    }
                }
            }
        }
        meter.finish();
        Ok(Outcome::Done)
    }
}

impl Place {
    fn of(slot: &Slot, arena: &Arena) -> Self {
        let start = match slot.buffer() {
            Buffer::Temporary(number) => arena.offset(number),
            Buffer::Input(_) | Buffer::Output(_) => 0,
        };
        let offset = start.wrapping_add_signed(slot.byte_offset());
        Self { buffer: slot.buffer(), offset, motions: slot.motions().into() }
    }

    fn source(&self, outer: &Launch<'_>, slicing: &Slicing, turn: Turn) -> Source {
        let base = match self.buffer {
            Buffer::Input(index) => match outer.inputs[index] {
                Source::Address(address) => address,
                value @ Source::Value(_) => return value,
            },
            Buffer::Output(index) => outer.outputs[index],
            Buffer::Temporary(_) => outer.workspace,
        };
        let moved = |motion: &Motion| motion.bytes * slicing.piece(motion.cut, turn) as isize;
        let travel = self.motions.iter().map(moved).sum();
        Source::Address(base.wrapping_add(self.offset).wrapping_add_signed(travel))
    }
}
