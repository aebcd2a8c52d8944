//! Slices for a job that many ranks share, that streams through a GPU, or that saves its progress.
//!
//! It starts from the plan that one device would run, and cuts further. Each cut is the one that leaves
//! the busiest rank least to do.

use std::cmp::Reverse;

use super::problem::Problem;
use super::search::Reorderer;
use super::slicer::Slicer;
use super::tree::{Cost, Label, Tree, is_less, log2};
use super::{candidates, choice, cuts, hoisting, order, too_large};
use crate::launch::WORKSPACE_ALIGNMENT;
use crate::lowering::{Buffer, SliceSummary, Slot};
use crate::{Error, ErrorKind, OperationDescriptor, PlanOptions, Result, TensorDescriptor};

pub use hoisting::Subtree;

/// With this many slices each, no rank has 2% more than another.
const SLICES_PER_RANK: usize = 64;

/// A resumable job takes up to this many slices, so that little is lost and more ranks can join.
const RESUMABLE_SLICES: usize = 1024;
/// They may lengthen it by this factor.
const RESUMABLE_SLOWDOWN: f64 = 1.01;
/// A slice of more operations takes a core a minute, and is worth a greater slowdown to divide.
const LONG_SLICE: f64 = 1e12;
const LONG_SLICE_SLOWDOWN: f64 = 1.1;

/// The operations that take as long as sending a byte to another rank.
const SENT_BYTE_COST: f64 = 32.0;

/// How many labels are tried for each cut.
const LABELS_TRIED: usize = 8;

/// What a cut for streaming counts as, in doublings of the time, beside the work that it repeats.
const LEAST_PENALTY: f64 = 0.02;

/// What the slices have to allow.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// How many ranks share them.
    pub ranks: usize,
    /// The memory for the operands of two slices and the output of one, if they stream through a GPU.
    pub streaming_bytes: Option<usize>,
    /// Whether progress is saved between them.
    pub is_resumable: bool,
}

/// An order and slices.
#[derive(Clone, Debug)]
pub struct Division {
    /// The order, as callers write it.
    pub order: Vec<(usize, usize)>,
    /// The cuts, those of the output first, and their price.
    pub summary: SliceSummary,
    /// The estimated time of the busiest rank, as a number of operations.
    pub makespan: f64,
}

/// Chooses an order and slices for a sum of products that has no addend and whose output has the
/// arithmetic's type. Slices that `options` give are only checked.
pub fn divide(
    operation: &OperationDescriptor,
    options: &PlanOptions,
    demand: Demand,
) -> Result<Division> {
    if let [factor] = operation.inputs() {
        // The slicer cuts only labels that two tensors share, as the factor's square does them all.
        options.order().map(|given| order::to_pairs(given, 1)).transpose()?;
        let square = OperationDescriptor::sum_product(
            vec![factor.clone(); 2],
            None,
            operation.output().clone(),
            operation.output_modes(),
            operation.compute_type(),
        )?;
        let division = divide(&square, &options.clone().with_order([(0, 1)]), demand)?;
        return Ok(Division { order: vec![], ..division });
    }
    let (factors, output) = (operation.inputs().len(), operation.output().clone());
    let (mut plans, _) =
        candidates(operation, factors, Slot::whole(Buffer::Output(0), output), options)?;
    let plan = plans.swap_remove(0);
    let problem = Problem::new(operation, factors)?;
    if problem.is_empty() {
        return Ok(Division { order: plan.order, summary: plan.summary, makespan: 0.0 });
    }
    let cap = options.workspace_cap().map_or(f64::INFINITY, |cap| cap as f64);
    let base = slicer(&problem, &plan.order, &plan.summary, cap)?;
    let unsliced_flops = base.flops() / plan.summary.overhead;
    let most_flops = choice::most_overhead(options)? * unsliced_flops;
    let mut divider = Divider { demand, cap, most_flops, reorderer: Reorderer::new(options) };
    let best = match options.sliced_modes() {
        Some(_) => base,
        None => {
            let streamable = divider.streamable(base);
            divider.balanced(streamable)
        }
    };
    let needed = streamed_bytes(&best);
    if let Some(room) = demand.streaming_bytes.filter(|&room| needed > room as f64) {
        let message = format!(
            "streaming the operands takes {needed} bytes of GPU memory in these slices, but has {room}"
        );
        return Err(Error::new(ErrorKind::OutOfMemory, message));
    }
    let modes = best.cuts().into_iter().map(|(it, _)| (problem.modes[it], best.lengths[it]));
    let overhead = (best.flops() / unsliced_flops).max(1.0);
    Ok(Division {
        order: order::from_pairs(&best.tree.pairs),
        summary: SliceSummary { modes: modes.collect(), overhead, ..plan.summary },
        makespan: makespan(&best, demand.ranks),
    })
}

