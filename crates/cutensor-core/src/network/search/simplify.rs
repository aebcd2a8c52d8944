//! A network without the vectors and matrices that a neighbour takes in at no cost to speak of.

use super::greedy;
use crate::network::tree::{Network, Pair, Tree};

/// The share of an order's operations that all such steps together may take.
const NEGLIGIBLE_SHARE: f64 = 1e-3;

/// The operations of a step that makes no difference to an order of `flops`.
pub(super) fn negligible(network: &Network, flops: f64) -> f64 {
    NEGLIGIBLE_SHARE * flops / network.factors.len() as f64
}

/// Whether `pair` takes a vector or a matrix into a neighbour, in `negligible` operations, with a
/// `result` that is no larger.
pub(super) fn is_absorption(
    network: &Network,
    tree: &Tree,
    pair: Pair,
    result: f64,
    negligible: f64,
) -> bool {
    let [first, second] = pair.map(|node| tree.size(network, node));
    pair.iter().any(|&node| tree.labels[node].len() <= 2)
        && result <= first.max(second)
        && first * second <= negligible
}

pub(super) struct Simplified {
    pub(super) network: Network,
    absorbed: Tree,
    /// For each factor that is left, its node in `absorbed`.
    nodes: Vec<usize>,
}

impl Simplified {
    /// `flops` are those of the best order so far.
    pub(super) fn new(whole: &Network, flops: f64) -> Self {
        let negligible = negligible(whole, flops);
        let (absorbed, nodes) = greedy::partly(whole, |tree, pair, result| {
            is_absorption(whole, tree, pair, result, negligible)
        });
        let network = Network {
            factors: nodes.iter().map(|&node| absorbed.labels[node].clone()).collect(),
            extents: whole.extents.clone(),
            is_output: whole.is_output.clone(),
        };
        Self { network, absorbed, nodes }
    }

    /// The order of the `whole` network that ends as `tree` does.
    pub(super) fn restore(&self, whole: &Network, tree: &Tree) -> Tree {
        let whole_node = |node: usize| match node.checked_sub(self.nodes.len()) {
            Some(product) => self.absorbed.labels.len() + product,
            None => self.nodes[node],
        };
        let rest = tree.pairs.iter().map(|pair| pair.map(whole_node));
        Tree::new(whole, self.absorbed.pairs.iter().copied().chain(rest))
    }
}
