//! Sums of products of many factors, as pairwise contractions.
//!
//! A [problem] becomes a [tree] by [search] or from the caller's [order]. The [slicer] cuts modes
//! until the tree fits its memory, and [steps] writes it out, with a [layout] for each intermediate.

mod layout;
mod order;
mod problem;
mod search;
mod slicer;
mod steps;
#[cfg(test)]
mod tests;
mod tree;

use problem::Problem;
use slicer::{ADDRESSABLE, Aim, Slicer};
use steps::Terms;
use tree::{HUGE, Tree};

use crate::lowering::{Arena, Candidate, Shortcut, Slot, Step};
use crate::operation::is_quantised_product;
use crate::{Engine, Error, ErrorKind, OperationDescriptor, PlanOptions, Result, SearchEffort};

/// Slicing leaves a quarter of the cap, and at most this, to the steps' own scratch memory.
const MOST_STEP_BYTES: usize = 32 << 20;

/// A step of this many index combinations is far slower without this much scratch memory.
const LARGE_STEP: f64 = 1e6;
const LEAST_STEP_BYTES: usize = 64 << 10;

/// Below this many index combinations, a second launch costs more than it can save.
const WORTH_A_STEP: f64 = 1e5;

/// Checks the caller's order against a sum of `factors` that needs no search, and gives its order.
pub(crate) fn plain_order(factors: usize, options: &PlanOptions) -> Result<Vec<(usize, usize)>> {
    match options.order() {
        Some(order) => order::to_pairs(order, factors).map(|_| order.to_vec()),
        None => Ok(vec![(0, 1); factors - 1]),
    }
}

/// Whether one of two factors has a mode to sum on its own, in work large enough to repay a step.
pub(crate) fn gains_by_summing_first(operation: &OperationDescriptor) -> Result<bool> {
    let problem = Problem::new(operation, 2)?;
    let points: f64 = problem.extents.iter().map(|&extent| extent as f64).product();
    Ok(problem.sums_alone.contains(&true) && points >= WORTH_A_STEP)
}

/// Whether codes and their scales make the factors one product, and the caller has not asked for steps.
pub(crate) fn is_one_product(
    operation: &OperationDescriptor,
    factors: usize,
    options: &PlanOptions,
) -> Result<bool> {
    let is_free = options.order().is_none() && options.min_slices() <= 1;
    if !(is_free && is_quantised_product(&operation.inputs()[..factors])) {
        return Ok(false);
    }
    let problem = Problem::new(operation, factors)?;
    let points: f64 = problem.extents.iter().map(|&extent| extent as f64).product();
    Ok(!problem.is_empty() && !problem.sums_alone.contains(&true) && points <= ADDRESSABLE)
}

/// The step that fills the output of `operation` with zeros. The operation has no C.
pub(crate) fn zero_fill(operation: &OperationDescriptor, output: Slot) -> Result<Step> {
    Terms::new(operation, output).with_distinct_output_modes().result_of_nothing()
}

/// The ways to compute a sum of products of `factors` factors into `output`, best first, and
/// any one call that does the same.
pub(crate) fn candidates(
    operation: &OperationDescriptor,
    factors: usize,
    output: Slot,
    options: &PlanOptions,
) -> Result<(Vec<Candidate>, Option<Shortcut>)> {
    let given = options.order().map(|order| order::to_pairs(order, factors)).transpose()?;
    let (problem, terms) =
        (Problem::new(operation, factors)?, Terms::new(operation, output.clone()));
    if problem.is_empty() {
        // Contracting in pairs would multiply zeros by factors that may be infinite.
        let steps = vec![terms.result_of_nothing()?];
        let order = plain_order(factors, options)?;
        return Ok((vec![Candidate { order, ..Candidate::new("", steps) }], None));
    }
    let may_reorder = given.is_none() && options.search_effort() != SearchEffort::Low;
    let tree = match given {
        Some(pairs) => Tree::bounded(&problem.network, pairs),
        None => search::search(&problem.network, options.search_effort()),
    };
    let slicer = Slicer::new(&problem, tree.ok_or_else(|| too_large(HUGE))?, may_reorder);
    let shortcut = trinary(&slicer, output, options);
    let mut candidates = within_memory(slicer, &terms, options)?;
    if let Some(order) = options.order() {
        candidates.iter_mut().for_each(|candidate| candidate.order = order.to_vec());
    }
    Ok((candidates, shortcut))
}

