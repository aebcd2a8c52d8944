//! Slices for a job that many ranks share, that streams through a GPU, or that saves its progress.
//!
//! It starts from the plan that one device would run, and cuts further. Each cut is the one that leaves
//! the busiest rank least to do.

use std::cmp::Reverse;

use super::phantoms::{self, WithPhantoms};
use super::problem::Problem;
use super::search::Reorderer;
use super::slicer::Slicer;
use super::tree::{Cost, Label, Pair, Tree, is_less, log2};
use super::{candidates, choice, cuts, hoisting, order, too_large};
use crate::launch::WORKSPACE_ALIGNMENT;
use crate::lowering::{Buffer, SliceSummary, Slot};
use crate::{OperationDescriptor, PlanOptions, Result, TensorDescriptor};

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
    /// The GPU memory that streaming takes. It exceeds the demand if the slices were given, or no cut helps.
    pub streamed_bytes: usize,
}

/// Chooses an order and slices for a sum of products that has no addend and whose output has the
/// arithmetic's type. Slices that `options` give are only checked.
pub fn divide(
    operation: &OperationDescriptor,
    options: &PlanOptions,
    demand: Demand,
) -> Result<Division> {
    let extended = WithPhantoms::new(operation)?;
    let (operation, real, mut options) = (&extended.operation, extended.real, options.clone());
    if let Some(given) = options.order() {
        let pairs = extended.extended(&order::to_pairs(given, real)?);
        options = options.with_order(order::from_pairs(&pairs));
    }
    let options = &options;
    let (factors, output) = (operation.inputs().len(), operation.output().clone());
    let (mut plans, _) =
        candidates(operation, factors, Slot::whole(Buffer::Output(0), output), options)?;
    let plan = plans.swap_remove(0);
    let problem = Problem::new(operation, factors)?;
    let is_real: Vec<_> = (0..factors).map(|factor| factor < real).collect();
    let real_order = |pairs: &[Pair]| order::from_pairs(&phantoms::pruned(pairs, &is_real));
    if problem.is_empty() {
        let order = real_order(&order::to_pairs(&plan.order, factors)?);
        return Ok(Division { order, summary: plan.summary, makespan: 0.0, streamed_bytes: 0 });
    }
    let cap = options.workspace_cap().map_or(f64::INFINITY, |cap| cap as f64);
    let base = slicer(&problem, order::to_pairs(&plan.order, factors)?, &plan.summary, cap)?;
    let unsliced_flops = base.flops() / plan.summary.overhead;
    let most_flops = choice::most_overhead(options)? * unsliced_flops;
    let mut divider = Divider { demand, real, cap, most_flops, reorderer: Reorderer::new(options) };
    let best = match options.sliced_modes() {
        Some(_) => base,
        None => {
            let streamable = divider.streamable(base);
            divider.balanced(streamable)
        }
    };
    let modes = best.cuts().into_iter().map(|(it, _)| (problem.modes[it], best.lengths[it]));
    let overhead = (best.flops() / unsliced_flops).max(1.0);
    Ok(Division {
        order: real_order(&best.tree.pairs),
        summary: SliceSummary { modes: modes.collect(), overhead, ..plan.summary },
        makespan: makespan(&best, demand.ranks),
        streamed_bytes: divider.least_bytes(&best) as usize,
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
    if division.summary.modes.is_empty() {
        let (operands, order) = ((0..factors).collect(), division.order.clone());
        return Ok(vec![Subtree { operands, order, axes: vec![] }]);
    }
    let extended = WithPhantoms::new(operation)?;
    let problem = Problem::new(&extended.operation, extended.operation.inputs().len())?;
    let pairs = extended.extended(&order::to_pairs(&division.order, factors)?);
    let slicer = slicer(&problem, pairs, &division.summary, cap.unwrap_or(usize::MAX) as f64)?;
    Ok(hoisting::subtrees(&slicer, factors))
}

fn slicer<'a>(
    problem: &'a Problem<'a>,
    pairs: Vec<Pair>,
    summary: &SliceSummary,
    cap: f64,
) -> Result<Slicer<'a>> {
    let given = PlanOptions::new().with_sliced_modes(summary.modes.iter().copied());
    let lengths = cuts::lengths(problem, &given)?;
    let tree = Tree::bounded(&problem.slice(&lengths), pairs).ok_or_else(|| too_large(cap))?;
    Ok(hoisting_within(Slicer::with_lengths(problem, tree, lengths), cap))
}

fn hoisting_within(slicer: Slicer<'_>, cap: f64) -> Slicer<'_> {
    let bytes = slicer.bytes();
    Slicer { hoists: bytes.is_finite() && bytes <= cap, ..slicer }
}

struct Divider {
    demand: Demand,
    /// How many factors are no phantoms.
    real: usize,
    cap: f64,
    most_flops: f64,
    reorderer: Option<Reorderer>,
}

impl Divider {
    /// Cuts until the operands of a slice fit their room, or no cut helps.
    fn streamable<'a>(&self, mut slicer: Slicer<'a>) -> Slicer<'a> {
        let room = self.demand.streaming_bytes.map_or(f64::INFINITY, |bytes| bytes as f64);
        while self.least_bytes(&slicer) > room {
            let (bytes, time) = (self.streamed_bytes(&slicer), makespan(&slicer, 1));
            let mut gains = vec![0.0; slicer.lengths.len()];
            for (node, bytes) in self.streamed_pieces(&slicer) {
                slicer.tree.labels[node].iter().for_each(|&label| gains[label] += bytes);
            }
            let price = |finer: &Slicer<'_>| {
                let penalty = log2(makespan(finer, 1) / time).max(0.0) + LEAST_PENALTY;
                Cost(penalty / (bytes - self.streamed_bytes(finer)))
            };
            let smaller =
                self.finer(&slicer, &gains, 2).filter(|it| self.streamed_bytes(it) < bytes);
            let Some(finer) = smaller.min_by_key(price) else { break };
            slicer = finer;
        }
        slicer
    }

    /// The GPU memory for each factor, which has a second buffer for the next slice, and for the output.
    fn streamed_pieces(&self, slicer: &Slicer<'_>) -> Vec<(usize, f64)> {
        let factors = slicer.problem.operation.inputs()[..self.real].iter();
        let pieces = factors.map(|it| 2.0 * piece_bytes(slicer, it.tensor(), it.modes()));
        pieces.enumerate().chain([(slicer.tree.root(), window_bytes(slicer))]).collect()
    }

    fn streamed_bytes(&self, slicer: &Slicer<'_>) -> f64 {
        self.streamed_pieces(slicer).iter().map(|(_, bytes)| bytes).sum()
    }

    /// The same, if a factor is kept whole where that takes less. A first halving does not lower this.
    fn least_bytes(&self, slicer: &Slicer<'_>) -> f64 {
        let whole = |node: usize| {
            let Some(tensor) = slicer.problem.factor(node).map(|it| it.tensor()) else {
                return f64::INFINITY;
            };
            (tensor.element_count() as f64 * tensor.dtype().size() as f64)
                .max(WORKSPACE_ALIGNMENT as f64)
        };
        self.streamed_pieces(slicer).iter().map(|&(node, bytes)| bytes.min(whole(node))).sum()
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

fn greatest_common_divisor(first: usize, second: usize) -> usize {
    if second == 0 { first } else { greatest_common_divisor(second, first % second) }
}
