//! The best order of a few tensors, by dynamic programming over their subsets.

use crate::network::tree::{Cost, Label, Network, Pair, Tree, is_less, union};

/// How many tensors of a large tree are rearranged at a time.
const PATCH: usize = 8;

/// The most tensors whose subsets are ever listed.
pub(super) const MOST_TENSORS: usize = 16;

/// Polishing passes over a step that costs less than the mean step over this. That threshold, as a
/// share of the whole tree, is kept between the reciprocals of the two bounds.
const CHEAP_STEP_DIVISOR: usize = 4;
const LEAST_TREE_DIVISOR: usize = 64;
const MOST_TREE_DIVISOR: usize = 1024;

/// The splits that the search of `tensors` weighs.
pub(super) fn splits(tensors: usize) -> f64 {
    3f64.powi(tensors as i32) / 2.0
}

/// The cheapest tree of a network of at most [`MOST_TENSORS`] factors, outer products included.
/// No intermediate is larger than `limit`, if any tree allows that.
pub(super) fn best(network: &Network, limit: f64) -> Tree {
    let factors = network.factors.len();
    let in_sequence =
        (1..factors).map(|next| [if next == 1 { 0 } else { factors + next - 2 }, next]);
    let mut tree = Tree::new(network, in_sequence);
    let root = tree.root();
    rearrange(network, &mut tree, root, factors, limit);
    tree.depth_first()
}

/// Gives the patch under each costly step its best order with no result larger than `limit`. One that
/// has such a result gets rid of it if it can, at any cost. Returns the splits weighed too.
pub(super) fn polish(network: &Network, mut tree: Tree, limit: f64) -> (Tree, f64) {
    let divisor =
        (CHEAP_STEP_DIVISOR * tree.pairs.len()).clamp(LEAST_TREE_DIVISOR, MOST_TREE_DIVISOR);
    let costly = tree.flops(network) / divisor as f64;
    let mut patches = 0.0;
    let mut stack = vec![tree.root()];
    while let Some(node) = stack.pop() {
        let Some([a, b]) = tree.children(node) else { continue };
        if [node, a, b].iter().any(|&step| tree.step_flops(network, step) >= costly)
            || [a, b].iter().any(|&child| exceeds(network, &tree, child, limit))
        {
            rearrange(network, &mut tree, node, PATCH, limit);
            patches += 1.0;
        }
        stack.extend(tree.children(node).into_iter().flatten());
    }
    (tree.depth_first(), patches * splits(PATCH))
}

fn exceeds(network: &Network, tree: &Tree, node: usize, limit: f64) -> bool {
    tree.children(node).is_some() && is_less(limit, tree.size(network, node))
}

/// Reorders the costliest steps under `top`, which contract up to `width` tensors.
fn rearrange(network: &Network, tree: &mut Tree, top: usize, width: usize, limit: f64) {
    let (mut tensors, mut steps, mut flops) = (vec![(top, Cost(0.0))], vec![], 0.0);
    while tensors.len() < width {
        let products = (0..tensors.len()).filter(|&at| tree.children(tensors[at].0).is_some());
        let Some(costliest) = products.max_by_key(|&at| tensors[at].1) else { break };
        let (node, _) = tensors.swap_remove(costliest);
        let children = tree.children(node).into_iter().flatten();
        tensors.extend(children.map(|child| (child, Cost(tree.step_flops(network, child)))));
        steps.push(node);
        flops += tree.step_flops(network, node);
    }
    let tensors: Vec<_> = tensors.into_iter().map(|(node, _)| node).collect();
    let patch = Patch::new(tree, &tensors, top);
    let choices = patch.search(network, limit);
    let everything = choices.len() - 1;
    if steps.iter().skip(1).any(|&step| exceeds(network, tree, step, limit)) {
        flops = f64::INFINITY;
    }
    if is_less(choices[everything].flops, flops) {
        steps.reverse();
        patch.install(tree, &choices, everything, &mut steps);
    }
}

