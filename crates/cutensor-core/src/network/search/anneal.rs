//! Simulated annealing by rotations of the tree, which turn (A·B)·C into (A·C)·B.
//!
//! A rotation is judged by the ratio of the two steps' costs after and before, so the cheap parts of a
//! tree are ordered as carefully as the costly ones.

use std::ops::Range;

use fastrand::Rng;

use super::simplify::{is_absorption, negligible};
use crate::network::tree::{HUGE, Label, Network, Pair, Tree, log2};

/// The time to weigh a rotation, to make it, and to look at one label. The unit is a typical move.
const MOVES_TO_WEIGH: f64 = 0.3;
const MOVES_TO_ROTATE: f64 = 0.8;
const MOVES_PER_LABEL: f64 = 0.02;

/// A result that is over the limit counts as costlier, by this power of its excess.
const PRESSURE: f64 = 0.5;

/// One run of annealing.
pub(super) struct Schedule {
    /// The inverse temperature at the start and at the end.
    pub(super) beta: Range<f64>,
    pub(super) moves: f64,
    /// The elements that results are pressed to keep within.
    pub(super) limit: f64,
}

pub(super) fn anneal(
    network: &Network,
    tree: &Tree,
    Schedule { beta, moves, limit }: Schedule,
    random: &mut Rng,
) -> Tree {
    let (mut state, movable) = (State::new(network, tree, limit.min(HUGE)), movable(network, tree));
    let mut spent = 0.0;
    while spent < moves && !movable.is_empty() {
        let temperature = (beta.start + (beta.end - beta.start) * spent / moves).recip();
        for &node in &movable {
            let bits = random.u64(..);
            let uniform = f64::from((bits >> u32::BITS) as u32 | 1) / f64::from(u32::MAX);
            let rotates =
                state.try_rotation(node, (bits & 1) as usize, -temperature * log2(uniform));
            spent += MOVES_TO_WEIGH + if rotates { MOVES_TO_ROTATE } else { 0.0 };
        }
        spent += MOVES_PER_LABEL * std::mem::take(&mut state.labels_seen) as f64;
    }
    state.into_tree()
}

/// The steps to rotate: all but the root, and subtrees that only absorb small factors. In a circuit
/// those are most of the tree, and moves spent on them would change nothing.
fn movable(network: &Network, tree: &Tree) -> Vec<usize> {
    let negligible = negligible(network, tree.flops(network));
    let mut is_settled = vec![true; tree.factor_count()];
    for (node, &pair) in tree.products().zip(&tree.pairs) {
        let absorbs = || is_absorption(network, tree, pair, tree.size(network, node), negligible);
        is_settled.push(pair.iter().all(|&child| is_settled[child]) && absorbs());
    }
    (0..tree.root()).filter(|&node| !is_settled[node]).collect()
}

/// A label of a node, and how many of the factors under the node have it.
#[derive(Clone, Copy)]
struct Leg {
    label: u32,
    holders: u32,
}

struct Node {
    /// In no order.
    legs: Vec<Leg>,
    size: f64,
    /// The index combinations of the step that makes it.
    points: f64,
    children: Pair,
    parent: usize,
}

struct State<'a> {
    extents: &'a [f64],
    /// For each label, the factors that have it, with the output as one more.
    holders: Vec<u32>,
    /// The legs of one operand while a pair is compared, by label, and otherwise zeros.
    marks: Vec<u32>,
    nodes: Vec<Node>,
    limit: f64,
    labels_seen: usize,
}

fn flops(points: f64, size: f64) -> f64 {
    // A label that is summed has an extent of 2 or more.
    if points > 1.5 * size { 2.0 * points } else { points }
}

impl<'a> State<'a> {
    fn new(network: &'a Network, tree: &Tree, limit: f64) -> Self {
        let mut holders: Vec<_> = network.is_output.iter().map(|&is| u32::from(is)).collect();
        network.factors.iter().flatten().for_each(|&label| holders[label] += 1);
        let nodes = (0..tree.labels.len()).map(|node| {
            let labels = network.factors.get(node).into_iter().flatten();
            Node {
                legs: labels.map(|&label| Leg { label: label as u32, holders: 1 }).collect(),
                size: tree.size(network, node),
                points: 0.0,
                children: tree.children(node).unwrap_or_default(),
                parent: node,
            }
        });
        let (extents, marks) = (&network.extents, vec![0; holders.len()]);
        let mut state =
            Self { extents, holders, marks, nodes: nodes.collect(), limit, labels_seen: 0 };
        for (node, &pair) in tree.products().zip(&tree.pairs) {
            state.contract(node, pair);
        }
        state
    }

