//! Tries orders and cuts together, for a plan that fits its memory.
//!
//! The plans that could be tried do not depend on the cap. It only ends a line of plans once the rest
//! of the line cannot be chosen. So no cap gets a costlier plan than another cap's that it would hold,
//! and a cap that a refusal names does fit.

use super::choice::Choice;
use super::descent::descend;
use super::search::{self, Reorderer};
use super::slicer::{ADDRESSABLE, Objective, Slicer};
use super::steps::{self, Operands};
use super::too_large;
use super::tree::{Cost, is_less};
use crate::lowering::Candidate;
use crate::{PlanOptions, Result};

/// With no cap, intermediates are cut if they take this many times the memory of the operands and the
/// result, and more than a slice is to have.
const DWARFS: f64 = 4.0;
/// Slices of this size keep a GPU busy. It is fixed, so that all machines number slices alike.
const AMPLE_SLICE_BYTES: f64 = (32 << 20) as f64;
/// Such cuts may lengthen the estimated time by this factor, in launches and in reading operands again.
const MOST_SLOWDOWN: f64 = 1.1;

/// Orders with ever smaller intermediates: how many are tried, and how much each must shrink them.
const MOST_NARROWINGS: usize = 4;
const NARROWING: f64 = 0.7;

/// The ways to run the order of `slicer`, or a better one, within the cap; best first. With
/// `must_stay_whole`, it is not cut only to save memory that nobody has limited.
pub(super) fn candidates<'a>(
    slicer: Slicer<'a>,
    operands: &'a Operands<'a>,
    options: &'a PlanOptions,
    must_stay_whole: bool,
) -> Result<Vec<Candidate>> {
    if options.sliced_modes().is_some() {
        let unsliced_flops = Slicer::new(slicer.problem, slicer.tree.clone()).flops();
        return Choice::new(&slicer, unsliced_flops, operands, options)?.candidates();
    }
    let (unsliced_flops, bytes) = (slicer.flops(), slicer.live_bytes());
    let base =
        runnable(slicer, Reorderer::new(options), options).ok_or_else(|| too_large(bytes))?;
    let mut choice = Choice::new(&base, unsliced_flops, operands, options)?;

    if choice.could_take(base.flops(), base.count()) || choice.seeks_room(base.count()) {
        let starts = starts(&base, &mut choice, options)?;
        starts.into_iter().try_for_each(|start| cut(start, &mut choice))?;
        descend(base.clone(), &mut choice, options)?;
    }
    let mut candidates = choice.candidates()?;
    if options.workspace_cap().is_none() && !options.asks_for_slices() && !must_stay_whole {
        // The whole plan stays behind it, for a device that lacks a library that slices need.
        if let Some(sliced) = cut_for_free(&base).filter(|_| base.count() == 1) {
            candidates.insert(0, steps::candidate(&sliced, operands)?);
        }
    }
    Ok(candidates)
}

/// Makes the cuts that no cap avoids: those for steps too large to address, and those asked for.
fn runnable<'a>(
    mut slicer: Slicer<'a>,
    mut reorderer: Option<Reorderer>,
    options: &PlanOptions,
) -> Option<Slicer<'a>> {
    if slicer.largest_step() > ADDRESSABLE * usize::MAX as f64 {
        return None;
    }
    loop {
        slicer = if slicer.largest_step() > ADDRESSABLE {
            slicer.refined(Objective::SmallerSteps)?
        } else if slicer.count() < options.min_slices()
            && let Some(finer) = slicer.refined(Objective::MoreSlices)
        {
            finer
        } else {
            return Some(slicer);
        };
        if let Some(reorderer) = &mut reorderer {
            let rival = reorderer.lean(&slicer, slicer.largest_intermediate());
            if is_less(rival.flops(), slicer.flops()) {
                slicer = rival;
            }
        }
    }
}

/// Offers orders that may fit where `base` does not, and gives them with it.
fn starts<'a>(
    base: &Slicer<'a>,
    choice: &mut Choice<'a>,
    options: &PlanOptions,
) -> Result<Vec<Slicer<'a>>> {
    let problem = base.problem;
    let mut starts = vec![base.clone()];
    if options.order().is_some() {
        return Ok(starts);
    }
    // Even an order that costs more and needs more may be the one that can be cut for free.
    for tree in search::one_pass_orders(&problem.network, options.search_effort()) {
        starts.extend(runnable(Slicer::new(problem, tree), None, options));
    }
    // Those that need least come first, since they are likely to end the others' lines early.
    starts.sort_by_cached_key(|slicer| Cost(slicer.live_bytes()));
    starts.iter().try_for_each(|slicer| choice.offer(slicer))?;

    let Some(mut reorderer) = Reorderer::new(options) else { return Ok(starts) };
    let mut wide = base.clone();
    for _ in 0..MOST_NARROWINGS {
        if !choice.could_take(base.flops(), base.count()) {
            break;
        }
        let limit = NARROWING * wide.largest_intermediate();
        let narrow = reorderer.force(&wide, limit);
        if narrow.largest_intermediate() >= wide.largest_intermediate() {
            break;
        }
        choice.offer(&narrow)?;
        starts.push(narrow.clone());
        wide = narrow;
    }
    Ok(starts)
}

/// Offers one order in ever more slices. Each costs at least what the last did.
fn cut<'a>(mut slicer: Slicer<'a>, choice: &mut Choice<'a>) -> Result<()> {
    while (choice.could_take(slicer.flops(), slicer.count()) || choice.seeks_room(slicer.count()))
        && let Some(finer) = slicer.refined(Objective::LessMemory)
    {
        slicer = finer;
        choice.offer(&slicer)?;
    }
    Ok(())
}

/// Cuts intermediates that dwarf the tensors, as far as that adds no operations and little time.
fn cut_for_free<'a>(whole: &Slicer<'a>) -> Option<Slicer<'a>> {
    let operation = whole.problem.operation;
    let tensors = operation.inputs().iter().map(|input| input.tensor()).chain([operation.output()]);
    let tensor_bytes: f64 =
        tensors.map(|it| it.element_count() as f64 * it.dtype().size() as f64).sum();
    let whole_bytes = whole.live_bytes();
    if whole_bytes <= AMPLE_SLICE_BYTES.max(DWARFS * tensor_bytes) {
        return None;
    }
    let (mut slicer, most_time) = (whole.clone(), MOST_SLOWDOWN * whole.time());
    while slicer.bytes() > AMPLE_SLICE_BYTES
        && let Some(finer) = slicer.refined(Objective::LessMemoryForFree)
        && finer.time() <= most_time
    {
        slicer = finer;
    }
    (slicer.bytes() <= whole_bytes / 2.0).then_some(slicer)
}
