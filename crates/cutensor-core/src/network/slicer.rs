//! A tree in slices: what it costs, what it needs, and which mode to halve next.

use super::problem::Problem;
use super::tree::{Cost, Label, Network, Tree, is_less, log2};
use crate::launch::WORKSPACE_ALIGNMENT;
use crate::lowering::Cut;

/// The most index combinations of one step, and the most bytes of workspace, that can be addressed
/// with room to spare.
pub(super) const ADDRESSABLE: f64 = (1u64 << (usize::BITS - 2)) as f64;

/// Each ragged cut doubles the steps of a plan.
pub(super) const MOST_RAGGED: usize = 2;

/// Results kept for all slices are alive together, and placing them takes quadratic time.
const MOST_KEPT: usize = 1024;

/// Once the slices can hardly be counted, few labels can be halved, and trying one is a pass over all.
const MOST_TRIED: usize = 64;

/// The operations that take as long as moving one element, and as launching one step.
const ELEMENT_COST: f64 = 16.0;
const LAUNCH_COST: f64 = 2e4;

/// What any cut counts as, in doublings of the work, beside the work that it repeats.
const LEAST_PENALTY: f64 = 0.02;

/// A label that helps less than this share of the best is not cut, however cheap that would be.
const LEAST_GAIN: f64 = 0.1;

/// What the next cut is for.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Objective {
    SmallerSteps,
    MoreSlices,
    LessMemory,
    /// Less memory, for no more operations.
    LessMemoryForFree,
}

/// A tree, and the pieces into which its labels are cut.
#[derive(Clone)]
pub(super) struct Slicer<'a> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) tree: Tree,
    /// The length of each label's pieces.
    pub(super) lengths: Vec<usize>,
    /// The network of one slice.
    pub(super) slice: Network,
    /// Whether steps that are the same in every slice run once, and their results are kept.
    pub(super) hoists: bool,
}

impl<'a> Slicer<'a> {
    pub(super) fn new(problem: &'a Problem<'a>, tree: Tree) -> Self {
        Self::with_lengths(problem, tree, problem.extents.clone())
    }

    /// The slices that `lengths` make must be countable.
    pub(super) fn with_lengths(problem: &'a Problem<'a>, tree: Tree, lengths: Vec<usize>) -> Self {
        let slice = problem.slice(&lengths);
        Self { problem, tree: tree.frugal(&slice), lengths, slice, hoists: true }
    }

    /// The same cuts in another order.
    pub(super) fn with_tree(&self, tree: Tree) -> Self {
        Self::with_lengths(self.problem, tree, self.lengths.clone())
    }

    /// The labels that are cut, those of the output first, and otherwise in the order of their modes.
    pub(super) fn cuts(&self) -> Vec<(Label, Cut)> {
        let mut cuts: Vec<_> = self
            .cut_labels()
            .map(|label| (label, self.problem.cut(label, self.lengths[label])))
            .collect();
        cuts.sort_by_key(|&(label, cut)| (cut.is_summed, self.problem.modes[label]));
        cuts
    }

