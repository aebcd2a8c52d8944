//! Checks and times the alternatives of one task.

use std::sync::Arc;
use std::time::Instant;

use super::scratch::Scratch;
use super::tolerance::Tolerance;
use crate::plan::route::Route;
use crate::plan::task::{Alternative, Task, is_refusal};
use crate::plan::{Plan, Schedule};
use crate::{Device, PlanOptions, Result, Timing};

/// Samples of each contender. The further rounds are only run while times are unsteady.
const LEAST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 7;

/// Times that differ by less than this share are taken as equal.
const RESOLUTION: f64 = 0.02;

/// What a contender's median must be below, as a share of the default's best time, after one and two
/// samples. With more, [`RESOLUTION`] is enough.
const EARLY_MARGINS: [f64; 2] = [0.67, 0.9];

/// A contender this many times slower than the leader gets no further samples.
const HOPELESS: f64 = 1.5;

/// Besides the default, only this many leaders are sampled after the first round.
const FINALISTS: usize = 3;

/// A shorter run is repeated within a sample, up to [`MOST_REPEATS`] times, because of the clock's resolution.
const SHORTEST_SAMPLE_SECONDS: f64 = 20e-6;
const MOST_REPEATS: f64 = 256.0;

/// A first run on the CPU that takes this long has lost little to cold caches, and counts as a sample.
const LONG_RUN_SECONDS: f64 = 0.02;

pub(super) struct Contender {
    pub(super) alternative: Alternative,
    pub(super) route: Arc<Route>,
    /// Whether it is there only to check the others, and to stand in if they are wrong.
    pub(super) is_referee: bool,
    verdict: Verdict,
    /// The seconds of one run, in ascending order.
    samples: Vec<f64>,
}

enum Verdict {
    NotRun,
    Right,
    /// Where and how its result differs.
    Wrong(String),
    /// Why it did not run.
    Refused(String),
}

impl Contender {
    pub(super) fn new(alternative: Alternative, route: Route) -> Self {
        let route = Arc::new(route);
        Self { alternative, route, is_referee: false, verdict: Verdict::NotRun, samples: vec![] }
    }

    pub(super) fn has_raced(&self) -> bool {
        !self.is_referee && !matches!(self.verdict, Verdict::NotRun)
    }

    pub(super) fn is_wrong(&self) -> bool {
        matches!(self.verdict, Verdict::Wrong(_))
    }

    fn is_right(&self) -> bool {
        !self.is_referee && matches!(self.verdict, Verdict::Right)
    }

    pub(super) fn timing(&self, is_chosen: bool) -> Option<Timing> {
        let name = self.alternative.to_string();
        Some(Timing::new(name, *self.samples.first()?, !self.is_wrong(), is_chosen))
    }

    /// Why it could not have been chosen, however fast.
    pub(super) fn failure(&self) -> Option<String> {
        match &self.verdict {
            Verdict::NotRun | Verdict::Right => None,
            Verdict::Wrong(reason) | Verdict::Refused(reason) => {
                Some(format!("{}: {reason}", self.alternative))
            }
        }
    }

    fn best(&self) -> f64 {
        self.samples.first().copied().unwrap_or(f64::INFINITY)
    }

    fn median(&self) -> f64 {
        self.samples.get(self.samples.len() / 2).copied().unwrap_or(f64::INFINITY)
    }

    fn record(&mut self, seconds: f64) {
        self.samples.insert(self.samples.partition_point(|&known| known < seconds), seconds);
    }
}