/// The parts of a divided operation: those that are the same in every slice, as far as `cap` has room
/// for their results, and last the one that each slice runs.
pub fn subtrees(
    operation: &OperationDescriptor,
    division: &Division,
    cap: Option<usize>,
) -> Result<Vec<Subtree>> {
    let factors = operation.inputs().len();
    if factors == 1 || division.summary.modes.is_empty() {
        let (operands, order) = ((0..factors).collect(), division.order.clone());
        return Ok(vec![Subtree { operands, order, axes: vec![] }]);
    }
    let (problem, cap) = (Problem::new(operation, factors)?, cap.unwrap_or(usize::MAX) as f64);
    Ok(hoisting::subtrees(&slicer(&problem, &division.order, &division.summary, cap)?))
}

fn slicer<'a>(
    problem: &'a Problem<'a>,
    order: &[(usize, usize)],
    summary: &SliceSummary,
    cap: f64,
) -> Result<Slicer<'a>> {
    let given = PlanOptions::new().with_sliced_modes(summary.modes.iter().copied());
    let lengths = cuts::lengths(problem, &given)?;
    let pairs = order::to_pairs(order, problem.inputs.len())?;
    let tree = Tree::bounded(&problem.slice(&lengths), pairs).ok_or_else(|| too_large(cap))?;
    Ok(hoisting_within(Slicer::with_lengths(problem, tree, lengths), cap))
}

fn hoisting_within(slicer: Slicer<'_>, cap: f64) -> Slicer<'_> {
    let bytes = slicer.bytes();
    Slicer { hoists: bytes.is_finite() && bytes <= cap, ..slicer }
}

struct Divider {
    demand: Demand,
    cap: f64,
    most_flops: f64,
    reorderer: Option<Reorderer>,
}

impl Divider {
    /// Cuts until the operands of a slice fit their room, or no cut helps.
    fn streamable<'a>(&self, mut slicer: Slicer<'a>) -> Slicer<'a> {
        let room = self.demand.streaming_bytes.map_or(f64::INFINITY, |bytes| bytes as f64);
        while streamed_bytes(&slicer) > room {
            let (bytes, time) = (streamed_bytes(&slicer), makespan(&slicer, 1));
            let mut gains = vec![0.0; slicer.lengths.len()];
            for (node, bytes) in streamed_pieces(&slicer) {
                slicer.tree.labels[node].iter().for_each(|&label| gains[label] += bytes);
            }
            let price = |finer: &Slicer<'_>| {
                let penalty = log2(makespan(finer, 1) / time).max(0.0) + LEAST_PENALTY;
                Cost(penalty / (bytes - streamed_bytes(finer)))
            };
            let smaller = self.finer(&slicer, &gains, 2).filter(|it| streamed_bytes(it) < bytes);
            let Some(finer) = smaller.min_by_key(price) else { break };
            slicer = finer;
        }
        slicer
    }

    /// The best of `slicer` and of ever finer cuts of it.
    fn balanced<'a>(&mut self, slicer: Slicer<'a>) -> Slicer<'a> {
        let Demand { ranks, is_resumable, .. } = self.demand;
        let is_enough = |count: usize| match is_resumable {
            true => count >= RESUMABLE_SLICES.max(ranks.saturating_mul(SLICES_PER_RANK)),
            false => count.is_multiple_of(ranks) || count / SLICES_PER_RANK >= ranks,
        };
        let mut line = vec![slicer];
        while let Some(last) = line.last().filter(|last| !is_enough(last.count()))
            && let Some(finer) = self.refined(last)
        {
            line.push(finer);
        }
        // Every rank gets a slice if the extents allow.
        let least_count = ranks.min(line[line.len() - 1].count());
        line.retain(|slicer| slicer.count() >= least_count);
        let times: Vec<_> = line.iter().map(|slicer| makespan(slicer, ranks)).collect();
        let fastest = (0..line.len()).min_by_key(|&it| Cost(times[it])).unwrap_or(0);
        let mut chosen = fastest;
        for next in (fastest + 1..line.len()).filter(|_| is_resumable) {
            let is_long = line[chosen].times().1 > LONG_SLICE;
            let slowdown = if is_long { LONG_SLICE_SLOWDOWN } else { RESUMABLE_SLOWDOWN };
            if times[next] <= slowdown * times[fastest] {
                chosen = next;
            }
        }
        line.swap_remove(chosen)
    }

    /// One more cut, and an order that suits it. It is into as many pieces as the ranks still lack a
    /// factor of, since slices that divide evenly need not be many.
    fn refined<'a>(&mut self, slicer: &Slicer<'a>) -> Option<Slicer<'a>> {
        let (count, mut lacking) = (slicer.count(), self.demand.ranks);
        lacking /= greatest_common_divisor(lacking, count);
        let factor = (2..=lacking).find(|&it| lacking.is_multiple_of(it)).unwrap_or(2);
        let ranks = self.demand.ranks.min(count.saturating_mul(factor));
        let time = |slicer: &Slicer<'_>| makespan(slicer, ranks);
        let shares = slicer.shares_of_work();
        let finer = self.finer(slicer, &shares, factor).min_by_key(|finer| Cost(time(finer)))?;
        let Some(reorderer) = &mut self.reorderer else { return Some(finer) };
        let rival = hoisting_within(reorderer.lean(&finer, finer.largest_intermediate()), self.cap);
        let is_better = is_less(time(&rival), time(&finer))
            && rival.flops() <= self.most_flops
            && rival.bytes() <= self.cap.min(finer.bytes().max(self.cap / 2.0));
        Some(if is_better { rival } else { finer })
    }

    /// `slicer` with `factor` times the pieces of one label, for each of those with the greatest `gains`.
    fn finer<'a>(
        &self,
        slicer: &Slicer<'a>,
        gains: &[f64],
        factor: usize,
    ) -> impl Iterator<Item = Slicer<'a>> {
        let mut labels: Vec<Label> =
            (0..gains.len()).filter(|&it| gains[it] > 0.0 && slicer.lengths[it] > 1).collect();
        // Of equals, a cut of the output needs no sum between ranks.
        labels.sort_by_key(|&it| (Reverse(Cost(gains[it])), !slicer.slice.is_output[it]));
        (labels.into_iter().take(LABELS_TRIED))
            .filter_map(move |label| slicer.divided(label, factor))
            .map(|finer| hoisting_within(finer, self.cap))
            .filter(|finer| !is_less(self.most_flops, finer.flops()))
    }
}

