//! Sums of products of many factors, as pairwise contractions.
//!
//! A [problem] is given a [canonical] numbering, and becomes a [tree] by [search] or from the caller's
//! [order]. The [slicer] cuts its modes, unless the caller gives the [cuts]. [fitting] and its
//! [descent] try orders and cuts together, and the [choice] is the cheapest that fits. [steps] writes
//! it out, with a [layout] for each intermediate, and [reverse] writes the way back. For many ranks
//! the [division] cuts further, with [phantoms] for sums within a factor, and [hoisting] separates what is the same in every slice.

mod canonical;
mod choice;
mod cuts;
mod descent;
pub mod division;
mod fitting;
mod hoisting;
mod layout;
mod order;
mod phantoms;
mod problem;
mod reverse;
mod search;
mod slicer;
mod steps;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use order::{from_pairs, to_pairs};
use problem::Problem;
pub(crate) use reverse::gradients;
use slicer::{ADDRESSABLE, Slicer};
use steps::Operands;
pub(crate) use tree::Pair;
use tree::{HUGE, Network, Tree};

use crate::lowering::{Candidate, Shortcut, Slot, Step};
use crate::operation::is_quantised_product;
use crate::{Engine, Error, ErrorKind, Mode, OperationDescriptor, PlanOptions, Result};

/// Below this many index combinations, a second launch costs more than it can save.
const WORTH_A_STEP: f64 = 1e5;

/// Checks the caller's order and cuts against a sum of `factors` that is neither searched nor sliced,
/// and gives its order.
pub(crate) fn plain_order(factors: usize, options: &PlanOptions) -> Result<Vec<(usize, usize)>> {
    cuts::check_none(options)?;
    choice::most_overhead(options)?;
    unsearched_order(factors, options)
}

fn unsearched_order(factors: usize, options: &PlanOptions) -> Result<Vec<(usize, usize)>> {
    match options.order() {
        Some(order) => order::to_pairs(order, factors).map(|_| order.to_vec()),
        None => Ok(vec![(0, 1); factors - 1]),
    }
}

/// A cheap order for dense factors with these modes and extents. Each mode is another factor's too, or
/// the output's.
pub(crate) fn order_of(
    factors: &[Vec<(Mode, usize)>],
    output: &[Mode],
    options: &PlanOptions,
) -> Result<Vec<Pair>> {
    let mut all = factors.concat();
    all.sort_unstable();
    all.dedup();
    let labels = |axes: &Vec<_>| {
        let mut labels: Vec<_> =
            axes.iter().filter_map(|axis| all.binary_search(axis).ok()).collect();
        labels.sort_unstable();
        labels
    };
    let network = Network {
        factors: factors.iter().map(labels).collect(),
        extents: all.iter().map(|&(_, extent)| extent.max(1) as f64).collect(),
        is_output: all.iter().map(|(mode, _)| output.contains(mode)).collect(),
    };
    let (factors, labels) = canonical::numbering(&network, &vec![false; factors.len()]);
    let tree = search::search(&problem::renumbered(&network, &factors, &labels), options);
    Ok(problem::with_factors(&tree.ok_or_else(|| too_large(HUGE))?.pairs, &factors))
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
    let is_free = options.order().is_none() && !options.asks_for_slices();
    if !(is_free && is_quantised_product(&operation.inputs()[..factors])) {
        return Ok(false);
    }
    let problem = Problem::new(operation, factors)?;
    let points: f64 = problem.extents.iter().map(|&extent| extent as f64).product();
    Ok(!problem.is_empty() && !problem.sums_alone.contains(&true) && points <= ADDRESSABLE)
}

/// The step that fills the output of `operation` with zeros. The operation has no C.
pub(crate) fn zero_fill(operation: &OperationDescriptor, output: Slot) -> Result<Step> {
    Operands::new(operation, output).with_distinct_output_modes().result_of_nothing()
}

/// The ways to compute a sum of products of `factors` factors into `output`, best first, and
/// any one call that does the same.
pub(crate) fn candidates(
    operation: &OperationDescriptor,
    factors: usize,
    output: Slot,
    options: &PlanOptions,
) -> Result<(Vec<Candidate>, Option<Shortcut>)> {
    choice::most_overhead(options)?;
    let given = options.order().map(|order| order::to_pairs(order, factors)).transpose()?;
    let (problem, operands) =
        (Problem::new(operation, factors)?, Operands::new(operation, output.clone()));
    let problem = if factors > search::ALWAYS_EXACT { problem.canonical() } else { problem };
    let lengths = cuts::lengths(&problem, options)?;
    if problem.is_empty() {
        // Contracting in pairs would multiply zeros by factors that may be infinite.
        let steps = vec![operands.result_of_nothing()?];
        let order = unsearched_order(factors, options)?;
        return Ok((vec![Candidate { order, ..Candidate::new("", steps) }], None));
    }
    let slice = problem.slice(&lengths);
    let tree = match given {
        Some(pairs) => Tree::bounded(&slice, problem.as_numbered(&pairs)),
        None => search::search(&slice, options),
    };
    let slicer = Slicer::with_lengths(&problem, tree.ok_or_else(|| too_large(HUGE))?, lengths);
    let shortcut = trinary(&slicer, output, options);
    // The library may take three factors in types that it takes no pair in.
    let must_stay_whole = shortcut.is_some() && options.engine() == Some(Engine::Cutensor);
    let mut candidates = fitting::candidates(slicer, &operands, options, must_stay_whole)?;
    if let Some(order) = options.order() {
        candidates.iter_mut().for_each(|candidate| candidate.order = order.to_vec());
    }
    Ok((candidates, shortcut))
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
        let operands = Operands::new(&operation, output.clone());
        // This fails if the three together have more index combinations than one step can.
        let step = (operands.result(&factors.map(|factor| operands.factors[factor].clone())))
            .map_err(|error| Error::new(ErrorKind::Unsupported, error))?;
        Ok(Step { work: step.work.clone().costing(flops), ..step })
    }))
}
