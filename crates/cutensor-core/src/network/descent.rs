//! Ever smaller plans, in which the order and the cuts are adapted to each other.
//!
//! Each level halves the largest intermediate. Cuts are chosen one by one for the order at hand, so
//! early ones go stale as it changes. A level therefore also takes some back and tries again, and
//! starts afresh from other orders, whose outline may suit its limit better.

use fastrand::Rng;

use super::choice::Choice;
use super::search::Reorderer;
use super::slicer::{Objective, Slicer};
use super::tree::is_less;
use crate::{PlanOptions, Result, SearchEffort};

/// How often a level is tried from a fresh order, and how often with some cuts taken back.
const RESTARTS: usize = 2;
const RETRIES: usize = 3;
/// Where the order is given, a try takes no annealing and so little time.
const RETRIES_IN_ONE_ORDER: usize = 16;
const MOST_TAKEN_BACK: usize = 3;

/// A plan that costs this many times less than an earlier level's is passed over. So the descent can
/// end once it costs this many times the best plan that fits.
const MOST_RECOVERY: f64 = 2.0;

/// Offers the plans of each level below `base`, for as long as one could be chosen.
pub(super) fn descend<'a>(
    base: Slicer<'a>,
    choice: &mut Choice<'a>,
    options: &PlanOptions,
) -> Result<()> {
    let mut descent = Descent {
        choice,
        reorderer: Reorderer::new(options),
        effort: options.search_effort(),
        random: Rng::with_seed(options.search_seed()),
        min_slices: options.min_slices(),
        floor: base.flops(),
    };
    let mut plan = base;
    while descent.choice.could_take(descent.floor, usize::MAX)
        && let Some(smaller) = descent.level(&plan)?
    {
        plan = smaller;
        descent.floor = descent.floor.max(plan.flops() / MOST_RECOVERY);
    }
    Ok(())
}

struct Descent<'a, 'b> {
    choice: &'b mut Choice<'a>,
    /// None if the order is to stay as it is.
    reorderer: Option<Reorderer>,
    effort: SearchEffort,
    random: Rng,
    min_slices: usize,
    /// The fewest operations of a plan that is still offered.
    floor: f64,
}

impl<'a> Descent<'a, '_> {
    /// The cheapest plan found whose intermediates are at most half the largest of `plan`.
    fn level(&mut self, plan: &Slicer<'a>) -> Result<Option<Slicer<'a>>> {
        let limit = plan.largest_intermediate() / 2.0;
        if limit < 1.0 {
            return Ok(None);
        }
        let Some(mut best) = self.settle(plan.clone(), limit)? else { return Ok(None) };
        if Reorderer::moves(&best, self.effort).is_none() {
            return Ok(Some(best));
        }
        let (restarts, retries) =
            if self.reorderer.is_some() { (RESTARTS, RETRIES) } else { (0, RETRIES_IN_ONE_ORDER) };
        for attempt in 0..restarts + retries {
            let reorderer = self.reorderer.as_mut().filter(|_| attempt < restarts);
            let fresh = reorderer.and_then(|it| it.restart(plan.problem, limit));
            let start = fresh.unwrap_or_else(|| self.with_fewer_cuts(&best));
            let rival = self.settle(start, limit)?;
            best = rival.filter(|rival| is_less(rival.flops(), best.flops())).unwrap_or(best);
        }
        Ok(Some(best))
    }

    fn with_fewer_cuts(&mut self, plan: &Slicer<'a>) -> Slicer<'a> {
        let mut cuts: Vec<_> = plan.cut_labels().collect();
        self.random.shuffle(&mut cuts);
        cuts.truncate(self.random.usize(1..=MOST_TAKEN_BACK));
        cuts.into_iter().fold(plan.clone(), |plan, label| plan.uncut(label))
    }

    /// Presses the order towards `limit`, cuts what is still over it, and adapts the order to that.
    fn settle(&mut self, plan: Slicer<'a>, limit: f64) -> Result<Option<Slicer<'a>>> {
        let pressed = self.lean(&plan, limit);
        let Some(cut) = self.cut_down(pressed, limit)? else { return Ok(None) };
        let adapted = self.lean(&cut, limit);
        let adapted = self.cut_down(adapted, limit)?;
        Ok(Some(adapted.filter(|adapted| is_less(adapted.flops(), cut.flops())).unwrap_or(cut)))
    }

    fn lean(&mut self, plan: &Slicer<'a>, limit: f64) -> Slicer<'a> {
        self.reorderer.as_mut().map_or_else(|| plan.clone(), |it| it.lean(plan, limit))
    }

    /// Makes the cuts that bring `plan` within `limit`, and takes back those that it does not need.
    fn cut_down(&mut self, mut plan: Slicer<'a>, limit: f64) -> Result<Option<Slicer<'a>>> {
        while plan.largest_intermediate() > limit || plan.count() < self.min_slices {
            self.offer(&plan)?;
            let Some(finer) = plan.refined(Objective::LessMemory) else { return Ok(None) };
            plan = finer;
        }
        self.offer(&plan)?;
        while let Some(coarser) = plan.without_idle_cut().filter(|it| it.count() >= self.min_slices)
        {
            plan = coarser;
            self.offer(&plan)?;
        }
        Ok(Some(plan))
    }

    fn offer(&mut self, plan: &Slicer<'a>) -> Result<()> {
        match plan.count() < self.min_slices || is_less(plan.flops(), self.floor) {
            true => Ok(()),
            false => self.choice.offer(plan),
        }
    }
}
