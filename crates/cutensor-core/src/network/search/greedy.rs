//! Orders made in one pass, in close to linear time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::network::tree::{Cost, HUGE, Label, Network, Pair, Tree, TreeBuilder, union};

/// How many of a label's holders are looked at. A batch label may have thousands, and looking at
/// all of them for each would be quadratic.
const HOLDERS_SEEN: usize = 32;

/// A label with more holders than this is given an infinite cost, without working that out.
const MOST_HOLDERS_COSTED: usize = 4 * HOLDERS_SEEN;

/// How many neighbours of a node are weighed as its partner.
const NEIGHBOURS_SEEN: usize = 96;

/// Repeatedly contracts the neighbours with the least `result − greed · (their sizes)`.
pub(super) fn by_pairs(network: &Network, greed: f64) -> Option<Tree> {
    Pass::new(network).finish(greed)
}

/// Repeatedly contracts all holders of the label whose holders span the least. This suits networks
/// where labels have many holders, as those of diagonal gates and graphical models do.
pub(super) fn by_labels(network: &Network) -> Option<Tree> {
    let mut pass = Pass::new(network);
    let mut costs: Vec<_> = (0..network.extents.len()).map(|label| pass.span(label)).collect();
    let mut queue: BTreeSet<_> =
        (0..).zip(&costs).filter_map(|(label, &cost)| Some((cost?, label))).collect();
    while let Some((_, label)) = queue.pop_first().filter(|_| !pass.is_hopeless) {
        let Some(node) = pass.smallest_first(pass.holders[label].iter().copied().collect()) else {
            continue;
        };
        // Spans are costly to find for the many labels of a result that is hopeless anyway.
        for &other in pass.builder.tree.labels[node].iter().take(NEIGHBOURS_SEEN) {
            if let Some(old) = costs[other] {
                queue.remove(&(old, other));
            }
            costs[other] = pass.span(other);
            queue.extend(costs[other].map(|cost| (cost, other)));
        }
    }
    pass.finish(1.0)
}

/// Contracts the neighbours that `is_wanted` accepts, given the size of their product. Gives those
/// pairs, and the nodes that are left.
pub(super) fn partly(
    network: &Network,
    is_wanted: impl Fn(&Tree, Pair, f64) -> bool,
) -> (Tree, Vec<usize>) {
    let mut pass = Pass::new(network);
    pass.contract_neighbours(|pass, pair| {
        let result = network.size(pass.builder.result(pair));
        let gain = result - pass.sizes[pair[0]] - pass.sizes[pair[1]];
        is_wanted(&pass.builder.tree, pair, result).then_some(gain)
    });
    let left = pass.waiting();
    (pass.builder.tree, left)
}

/// A pair that could be contracted, after its score and its index combinations.
type Offer = Reverse<(Cost, Cost, Pair)>;

struct Pass<'a> {
    network: &'a Network,
    builder: TreeBuilder,
    sizes: Vec<f64>,
    is_waiting: Vec<bool>,
    /// For each label, the waiting nodes that have it.
    holders: Vec<BTreeSet<usize>>,
    is_hopeless: bool,
}

impl<'a> Pass<'a> {
    fn new(network: &'a Network) -> Self {
        let (builder, holders) =
            (TreeBuilder::new(network), vec![BTreeSet::new(); network.extents.len()]);
        let mut pass = Self {
            network,
            builder,
            sizes: vec![],
            is_waiting: vec![],
            holders,
            is_hopeless: false,
        };
        (0..network.factors.len()).for_each(|node| pass.admit(node));
        pass
    }

    fn admit(&mut self, node: usize) {
        self.sizes.push(self.builder.tree.size(self.network, node));
        self.is_hopeless |= self.sizes[node] >= HUGE;
        self.is_waiting.push(true);
        for &label in &self.builder.tree.labels[node] {
            self.holders[label].insert(node);
        }
    }

    fn contract(&mut self, pair: Pair) -> usize {
        for node in pair {
            self.is_waiting[node] = false;
            for &label in &self.builder.tree.labels[node] {
                self.holders[label].remove(&node);
            }
        }
        let node = self.builder.contract(pair);
        self.admit(node);
        node
    }

