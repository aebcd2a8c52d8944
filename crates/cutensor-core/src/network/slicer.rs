//! Chooses the modes to cut, one halving at a time.

use super::problem::Problem;
use super::search::polish;
use super::tree::{Cost, Label, Network, Tree};
use crate::launch::WORKSPACE_ALIGNMENT;
use crate::lowering::Cut;

/// The most index combinations of one step, and the most bytes of workspace, that can be addressed
/// with room to spare.
pub(super) const ADDRESSABLE: f64 = (1u64 << (usize::BITS - 2)) as f64;

/// Each ragged cut doubles the steps of a plan.
const MOST_RAGGED: usize = 2;

/// Results kept for all slices are alive together, and placing them takes quadratic time.
const MOST_KEPT: usize = 1024;

/// Once the slices can hardly be counted, few labels can be halved, and trying one is a pass over all.
const MOST_TRIED: usize = 64;

/// The operations that take as long as moving one element, and as launching one step.
const ELEMENT_COST: f64 = 16.0;
const LAUNCH_COST: f64 = 2e4;

/// What the next cut is for.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Aim {
    SmallerSteps,
    MoreSlices,
    LessMemory,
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
    hoists: bool,
    may_reorder: bool,
}

impl<'a> Slicer<'a> {
    pub(super) fn new(problem: &'a Problem<'a>, tree: Tree, may_reorder: bool) -> Self {
        let (lengths, slice) = (problem.extents.clone(), problem.network.clone());
        Self { problem, tree: tree.frugal(&slice), lengths, slice, hoists: true, may_reorder }
    }

    /// The labels that are cut, those of the output first.
    pub(super) fn cuts(&self) -> Vec<(Label, Cut)> {
        let labels = (0..self.lengths.len()).filter(|&label| self.is_cut(label));
        let mut cuts: Vec<_> =
            labels.map(|label| (label, self.cut(label, self.lengths[label]))).collect();
        cuts.sort_by_key(|(_, cut)| cut.is_summed);
        cuts
    }

    fn is_cut(&self, label: Label) -> bool {
        self.lengths[label] < self.problem.extents[label]
    }

    fn cut(&self, label: Label, length: usize) -> Cut {
        let extent = self.problem.extents[label];
        let (pieces, is_ragged) = (extent.div_ceil(length), !extent.is_multiple_of(length));
        Cut { pieces, is_ragged, is_summed: !self.slice.is_output[label] }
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

    /// The least workspace that any placement of the temporaries needs.
    pub(super) fn bytes(&self) -> f64 {
        self.peak().0
    }

    pub(super) fn largest_step(&self) -> f64 {
        let steps = self.tree.products().map(|node| self.slice.size(self.tree.step_labels(node)));
        steps.fold(0.0, f64::max)
    }

    /// Halves the label that serves `aim` best for the work that it adds. Returns whether any does.
    pub(super) fn refine(&mut self, aim: Aim) -> bool {
        let (gains, shares) = (self.gains(aim), self.shares_of_work());
        let mut ranking: Vec<_> = (0..gains.len()).filter(|&label| gains[label] > 0.0).collect();
        ranking.sort_by_cached_key(|&label| {
            // Work that lacks the label is done twice. Among equals, long pieces keep steps efficient.
            let penalty = (2.0 - shares[label]).log2() + 0.02 + 0.02 / self.slice.extents[label];
            Cost(penalty / gains[label])
        });
        let count = self.count();
        let halve = |label: Label| {
            let length = self.halved(label);
            let others = count / self.cut(label, self.lengths[label]).pieces;
            others.checked_mul(self.cut(label, length).pieces).map(|_| (label, length))
        };
        let Some((label, length)) = (ranking.into_iter().filter(|&label| self.lengths[label] > 1))
            .take(MOST_TRIED)
            .find_map(halve)
        else {
            return aim == Aim::LessMemory && std::mem::take(&mut self.hoists);
        };
        self.lengths[label] = length;
        self.slice.extents[label] = length as f64;
        let mut tree = self.tree.clone();
        if self.may_reorder {
            let intermediates = tree.products().start..tree.root();
            let limit = intermediates.map(|node| tree.size(&self.slice, node)).fold(0.0, f64::max);
            tree = polish(&self.slice, tree, limit).0;
        }
        self.tree = tree.frugal(&self.slice);
        // No cut shrinks the padding of small results.
        let (peak, kept) = self.peak();
        self.hoists &= kept <= MOST_KEPT && (4 * kept * WORKSPACE_ALIGNMENT) as f64 <= peak;
        true
    }

    /// For each label, the share of what `aim` is about that its halving would halve.
    fn gains(&self, aim: Aim) -> Vec<f64> {
        let mut gains = vec![0.0; self.lengths.len()];
        // Squares give the say to the largest, while runners-up still settle ties.
        let mut add = |labels: &mut dyn Iterator<Item = Label>, size: f64| {
            labels.for_each(|label| gains[label] += size * size);
        };
        match aim {
            Aim::MoreSlices => {
                self.tree.products().for_each(|node| add(&mut self.tree.step_labels(node), 1.0));
                return gains.into_iter().map(|gain| gain.min(1.0)).collect();
            }
            Aim::SmallerSteps => self.tree.products().for_each(|node| {
                let points = self.slice.size(self.tree.step_labels(node));
                add(&mut self.tree.step_labels(node), points);
            }),
            Aim::LessMemory => {
                for (labels, bytes) in self.tree.labels.iter().zip(self.node_bytes()) {
                    add(&mut labels.iter().copied(), (bytes - WORKSPACE_ALIGNMENT as f64).max(0.0));
                }
            }
        }
        // Labels that would hardly help are out of the running, however cheap they are to cut.
        let best = gains.iter().copied().fold(0.0, f64::max);
        gains.into_iter().map(|gain| if gain > 0.1 * best { gain / best } else { 0.0 }).collect()
    }

    /// For each label, the share of a slice's time that is proportional to its extent.
    fn shares_of_work(&self) -> Vec<f64> {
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
        let cuts = self.cuts();
        let ragged = cuts.iter().filter(|(other, cut)| cut.is_ragged && *other != label).count();
        if divisor < half.div_ceil(3) * 2 && half > 2 && ragged < MOST_RAGGED {
            half
        } else {
            divisor
        }
    }
}
