//! Of the plans that are offered, the cheapest that fits the cap, and what the cap has cost.

use std::rc::Rc;

use super::slicer::{ADDRESSABLE, Slicer};
use super::steps::{self, Operands};
use super::too_large;
use super::tree::is_less;
use crate::launch::WORKSPACE_ALIGNMENT;
use crate::lowering::{Arena, Candidate};
use crate::{Error, ErrorKind, PlanOptions, Result};

/// A plan is roomy if it leaves a quarter of the cap, or else this much, to its steps' own scratch memory.
const MOST_STEP_BYTES: usize = 32 << 20;

/// Room is not worth this many times the slices.
const MOST_SLICES_FOR_ROOM: usize = 8;

/// A step of this many index combinations is far slower without this much scratch memory.
const LARGE_STEP: f64 = 1e6;
const LEAST_STEP_BYTES: usize = 64 << 10;

/// An overhead that is not worth a larger cap.
const NEGLIGIBLE_OVERHEAD: f64 = 1.01;

/// No placement of temporaries takes this many times the bytes that are alive at once.
const MOST_FRAGMENTATION: f64 = 1024.0;

/// A roomy plan leaves the cap over this, up to [`MOST_STEP_BYTES`], as scratch memory for its steps.
pub(super) const ROOM_DIVISOR: usize = 4;

/// The most bytes of a roomy plan.
pub(super) fn roomy(cap: usize) -> usize {
    cap - (cap / ROOM_DIVISOR).min(MOST_STEP_BYTES)
}

/// The overhead that the caller accepts.
pub(super) fn most_overhead(options: &PlanOptions) -> Result<f64> {
    match options.max_slicing_overhead().unwrap_or(f64::INFINITY) {
        factor @ 1.0.. => Ok(factor),
        factor => Err(Error::new(
            ErrorKind::Invalid,
            format!("the limit on the slicing overhead is {factor}, but it must be at least 1"),
        )),
    }
}

/// A plan that is within the cap.
struct FeasiblePlan {
    candidate: Candidate,
    flops: f64,
    bytes: usize,
    has_large_step: bool,
}

impl FeasiblePlan {
    fn count(&self) -> usize {
        self.candidate.slicing.count()
    }

    /// Whether a plan of `flops` in `count` slices is better.
    fn yields_to(&self, flops: f64, count: usize) -> bool {
        is_less(flops, self.flops) || !is_less(self.flops, flops) && count < self.count()
    }
}

/// The plan that needs least memory of some kind, and its bytes.
#[derive(Default)]
struct Smallest<'a>(Option<(f64, Slicer<'a>)>);

impl<'a> Smallest<'a> {
    fn offer(&mut self, bytes: f64, slicer: &Slicer<'a>) {
        if bytes <= ADDRESSABLE && self.0.as_ref().is_none_or(|&(least, _)| bytes < least) {
            self.0 = Some((bytes, slicer.clone()));
        }
    }
}

pub(super) struct Choice<'a> {
    operands: &'a Operands<'a>,
    options: &'a PlanOptions,
    room: usize,
    /// The plan that needs no cap: its operations without slices and with them, its slices and its bytes.
    unsliced_flops: f64,
    base_flops: f64,
    base_count: usize,
    base_bytes: f64,
    most_overhead: f64,
    best: Option<Rc<FeasiblePlan>>,
    best_roomy: Option<Rc<FeasiblePlan>>,
    smallest: Smallest<'a>,
    smallest_without_overhead: Smallest<'a>,
}

impl<'a> Choice<'a> {
    /// Starts from `base`, the plan that needs no cap. Its order, or a better one, has `unsliced_flops`.
    pub(super) fn new(
        base: &Slicer<'a>,
        unsliced_flops: f64,
        operands: &'a Operands<'a>,
        options: &'a PlanOptions,
    ) -> Result<Self> {
        let base_flops = base.flops();
        let mut choice = Self {
            operands,
            options,
            room: options.workspace_cap().unwrap_or(usize::MAX).min(ADDRESSABLE as usize),
            unsliced_flops: unsliced_flops.min(base_flops),
            base_flops,
            base_count: base.count(),
            base_bytes: base.live_bytes(),
            most_overhead: most_overhead(options)?,
            best: None,
            best_roomy: None,
            smallest: Smallest::default(),
            smallest_without_overhead: Smallest::default(),
        };
        choice.offer(base)?;
        Ok(choice)
    }

    /// Whether a plan of `flops` in `count` slices, or one with more of both, could still be chosen.
    pub(super) fn could_take(&self, flops: f64, count: usize) -> bool {
        self.best.as_ref().is_none_or(|best| best.yields_to(flops, count))
    }

    /// Whether a plan of `count` slices is wanted only for the room that it may leave.
    pub(super) fn seeks_room(&self, count: usize) -> bool {
        self.best.as_ref().is_some_and(|best| {
            count / MOST_SLICES_FOR_ROOM <= best.count() && self.roomy_rival(best).is_none()
        })
    }

    fn roomy_rival(&self, best: &FeasiblePlan) -> Option<&FeasiblePlan> {
        self.best_roomy
            .as_deref()
            .filter(|roomy| roomy.count() / MOST_SLICES_FOR_ROOM <= best.count())
    }