    fn points(&self, [a, b]: Pair) -> Cost {
        let labels = union(&self.builder.tree.labels[a], &self.builder.tree.labels[b]);
        Cost(self.network.size(labels.map(|(label, _)| label)))
    }

    fn waiting(&self) -> Vec<usize> {
        (0..self.sizes.len()).filter(|&node| self.is_waiting[node]).collect()
    }

    /// Contracts neighbours, lowest score first and then cheapest first, until no pair has a score.
    fn contract_neighbours(&mut self, score: impl Fn(&Self, Pair) -> Option<f64>) {
        // Most offers go stale unread, so the queue holds only the best of each node's.
        let mut offers = vec![Vec::new(); 2 * self.network.factors.len()];
        let mut queue = BinaryHeap::new();
        for node in self.waiting() {
            offers[node] = self.offers(node, &score);
            queue.extend(offers[node].pop());
        }
        while let Some(Reverse((.., pair))) = queue.pop().filter(|_| !self.is_hopeless) {
            if pair.iter().all(|&node| self.is_waiting[node]) {
                let node = self.contract(pair);
                pair.iter().for_each(|&used| offers[used] = Vec::new());
                offers[node] = self.offers(node, &score);
                queue.extend(offers[node].pop());
            }
            let mut rest = std::iter::from_fn(|| offers[pair[1]].pop());
            queue.extend(rest.find(|Reverse((.., [other, _]))| self.is_waiting[*other]));
        }
    }

    /// The pairs of `node` with earlier neighbours, the best last.
    fn offers(&self, node: usize, score: impl Fn(&Self, Pair) -> Option<f64>) -> Vec<Offer> {
        let mut neighbours: Vec<usize> = Vec::new();
        for &label in &self.builder.tree.labels[node] {
            neighbours.extend(self.holders[label].range(..node).rev().take(HOLDERS_SEEN));
        }
        neighbours.sort_unstable();
        neighbours.dedup();
        let pairs = neighbours.iter().rev().take(NEIGHBOURS_SEEN).map(|&other| [other, node]);
        let offer = |pair| Some(Reverse((Cost(score(self, pair)?), self.points(pair), pair)));
        let mut offers: Vec<_> = pairs.filter_map(offer).collect();
        offers.sort_unstable();
        offers.shrink_to_fit();
        offers
    }

    /// Contracts all of `nodes`, and gives the result.
    fn smallest_first(&mut self, nodes: Vec<usize>) -> Option<usize> {
        let entry = |pass: &Self, node: usize| Reverse((Cost(pass.sizes[node]), node));
        let mut queue: BinaryHeap<_> = nodes.into_iter().map(|node| entry(self, node)).collect();
        loop {
            let Reverse((_, first)) = queue.pop().filter(|_| !self.is_hopeless)?;
            let Some(Reverse((_, second))) = queue.pop() else { return Some(first) };
            let node = self.contract([first, second]);
            queue.push(entry(self, node));
        }
    }

    /// The index combinations of all holders of `label`, if it is still to be summed.
    fn span(&self, label: Label) -> Option<Cost> {
        let holders = &self.holders[label];
        if self.network.is_output[label] || holders.is_empty() {
            return None;
        }
        if holders.len() > MOST_HOLDERS_COSTED {
            return Some(Cost(f64::INFINITY));
        }
        let mut labels: Vec<_> =
            holders.iter().flat_map(|&node| &self.builder.tree.labels[node]).copied().collect();
        labels.sort();
        labels.dedup();
        Some(Cost(self.network.size(labels)))
    }

    fn finish(mut self, greed: f64) -> Option<Tree> {
        self.contract_neighbours(|pass, pair| {
            let result = pass.network.size(pass.builder.result(pair));
            Some(result - greed * (pass.sizes[pair[0]] + pass.sizes[pair[1]]))
        });
        self.smallest_first(self.waiting()).map(|_| self.builder.tree)
    }
}