/// Tensors to contract. A subset of them is a number with a bit for each.
struct Patch<'a> {
    tensors: &'a [usize],
    /// Each label, in order, with the subset that has it and whether the result keeps it.
    labels: Vec<(Label, usize, bool)>,
}

#[derive(Clone, Copy)]
struct Choice {
    flops: f64,
    /// One of the two subsets that the last step contracts.
    part: usize,
}

impl<'a> Patch<'a> {
    fn new(tree: &Tree, tensors: &'a [usize], top: usize) -> Self {
        let holdings = tensors.iter().enumerate().flat_map(|(bit, &node)| {
            tree.labels[node].iter().map(move |&label| (label, 1usize << bit))
        });
        let mut holdings: Vec<_> = holdings.collect();
        holdings.sort_unstable();
        let labels = holdings.chunk_by(|first, second| first.0 == second.0).map(|group| {
            let (label, holders) = (group[0].0, group.iter().map(|&(_, bit)| bit).sum());
            (label, holders, tree.labels[top].binary_search(&label).is_ok())
        });
        Self { tensors, labels: labels.collect() }
    }

    /// The best last step for each subset.
    fn search(&self, network: &Network, limit: f64) -> Vec<Choice> {
        let everything = (1usize << self.tensors.len()) - 1;
        // For each subset, the product of the extents of the labels that no other tensor has, and of
        // those among them that are summed.
        let mut private = vec![(1.0, 1.0); everything + 1];
        for &(label, holders, is_kept) in &self.labels {
            private[holders].0 *= network.extents[label];
            private[holders].1 *= if is_kept { 1.0 } else { network.extents[label] };
        }
        for bit in (0..self.tensors.len()).map(|tensor| 1 << tensor) {
            for subset in (0..=everything).filter(|subset| subset & bit != 0) {
                let (all, summed) = private[subset ^ bit];
                private[subset] = (private[subset].0 * all, private[subset].1 * summed);
            }
        }
        let mut choices = vec![Choice { flops: 0.0, part: 0 }; everything + 1];
        for subset in (1..=everything).filter(|subset| !subset.is_power_of_two()) {
            let touched = private[everything].0 / private[everything ^ subset].0;
            let summed = private[subset].1;
            let mut best = Choice { flops: f64::INFINITY, part: 0 };
            let fits = subset == everything || !is_less(limit, touched / summed);
            // Leaving the lowest tensor to the other part visits each split once.
            let movable = subset & (subset - 1);
            let mut part = if fits { movable } else { 0 };
            while part != 0 {
                let before = choices[part].flops + choices[subset ^ part].flops;
                if before < best.flops {
                    let gone = private[part].1 * private[subset ^ part].1;
                    let per_point = if summed > 1.5 * gone { 2.0 } else { 1.0 };
                    let flops = before + per_point * touched / gone;
                    if flops < best.flops {
                        best = Choice { flops, part };
                    }
                }
                part = (part - 1) & movable;
            }
            choices[subset] = best;
        }
        choices
    }

    /// Writes the steps of `subset` over `spare` nodes, from the last, and gives its own node.
    fn install(
        &self,
        tree: &mut Tree,
        choices: &[Choice],
        subset: usize,
        spare: &mut Vec<usize>,
    ) -> usize {
        if subset.is_power_of_two() {
            return self.tensors[subset.ilog2() as usize];
        }
        let node = spare.pop().expect("every tree of these tensors has as many steps");
        let part = choices[subset].part;
        let pair: Pair = [subset ^ part, part].map(|part| self.install(tree, choices, part, spare));
        let is_needed = |label: &Label| {
            let (_, holders, is_kept) =
                self.labels[self.labels.partition_point(|own| own.0 < *label)];
            is_kept || holders & !subset != 0
        };
        let labels = union(&tree.labels[pair[0]], &tree.labels[pair[1]]).map(|(label, _)| label);
        tree.labels[node] = labels.filter(is_needed).collect();
        let index = node - tree.factor_count();
        tree.pairs[index] = pair;
        node
    }
}