    /// Swaps one child of `node` with its sibling, unless that multiplies the cost by more than 2 to
    /// the power of `tolerance`. The child on side `kept` stays. Returns whether it did.
    fn try_rotation(&mut self, node: usize, kept: usize, tolerance: f64) -> bool {
        let Node { children, parent, size: old_size, points: old_points, .. } = self.nodes[node];
        let Node { children: [left, right], size: top_size, points: old_top, .. } =
            self.nodes[parent];
        let (a, b, c) = (children[kept], children[1 - kept], left + right - node);

        let (shared, summed) = self.overlap([a, c]);
        let points = self.nodes[a].size * self.nodes[c].size / shared;
        let size = points / summed;
        // The upper step has every label of the three but those that the lower one sums.
        let top = old_top * (old_points / old_size) / summed;

        let before = flops(old_points, old_size) + flops(old_top, top_size);
        let after = flops(points, size) + flops(top, top_size);
        let crowding = size.max(self.limit) / old_size.max(self.limit);
        let rotates = size < HUGE && log2(after / before) + PRESSURE * log2(crowding) <= tolerance;
        if rotates {
            self.contract(node, [a, c]);
            self.nodes[b].parent = parent;
            self.nodes[parent].children = [node, b];
            self.nodes[parent].points = top;
        }
        rotates
    }

    /// The products of the extents of the labels that both of `pair` have, and of those that only they have.
    fn overlap(&mut self, pair: Pair) -> (f64, f64) {
        let [first, second] = pair.map(|node| self.nodes[node].legs.as_slice());
        let (short, long) =
            if first.len() < second.len() { (first, second) } else { (second, first) };
        short.iter().for_each(|leg| self.marks[leg.label as Label] = leg.holders);
        let (mut shared, mut summed) = (1.0, 1.0);
        for leg in long {
            let label = leg.label as Label;
            if self.marks[label] > 0 {
                shared *= self.extents[label];
                if self.marks[label] + leg.holders == self.holders[label] {
                    summed *= self.extents[label];
                }
            }
        }
        short.iter().for_each(|leg| self.marks[leg.label as Label] = 0);
        self.labels_seen += short.len() + long.len();
        (shared, summed)
    }

    /// Makes `node` the product of `pair`.
    fn contract(&mut self, node: usize, pair: Pair) {
        let mut legs = std::mem::take(&mut self.nodes[node].legs);
        legs.clear();
        let [first, second] = pair.map(|child| self.nodes[child].legs.as_slice());
        second.iter().for_each(|leg| self.marks[leg.label as Label] = leg.holders);
        let (mut size, mut summed) = (1.0, 1.0);
        for &Leg { label, holders } in first {
            let holders = holders + std::mem::take(&mut self.marks[label as Label]);
            if holders < self.holders[label as Label] {
                size *= self.extents[label as Label];
                legs.push(Leg { label, holders });
            } else {
                summed *= self.extents[label as Label];
            }
        }
        for &leg in second {
            if std::mem::take(&mut self.marks[leg.label as Label]) > 0 {
                size *= self.extents[leg.label as Label];
                legs.push(leg);
            }
        }
        let parent = self.nodes[node].parent;
        self.nodes[node] = Node { legs, size, points: size * summed, children: pair, parent };
        pair.into_iter().for_each(|child| self.nodes[child].parent = node);
    }

    fn into_tree(self) -> Tree {
        let sorted = |node: &Node| {
            let mut labels: Vec<_> = node.legs.iter().map(|leg| leg.label as Label).collect();
            labels.sort_unstable();
            labels
        };
        let products = &self.nodes[self.nodes.len().div_ceil(2)..];
        let pairs = products.iter().map(|node| node.children).collect();
        Tree { labels: self.nodes.iter().map(sorted).collect(), pairs }.depth_first()
    }
}