/// Runs `contenders`, of which the first is the default, on scratch tensors that take at most `room`
/// bytes with the workspace. Gives the position of the one to take.
pub(super) fn run(
    device: &Device,
    task: &Task,
    contenders: &mut [Contender],
    room: usize,
    deadline: Instant,
) -> Result<usize> {
    let needs = contenders.iter().map(|contender| contender.route.workspace_bytes);
    let mut race = Race { device, task, scratch: Scratch::new(device, task, needs, room)? };

    // The reference and the default run even if time is up: nothing can be judged without them.
    let reference = contenders.iter().position(|it| it.alternative.is_reference()).unwrap_or(0);
    let tolerance = Tolerance::of(&contenders[reference].route);
    let mut expected = None;
    let mut order: Vec<_> = (0..contenders.len()).collect();
    order.sort_by_key(|&position| position != reference);
    for position in order {
        if position != 0 && position != reference && Instant::now() >= deadline {
            break;
        }
        let contender = &mut contenders[position];
        let seconds = match race.scratch.reset().and_then(|()| race.time(contender, 1)) {
            Ok(seconds) => seconds,
            Err(error) if is_refusal(&error) => {
                contender.verdict = Verdict::Refused(error.to_string());
                continue;
            }
            Err(error) => return Err(error),
        };
        contender.verdict = match &expected {
            None => {
                expected = Some((race.scratch.results()?, contender.alternative.to_string()));
                Verdict::Right
            }
            Some((results, name)) => match race.scratch.difference(results, &tolerance)? {
                None => Verdict::Right,
                Some(where_) => {
                    Verdict::Wrong(format!("its result disagrees with that of {name}: {where_}"))
                }
            },
        };
        if contender.is_referee {
            continue;
        }
        // A GPU loads a kernel when it first runs it.
        if contender.is_wrong() || seconds >= LONG_RUN_SECONDS && !device.is_cuda() {
            contender.record(seconds);
        } else {
            race.sample(contender, seconds)?;
        }
    }

    // Round robin, so that a drift in the device's speed affects all alike.
    for round in 1..MOST_ROUNDS {
        let finalists = finalists(contenders);
        let is_steady =
            |&it: &usize| contenders[it].median() <= contenders[it].best() * (1.0 + RESOLUTION);
        if finalists.len() < 2 || round >= LEAST_ROUNDS && finalists.iter().all(is_steady) {
            break;
        }
        for position in finalists.into_iter().take_while(|_| Instant::now() < deadline) {
            let best = contenders[position].best();
            race.sample(&mut contenders[position], best)?;
        }
    }
    Ok(winner(contenders))
}

struct Race<'a> {
    device: &'a Device,
    task: &'a Task,
    scratch: Scratch,
}

impl Race<'_> {
    /// The seconds that each of `repeats` runs takes.
    fn time(&mut self, contender: &Contender, repeats: u32) -> Result<f64> {
        let (signature, route) = (self.task.signature(), contender.route.clone());
        let schedule = Schedule::new(signature, route, 0, &PlanOptions::new(), vec![]);
        let plan = Plan::new(self.device.clone(), Arc::new(schedule));
        Ok(self.scratch.time(&plan, repeats)? / f64::from(repeats))
    }

    fn sample(&mut self, contender: &mut Contender, expected_seconds: f64) -> Result<()> {
        let repeats = (SHORTEST_SAMPLE_SECONDS / expected_seconds).clamp(1.0, MOST_REPEATS);
        let seconds = self.time(contender, (repeats as u32).max(1))?;
        contender.record(seconds);
        Ok(())
    }
}

/// The default, and the leaders that may still beat it.
fn finalists(contenders: &[Contender]) -> Vec<usize> {
    let mut right: Vec<_> = (0..contenders.len()).filter(|&it| contenders[it].is_right()).collect();
    right.sort_by(|&a, &b| contenders[a].best().total_cmp(&contenders[b].best()));
    let Some(&leader) = right.first() else { return vec![] };
    let (default, mut others): (Vec<_>, Vec<_>) = right.into_iter().partition(|&it| it == 0);
    others.retain(|&it| contenders[it].best() < HOPELESS * contenders[leader].best());
    default.into_iter().chain(others.into_iter().take(FINALISTS)).collect()
}

/// The default stays unless it failed, or another's median is clearly below its best time.
fn winner(contenders: &[Contender]) -> usize {
    let default = &contenders[0];
    let beats_default = |contender: &Contender| {
        let samples = contender.samples.len().min(default.samples.len());
        let margin = EARLY_MARGINS.get(samples.saturating_sub(1)).unwrap_or(&(1.0 - RESOLUTION));
        !default.is_right() || contender.median() < margin * default.best()
    };
    let better = (1..contenders.len())
        .filter(|&it| contenders[it].is_right() && beats_default(&contenders[it]));
    let referee = || contenders.iter().position(|it| it.is_referee && default.is_wrong());
    let fastest = better.min_by(|&a, &b| contenders[a].median().total_cmp(&contenders[b].median()));
    fastest.or_else(referee).unwrap_or(0)
}