/// Cuts until the temporaries fit. The cuts do not depend on the cap, only how many are made; so
/// when nothing fits, the smallest candidate, whose refusal names its bytes, would fit in those.
fn within_memory(
    mut slicer: Slicer<'_>,
    terms: &Terms<'_>,
    options: &PlanOptions,
) -> Result<Vec<Candidate>> {
    let room = options.workspace_cap().unwrap_or(usize::MAX).min(ADDRESSABLE as usize);
    let comfortable = room - (room / 4).min(MOST_STEP_BYTES);

    let whole_bytes = slicer.bytes();
    let is_hopeless = slicer.largest_step() > ADDRESSABLE * usize::MAX as f64;
    while slicer.largest_step() > ADDRESSABLE {
        if is_hopeless || !slicer.refine(Aim::SmallerSteps) {
            return Err(too_large(whole_bytes));
        }
    }
    while options.min_slices() > slicer.count() && slicer.refine(Aim::MoreSlices) {}

    let uncapped_count = slicer.count();
    let mut tight: Option<Candidate> = None;
    let mut prefers_tight = false;
    let mut smallest: Option<(f64, Slicer<'_>)> = None;
    loop {
        let bytes =
            if slicer.largest_step() > ADDRESSABLE { f64::INFINITY } else { slicer.bytes() };
        if bytes <= if tight.is_some() { comfortable } else { room } as f64 {
            let candidate = steps::candidate(&slicer, terms)?;
            // Placing the temporaries is left to the planner unless a cap is near.
            let is_ample = options.workspace_cap().is_none() && bytes < ADDRESSABLE / 1024.0;
            let placed = if is_ample { 0 } else { Arena::new(&candidate.steps).bytes() };
            if placed <= comfortable {
                // What fits uncut is tried first, unless that starves its steps. Where slices are
                // asked for there is one candidate, so that no device's refusal renumbers them.
                tight.take_if(|_| !prefers_tight || options.min_slices() > 1);
                return Ok(tight.into_iter().chain([candidate]).collect());
            }
            if placed <= room && tight.is_none() {
                let starves =
                    room - placed < LEAST_STEP_BYTES && slicer.largest_step() > LARGE_STEP;
                prefers_tight = slicer.count() == uncapped_count && !starves;
                tight = Some(candidate);
            }
        }
        if bytes <= ADDRESSABLE && smallest.as_ref().is_none_or(|&(least, _)| bytes < least) {
            smallest = Some((bytes, slicer.clone()));
        }
        let comfort_costs_too_much =
            tight.as_ref().is_some_and(|tight| slicer.count() / 8 >= tight.slicing.count());
        if comfort_costs_too_much || !slicer.refine(Aim::LessMemory) {
            break;
        }
    }
    match (tight, smallest) {
        (Some(tight), _) => Ok(vec![tight]),
        (None, Some((_, smallest))) => Ok(vec![steps::candidate(&smallest, terms)?]),
        (None, None) => Err(too_large(whole_bytes)),
    }
}

fn too_large(bytes: f64) -> Error {
    let message = format!(
        "this order of contraction needs at least {bytes:.1e} bytes of workspace, too much even for slicing"
    );
    Error::new(ErrorKind::OutOfMemory, message)
}

/// Three factors as one call to cuTENSOR, with the pair that the tree contracts first as A and B.
///
/// cuTENSOR documents neither its order nor the type of its intermediate. So unless it is forced, it
/// gets no caller's order and no narrow types, and only two true contractions, which would both be
/// its own anyway.
fn trinary(slicer: &Slicer<'_>, output: Slot, options: &PlanOptions) -> Option<Shortcut> {
    let Slicer { problem, tree, .. } = slicer;
    let &[[a, b], last] = tree.pairs.as_slice() else { return None };
    let operation = problem.operation;
    let mut types =
        operation.inputs().iter().map(|input| input.tensor()).chain([operation.output()]);
    let is_plain = tree.products().all(|node| tree.sums(node))
        && !problem.is_broadcast
        && !problem.sums_alone.contains(&true)
        && types.all(|tensor| tensor.dtype() == operation.arithmetic_type());
    if options.order().is_some() || !(is_plain || options.engine() == Some(Engine::Cutensor)) {
        return None;
    }
    let factors = [a.min(b), a.max(b), last[0].min(last[1])];
    let (operation, flops) = (operation.clone(), tree.flops(&problem.network) as u128);
    Some(Shortcut::new("three factors in one call", Engine::Cutensor, move || {
        let terms = Terms::new(&operation, output.clone());
        // This fails if the three together have more index combinations than one step can.
        let step = (terms.result(&factors.map(|factor| terms.factors[factor].clone())))
            .map_err(|error| Error::new(ErrorKind::Unsupported, error))?;
        Ok(Step { work: step.work.clone().costing(flops), ..step })
    }))
}
