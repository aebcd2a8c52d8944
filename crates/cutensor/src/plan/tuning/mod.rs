//! Measured routing: the choice among a task's alternatives by timing them, or from a file of such
//! choices.

mod file;
mod race;
mod scratch;
mod tolerance;

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cutensor_core::lowering::{Basis, Candidate};
use cutensor_core::work::Work;

use super::planner::Planner;
use super::route::Route;
use super::task::{Alternative, Task, is_refusal};
use crate::{Device, ErrorKind, PlanOptions, Result, Timing};
use race::Contender;

/// A candidate with this many times the operations of the first is not timed: a run cannot be stopped.
const MOST_EXCESS_WORK: u128 = 8;

/// A lowering is told from others by its totals and by this many of its first steps.
const KEYED_STEPS: usize = 64;

/// A limit beyond this is taken as this, so that it can be added to the clock.
const LONGEST_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The state of tuning while one plan is made.
pub(super) struct Tuner<'a> {
    device: &'a Device,
    /// `None` if choices are only read.
    deadline: Option<Instant>,
    /// The memory that it may take. No workspace of the plan's exists yet, so the whole cap is free.
    room: usize,
    /// The file, and what the device is called in it.
    file: Option<(PathBuf, String)>,
    /// The name of the alternative for each key: from the file, and from this plan's earlier steps.
    known: HashMap<String, String>,
    measured: Vec<file::Choice>,
    notes: Vec<String>,
}

impl<'a> Tuner<'a> {
    /// None unless the options ask for tuning or name a file.
    pub(super) fn new(device: &'a Device, options: &PlanOptions) -> Option<Self> {
        let limit = Some(options.tuning_time().min(LONGEST_LIMIT)).filter(|limit| !limit.is_zero());
        if limit.is_none() && options.tuning_file().is_none() {
            return None;
        }
        let (known, measured, notes) = Default::default();
        let room = options.workspace_cap().into_iter().chain(options.tuning_memory());
        let room = room.fold(isize::MAX as usize, usize::min);
        let mut tuner = Self { device, deadline: None, room, file: None, known, measured, notes };
        if let Some(path) = options.tuning_file() {
            let identity = device.0.backend.identity();
            let reading = file::read(path, &identity, limit.is_some());
            tuner.known = reading.choices;
            reading.note.into_iter().for_each(|note| tuner.note(note));
            tuner.file = reading.may_write.then(|| (path.into(), identity));
        }
        tuner.deadline = limit.map(|limit| Instant::now() + limit);
        Some(tuner)
    }

    /// Saves the new choices, and gives the notes for the plan's explanation.
    pub(super) fn finish(mut self) -> Vec<String> {
        if let Some((path, identity)) = self.file.take().filter(|_| !self.measured.is_empty())
            && let Err(error) = file::add(&path, &identity, &self.measured)
        {
            self.note(format!("the choices were not saved in {}: {error}", path.display()));
        }
        self.notes
    }

    fn note(&mut self, note: String) {
        tracing::warn!("{note}");
        self.notes.push(note);
    }
}