/// The estimated time of the busiest of `ranks`.
fn makespan(slicer: &Slicer<'_>, ranks: usize) -> f64 {
    let ((once, each), count) = (slicer.times(), slicer.count());
    let summed = slicer.cuts().into_iter().filter(|(_, cut)| cut.is_summed);
    let per_window: usize = summed.map(|(_, cut)| cut.pieces).product();
    let shares_windows = ranks > 1 && per_window > 1 && !(count / per_window).is_multiple_of(ranks);
    let sent = if shares_windows { window_bytes(slicer) } else { 0.0 };
    once + count.div_ceil(ranks) as f64 * each + SENT_BYTE_COST * sent
}

/// The bytes of the output that one slice adds to.
fn window_bytes(slicer: &Slicer<'_>) -> f64 {
    let operation = slicer.problem.operation;
    piece_bytes(slicer, operation.output(), operation.output_modes())
}

fn piece_bytes(slicer: &Slicer<'_>, tensor: &TensorDescriptor, modes: &[crate::Mode]) -> f64 {
    let length = |(mode, &extent): (_, &usize)| match slicer.problem.modes.binary_search(mode) {
        Ok(label) => extent.min(slicer.lengths[label]) as f64,
        Err(_) => extent as f64,
    };
    let elements: f64 = modes.iter().zip(tensor.extents()).map(length).product();
    (elements * tensor.dtype().size() as f64).max(WORKSPACE_ALIGNMENT as f64)
}

/// The GPU memory for each factor, which has a second buffer for the next slice, and for the output.
fn streamed_pieces(slicer: &Slicer<'_>) -> impl Iterator<Item = (usize, f64)> {
    let factors = slicer.problem.operation.inputs().iter().enumerate();
    (factors
        .map(|(node, factor)| (node, 2.0 * piece_bytes(slicer, factor.tensor(), factor.modes()))))
    .chain([(slicer.tree.root(), window_bytes(slicer))])
}

fn streamed_bytes(slicer: &Slicer<'_>) -> f64 {
    streamed_pieces(slicer).map(|(_, bytes)| bytes).sum()
}

fn greatest_common_divisor(first: usize, second: usize) -> usize {
    if second == 0 { first } else { greatest_common_divisor(second, first % second) }
}