    /// Considers `slicer` as it is, and with no result kept from slice to slice.
    pub(super) fn offer(&mut self, slicer: &Slicer<'a>) -> Result<()> {
        self.consider(slicer)?;
        let repeats = slicer.repeats();
        if slicer.count() > 1 && slicer.made().any(|node| !repeats[node]) {
            self.consider(&Slicer { hoists: false, ..slicer.clone() })?;
        }
        Ok(())
    }

    fn consider(&mut self, slicer: &Slicer<'a>) -> Result<()> {
        let (flops, least_bytes, count) = (slicer.flops(), slicer.bytes(), slicer.count());
        // A cap that holds the base stops there, and so must never have missed a cheaper plan.
        if is_less(flops, self.base_flops) {
            return Ok(());
        }
        let roomy = roomy(self.room);
        let would_replace = |known: &Option<Rc<FeasiblePlan>>, bytes: f64, room: usize| {
            bytes <= room as f64 && known.as_ref().is_none_or(|it| it.yields_to(flops, count))
        };
        if would_replace(&self.best, least_bytes, self.room)
            || would_replace(&self.best_roomy, least_bytes, roomy)
        {
            let candidate = steps::candidate(slicer, self.operands)?;
            // Placing the temporaries is left to the planner unless the cap is near.
            let is_ample = least_bytes * MOST_FRAGMENTATION < roomy as f64;
            let bytes = if is_ample { 0 } else { Arena::new(&candidate.steps).bytes() };
            let has_large_step = slicer.largest_step() > LARGE_STEP;
            let fit = Rc::new(FeasiblePlan { candidate, flops, bytes, has_large_step });
            if would_replace(&self.best_roomy, bytes as f64, roomy) {
                self.best_roomy = Some(fit.clone());
            }
            if would_replace(&self.best, bytes as f64, self.room) {
                self.best = Some(fit);
            }
        }
        if self.best.is_none() {
            self.smallest.offer(least_bytes, slicer);
        }
        if self.loses_nothing_to_cap(flops) && self.could_take(flops, count) {
            self.smallest_without_overhead.offer(least_bytes, slicer);
        }
        Ok(())
    }

    fn loses_nothing_to_cap(&self, flops: f64) -> bool {
        flops <= NEGLIGIBLE_OVERHEAD * self.base_flops && self.is_within(flops, self.most_overhead)
    }

    fn is_within(&self, flops: f64, overhead: f64) -> bool {
        !is_less(overhead * self.unsliced_flops, flops)
    }

    /// The candidates, best first. If nothing fits there is the smallest, whose refusal names its bytes.
    pub(super) fn candidates(self) -> Result<Vec<Candidate>> {
        let Some(best) = self.best.as_deref() else {
            let (_, smallest) = self.smallest.0.ok_or_else(|| too_large(self.base_bytes))?;
            return Ok(vec![steps::candidate(&smallest, self.operands)?]);
        };
        let starves = self.room - best.bytes < LEAST_STEP_BYTES && best.has_large_step;
        let fits = match self.roomy_rival(best) {
            // Room never costs operations, and is no reason to cut what fits uncut, unless that starves.
            Some(roomy)
                if !is_less(best.flops, roomy.flops)
                    && (starves
                        || best.count() > self.base_count
                        || roomy.count() == best.count()) =>
            {
                vec![roomy]
            }
            // It stands in if a device needs the room. Where slices are asked for there is one
            // candidate, so that no device's refusal renumbers them.
            Some(roomy)
                if !self.options.asks_for_slices()
                    && self.is_within(roomy.flops, self.most_overhead) =>
            {
                vec![best, roomy]
            }
            _ => vec![best],
        };
        fits.into_iter().map(|fit| self.priced(fit)).collect()
    }

    /// The candidate of `fit` with its overhead, unless the caller does not accept that.
    fn priced(&self, fit: &FeasiblePlan) -> Result<Candidate> {
        let mut candidate = fit.candidate.clone();
        let summary = &mut candidate.summary;
        if !self.is_within(fit.flops, 1.0) {
            summary.overhead = fit.flops / self.unsliced_flops;
        }
        if !self.loses_nothing_to_cap(fit.flops)
            && let Some((_, slicer)) = &self.smallest_without_overhead.0
        {
            let bytes = Arena::new(&steps::candidate(slicer, self.operands)?.steps).bytes();
            // The cap is to be roomy, even after a host's workspace has been aligned.
            let margin =
                bytes.div_ceil(ROOM_DIVISOR - 1).min(MOST_STEP_BYTES) + WORKSPACE_ALIGNMENT;
            summary.cap_without_overhead = bytes.checked_add(margin);
            summary.uncapped_overhead = self.base_flops / self.unsliced_flops;
        }
        if self.is_within(fit.flops, self.most_overhead) {
            return Ok(candidate);
        }
        let kind =
            summary.cap_without_overhead.map_or(ErrorKind::Unsupported, |_| ErrorKind::OutOfMemory);
        let limit = self.most_overhead;
        Err(Error::new(kind, format!("the overhead may be at most {limit}, but {summary}")))
    }
}