impl<'a> Planner<'a> {
    fn tuner(&mut self) -> &mut Tuner<'a> {
        self.tuner.as_mut().expect("only a planner with a tuner measures")
    }

    /// The alternative that is known or measured to be fastest, or else the first that is accepted.
    pub(super) fn measured(
        &mut self,
        task: &Task,
        options: &PlanOptions,
    ) -> Result<(Alternative, Route)> {
        let key = key(task, options);
        if let Some(known) = self.known(task, &key, options)? {
            return Ok(known);
        }
        let (default, mut route) =
            self.first_accepted(task, self.ordinary(task, options), options)?;
        // Ranks that share a plan's slices must number them alike.
        let Some(deadline) = self.tuner().deadline.filter(|_| !default.is_sliced(task)) else {
            return Ok((default, route));
        };
        let mut rivals = self.eligible(task, options);
        rivals.retain(|rival| rival.to_string() != default.to_string());
        if rivals.is_empty() {
            return Ok((default, route));
        }
        let skipped = match scratch::check_room(task, self.tuner().room) {
            _ if Instant::now() >= deadline => Some(OUT_OF_TIME.to_owned()),
            checked => checked.err(),
        };
        if let Some(reason) = skipped {
            route.why = format!("not timed, since {reason}");
            return Ok((default, route));
        }

        let refusals = std::mem::take(&mut route.refusals);
        let mut contenders = vec![Contender::new(default, route)];
        let referee = self.referee(task, options);
        let rivals = referee.iter().cloned().chain(rivals).collect();
        self.enter(task, rivals, options, deadline, &mut contenders)?;
        for contender in &mut contenders {
            contender.is_referee = referee.is_some() && contender.alternative.is_reference();
        }
        let (winner, why) = self.race(task, key, deadline, &mut contenders)?;
        let timings = (contenders.iter().enumerate())
            .filter_map(|(position, contender)| contender.timing(position == winner))
            .collect::<Vec<Timing>>();
        let failures = contenders.iter().filter_map(Contender::failure);
        let refusals = refusals.into_iter().chain(failures).collect();
        let Contender { alternative, route, .. } = contenders.swap_remove(winner);
        let route = Arc::into_inner(route).expect("the plans that were timed are gone");
        Ok((alternative, Route { why, refusals, timings, ..route }))
    }

    /// The alternative that is known for `key`, if it can be had.
    fn known(
        &mut self,
        task: &Task,
        key: &str,
        options: &PlanOptions,
    ) -> Result<Option<(Alternative, Route)>> {
        let Some(name) = self.tuner().known.get(key).cloned() else { return Ok(None) };
        let mut all = self.eligible(task, options).into_iter().chain(self.referee(task, options));
        let found = all.find(|it| it.to_string() == name);
        let reason = match found.map(|it| (self.build(task, &it, options, Basis::Measurement), it))
        {
            Some((Ok(route), alternative)) => {
                return Ok(Some((
                    alternative,
                    Route { why: "chosen by earlier timings".into(), ..route },
                )));
            }
            Some((Err(error), _)) if !is_refusal(&error) => return Err(error),
            Some((Err(error), _)) => error.to_string(),
            None => "there is no such alternative".to_owned(),
        };
        self.tuner().note(format!("the saved choice for {task}, {name}, is passed over: {reason}"));
        Ok(None)
    }

    /// The alternatives that speed may choose: the reference first, and then the likeliest.
    fn eligible(&self, task: &Task, options: &PlanOptions) -> Vec<Alternative> {
        let mut all = self.ordinary(task, options);
        match task {
            Task::Step { work, only } => {
                all.extend(
                    self.router.trials(work, options, *only).into_iter().map(Alternative::Method),
                );
                all.retain(
                    |it| !matches!(it, Alternative::Method(method) if method.is_last_resort()),
                );
            }
            Task::Whole(lowering) => {
                let most = flops(&lowering.candidates()[0]).saturating_mul(MOST_EXCESS_WORK);
                all.retain(|alternative| match *alternative {
                    Alternative::Candidate { position, .. } => {
                        !alternative.is_sliced(task)
                            && flops(&lowering.candidates()[position]) <= most
                    }
                    _ => true,
                });
            }
        }
        all.sort_by_key(|alternative| !alternative.is_reference());
        all
    }

    /// The reference alternative, if a forced engine rules it out. It then runs only to check the others.
    fn referee(&self, task: &Task, options: &PlanOptions) -> Option<Alternative> {
        let reference =
            |options| self.ordinary(task, options).into_iter().find(Alternative::is_reference);
        let unforced = options.clone().unforced();
        reference(&unforced).filter(|_| reference(options).is_none())
    }

    /// Builds `rivals` in up to half the time that is left, so that some remains to run them.
    fn enter(
        &mut self,
        task: &Task,
        rivals: Vec<Alternative>,
        options: &PlanOptions,
        deadline: Instant,
        contenders: &mut Vec<Contender>,
    ) -> Result<()> {
        let halfway = deadline - deadline.saturating_duration_since(Instant::now()) / 2;
        // A rival's own steps are tuned as it is built.
        self.tuner().deadline = Some(halfway);
        let entered =
            rivals.into_iter().take_while(|_| Instant::now() < halfway).try_for_each(|rival| {
                match self.build(task, &rival, options, Basis::Measurement) {
                    Ok(route) => contenders.push(Contender::new(rival, route)),
                    Err(error) if is_refusal(&error) => {
                        tracing::debug!(%error, "{rival} is not timed")
                    }
                    Err(error) => return Err(error),
                }
                Ok(())
            });
        self.tuner().deadline = Some(deadline);
        entered
    }

    /// The position of the contender to take, and why. The default is the first.
    fn race(
        &mut self,
        task: &Task,
        key: String,
        deadline: Instant,
        contenders: &mut Vec<Contender>,
    ) -> Result<(usize, String)> {
        let tuner = self.tuner();
        let unrivalled = || {
            let is_late = Instant::now() >= deadline;
            let reason = if is_late { OUT_OF_TIME } else { "nothing else takes it" };
            (0, format!("not timed, since {reason}"))
        };
        if contenders.len() == 1 {
            return Ok(unrivalled());
        }
        let winner = match race::run(tuner.device, task, contenders, tuner.room, deadline) {
            Ok(winner) => winner,
            // There is no memory for scratch tensors, or the stream is being captured.
            Err(error) if is_refusal(&error) || error.kind() == ErrorKind::Invalid => {
                contenders.truncate(1);
                return Ok((0, format!("not timed, since {error}")));
            }
            Err(error) => return Err(error),
        };
        for wrong in contenders.iter().filter(|contender| contender.is_wrong()) {
            let failure = wrong.failure().unwrap_or_default();
            tuner.note(format!("an alternative for {task} is not used. {failure}"));
        }
        // Saving the default of a race that never began would keep it from being timed later.
        if winner == 0 && contenders.iter().filter(|contender| contender.has_raced()).count() < 2 {
            return Ok(unrivalled());
        }
        let name = contenders[winner].alternative.to_string();
        let replaces = tuner.known.insert(key.clone(), name.clone());
        tuner.measured.push(file::Choice { key, name, replaces });
        let why = match winner {
            0 => "no alternative was clearly faster",
            _ if contenders[winner].is_referee => "the forced engine's results were wrong",
            _ => "the fastest as timed",
        };
        Ok((winner, why.into()))
    }
}