    /// The labels that are cut, in an order that their modes' names have no part in.
    pub(super) fn cut_labels(&self) -> impl Iterator<Item = Label> + '_ {
        (0..self.lengths.len()).filter(|&label| self.is_cut(label))
    }

    fn is_cut(&self, label: Label) -> bool {
        self.lengths[label] < self.problem.extents[label]
    }

    pub(super) fn count(&self) -> usize {
        self.cuts().iter().map(|(_, cut)| cut.pieces).product()
    }

    /// Whether the root goes to a temporary, from which a last step makes the output. Adding slices
    /// in an output of another type would round each, and a broadcast would repeat the root's work.
    pub(super) fn has_accumulator(&self) -> bool {
        let operation = self.problem.operation;
        self.problem.is_broadcast
            || operation.output().dtype() != operation.arithmetic_type()
                && self.cuts().iter().any(|(_, cut)| cut.is_summed)
    }

    /// For each node, whether its step runs in every slice rather than once.
    pub(super) fn repeats(&self) -> Vec<bool> {
        let repeats_all = !self.hoists && self.count() > 1;
        let mut repeats: Vec<bool> = Vec::with_capacity(self.tree.labels.len());
        for (node, labels) in self.tree.labels.iter().enumerate() {
            repeats.push(match self.tree.children(node) {
                Some([a, b]) => repeats[a] || repeats[b],
                None => repeats_all || labels.iter().any(|&label| self.is_cut(label)),
            });
        }
        repeats
    }

    /// The nodes that a step makes, in sequence: products, and factors that are summed beforehand.
    pub(super) fn made(&self) -> impl Iterator<Item = usize> + '_ {
        self.tree.products().zip(&self.tree.pairs).flat_map(|(node, pair)| {
            let is_summed_alone =
                |child: &usize| self.problem.sums_alone.get(*child) == Some(&true);
            pair.iter().copied().filter(is_summed_alone).chain([node])
        })
    }

    /// The workspace that each node takes.
    fn node_bytes(&self) -> Vec<f64> {
        let element = self.problem.operation.arithmetic_type().size() as f64;
        let unit = WORKSPACE_ALIGNMENT as f64;
        let mut bytes = vec![0.0; self.tree.labels.len()];
        for node in self.made().filter(|&node| node != self.tree.root() || self.has_accumulator()) {
            bytes[node] = (self.tree.size(&self.slice, node) * element / unit).ceil() * unit;
        }
        bytes
    }

    /// The most workspace alive at once, and how many results are kept for all slices.
    fn peak(&self) -> (f64, usize) {
        let (mut bytes, repeats) = (self.node_bytes(), self.repeats());
        let (mut alive, mut peak, mut kept) = (0.0, 0.0f64, 0);
        for in_loop in [false, true] {
            if in_loop && repeats[self.tree.root()] {
                alive += std::mem::take(&mut bytes[self.tree.root()]);
            }
            for node in self.made().filter(|&node| repeats[node] == in_loop) {
                alive += bytes[node];
                peak = peak.max(alive);
                for child in self.tree.children(node).into_iter().flatten() {
                    if repeats[child] == in_loop {
                        alive -= bytes[child];
                    } else {
                        kept += usize::from(bytes[child] > 0.0);
                    }
                }
            }
        }
        (peak, kept)
    }

    /// The least workspace that any placement of the temporaries needs. It is infinite if no plan can
    /// be made, because a step is too large or too many results are kept.
    pub(super) fn bytes(&self) -> f64 {
        let (peak, kept) = self.peak();
        if kept <= MOST_KEPT && self.largest_step() <= ADDRESSABLE { peak } else { f64::INFINITY }
    }

    /// The workspace that is alive at once, whether or not a plan can be made.
    pub(super) fn live_bytes(&self) -> f64 {
        self.peak().0
    }

    pub(super) fn largest_step(&self) -> f64 {
        let steps = self.tree.products().map(|node| self.slice.size(self.tree.step_labels(node)));
        steps.fold(0.0, f64::max)
    }

    pub(super) fn largest_intermediate(&self) -> f64 {
        self.tree.largest_intermediate(&self.slice)
    }

    /// The operations of all slices. No further cut lowers them.
    pub(super) fn flops(&self) -> f64 {
        let Self { problem, tree, .. } = self;
        let mut pieces = vec![1.0; self.lengths.len()];
        self.cuts().into_iter().for_each(|(label, cut)| pieces[label] = cut.pieces as f64);
        let (count, repeats) = (self.count() as f64, self.repeats());
        let step_flops = |node: usize| {
            let (whole, distinct): (f64, f64) = match problem.factor(node) {
                Some(factor) => (
                    2.0 * factor.tensor().element_count() as f64,
                    tree.labels[node].iter().map(|&label| pieces[label]).product(),
                ),
                None => (
                    tree.step_flops(&problem.network, node),
                    tree.step_labels(node).map(|label| pieces[label]).product(),
                ),
            };
            // Slices that differ only in labels that the step lacks all do the same work.
            if repeats[node] { whole * (count / distinct) } else { whole }
        };
        self.made().map(step_flops).sum()
    }

    /// The time of all slices, as a number of operations.
    pub(super) fn time(&self) -> f64 {
        let (once, each) = self.overheads();
        self.flops() + once + self.count() as f64 * each
    }

    /// The time of the steps that run once, and that of a slice with no short piece.
    pub(super) fn times(&self) -> (f64, f64) {
        let (repeats, (mut once, mut each)) = (self.repeats(), self.overheads());
        for node in self.tree.products() {
            *(if repeats[node] { &mut each } else { &mut once }) +=
                self.tree.step_flops(&self.slice, node);
        }
        (once, each)
    }

    /// The part of those two times that goes to moving elements and launching steps.
    fn overheads(&self) -> (f64, f64) {
        let (mut once, mut each) = (0.0, 0.0);
        for (node, repeats) in self.repeats().into_iter().enumerate() {
            let is_factor = self.tree.children(node).is_none();
            // A factor that is the same in every slice is still read in each.
            *(if is_factor || repeats { &mut each } else { &mut once }) += ELEMENT_COST
                * self.tree.size(&self.slice, node)
                + if is_factor { 0.0 } else { LAUNCH_COST };
        }
        (once, each)
    }

    /// Halves the label that serves `objective` best for the work that it adds, if any does.
    pub(super) fn refined(&self, objective: Objective) -> Option<Self> {
        let (gains, shares) = (self.gains(objective), self.shares_of_work());
        let mut ranking: Vec<_> = (0..gains.len())
            .filter(|&label| gains[label] > 0.0 && self.lengths[label] > 1)
            .collect();
        ranking.sort_by_cached_key(|&label| {
            // Work that lacks the label is done twice. Among equals, long pieces keep steps efficient.
            let least = LEAST_PENALTY * (1.0 + self.slice.extents[label].recip());
            Cost((log2(2.0 - shares[label]) + least) / gains[label])
        });
        let mut halvings = (ranking.into_iter().take(MOST_TRIED))
            .filter_map(|label| self.with_length(label, self.halved(label)));
        halvings.find(|it| {
            objective != Objective::LessMemoryForFree || !is_less(self.flops(), it.flops())
        })
    }

    /// Takes back the cut that repeats most work, of those that no longer make the largest
    /// intermediate smaller.
    pub(super) fn without_idle_cut(&self) -> Option<Self> {
        let mut largest = vec![0.0f64; self.lengths.len()];
        for node in self.tree.products().start..self.tree.root() {
            let size = self.tree.size(&self.slice, node);
            self.tree.labels[node].iter().for_each(|&it| largest[it] = largest[it].max(size));
        }
        let (limit, shares) = (self.largest_intermediate(), self.shares_of_work());
        let idle =
            self.cuts().into_iter().filter(|&(it, cut)| largest[it] * cut.pieces as f64 <= limit);
        let (label, _) = idle.min_by_key(|&(label, _)| (Cost(shares[label]), label))?;
        Some(self.uncut(label))
    }

    /// The same order, with `label` in one piece.
    pub(super) fn uncut(&self, label: Label) -> Self {
        let mut lengths = self.lengths.clone();
        lengths[label] = self.problem.extents[label];
        Self::with_lengths(self.problem, self.tree.clone(), lengths)
    }

    /// The same order, with about `factor` times the pieces of `label`, if they can be counted.
    pub(super) fn divided(&self, label: Label, factor: usize) -> Option<Self> {
        let extent = self.problem.extents[label];
        let length = extent.div_ceil(extent.div_ceil(self.lengths[label]).checked_mul(factor)?);
        let is_allowed = extent.is_multiple_of(length) || self.may_be_ragged(label);
        self.with_length(label, if is_allowed { length } else { self.halved(label) })
    }

    fn may_be_ragged(&self, label: Label) -> bool {
        let cuts = self.cuts();
        cuts.iter().filter(|(other, cut)| cut.is_ragged && *other != label).count() < MOST_RAGGED
    }

    /// None if the slices could not be counted.
    fn with_length(&self, label: Label, length: usize) -> Option<Self> {
        let pieces = |length| self.problem.cut(label, length).pieces;
        (self.count() / pieces(self.lengths[label])).checked_mul(pieces(length))?;
        let mut lengths = self.lengths.clone();
        lengths[label] = length;
        Some(Self::with_lengths(self.problem, self.tree.clone(), lengths))
    }

    /// For each label, the share of what `objective` is about that its halving would halve.
    fn gains(&self, objective: Objective) -> Vec<f64> {
        let mut gains = vec![0.0; self.lengths.len()];
        // Squares give the say to the largest, while runners-up still settle ties.
        let mut add = |labels: &mut dyn Iterator<Item = Label>, size: f64| {
            labels.for_each(|label| gains[label] += size * size);
        };
        match objective {
            Objective::MoreSlices => {
                self.tree.products().for_each(|node| add(&mut self.tree.step_labels(node), 1.0));
                return gains.into_iter().map(|gain| gain.min(1.0)).collect();
            }
            Objective::SmallerSteps => self.tree.products().for_each(|node| {
                let points = self.slice.size(self.tree.step_labels(node));
                add(&mut self.tree.step_labels(node), points);
            }),
            Objective::LessMemory | Objective::LessMemoryForFree => {
                for (labels, bytes) in self.tree.labels.iter().zip(self.node_bytes()) {
                    add(&mut labels.iter().copied(), (bytes - WORKSPACE_ALIGNMENT as f64).max(0.0));
                }
            }
        }
        let best = gains.iter().copied().fold(0.0, f64::max);
        gains
            .into_iter()
            .map(|gain| if gain > LEAST_GAIN * best { gain / best } else { 0.0 })
            .collect()
    }

    /// For each label, the share of a slice's time that is proportional to its extent.
    pub(super) fn shares_of_work(&self) -> Vec<f64> {
        let mut shares = vec![0.0; self.lengths.len()];
        let mut total = LAUNCH_COST * self.tree.pairs.len() as f64;
        for (node, labels) in self.tree.labels.iter().enumerate() {
            let flops = self.tree.step_flops(&self.slice, node);
            let traffic = ELEMENT_COST * self.tree.size(&self.slice, node);
            self.tree.step_labels(node).for_each(|label| shares[label] += flops);
            labels.iter().for_each(|&label| shares[label] += traffic);
            total += flops + traffic;
        }
        shares.into_iter().map(|share| share / total).collect()
    }

    /// About half the length of the pieces of `label`, and a divisor of its extent if one is near.
    fn halved(&self, label: Label) -> usize {
        let (extent, half) = (self.problem.extents[label], self.lengths[label].div_ceil(2));
        let small_enough = std::iter::once(half).chain((1..half.min(1 << 16)).rev());
        let divisor =
            small_enough.into_iter().find(|&length| extent.is_multiple_of(length)).unwrap_or(1);
        if divisor < half.div_ceil(3) * 2 && half > 2 && self.may_be_ragged(label) {
            half
        } else {
            divisor
        }
    }
}