const OUT_OF_TIME: &str = "the time for tuning had run out";

impl Alternative {
    /// Whether the results of the others are checked against its own.
    fn is_reference(&self) -> bool {
        match self {
            Self::Shortcut(_) => false,
            Self::Candidate { position, .. } => *position == 0,
            Self::Method(method) => method.is_reference(),
        }
    }
}

fn flops(candidate: &Candidate) -> u128 {
    candidate.steps.iter().map(|step| step.work.flops()).fold(0, u128::saturating_add)
}

/// A name for all that the task's alternatives depend on. Labels of modes play no part in it.
fn key(task: &Task, options: &PlanOptions) -> String {
    let describe = |work: &Work| {
        let compute = work.descriptor().map(|operation| operation.compute_type());
        format!("{} {compute:?} {:?}", work.flops(), work.nest())
    };
    let (kind, mut text) = match task {
        Task::Step { work, only } => (work.kind(), format!("{only:?} {}", describe(work))),
        Task::Whole(lowering) => {
            let first = &lowering.candidates()[0];
            let steps = first.steps.iter().take(KEYED_STEPS).map(|step| describe(&step.work));
            let totals = (lowering.signature(), first.steps.len(), flops(first));
            ("whole", format!("{totals:?} {}", steps.collect::<String>()))
        }
    };
    let choices = (options.engine(), options.allows_copies(), options.propagates_nan());
    let library = (options.algorithm(), options.jit(), options.autotune_candidates());
    let memory = (options.workspace_preference(), options.workspace_cap());
    write!(text, "{choices:?} {library:?} {memory:?}").expect("a string takes any text");
    format!("{kind}-{:016x}", file::hash(&text))
}
