//! The search for a cheap order: several strategies, within a budget that follows the work at stake.

mod anneal;
mod exact;
mod greedy;
mod reorder;
mod simplify;
mod sweep;
mod tournament;

pub(super) use reorder::Reorderer;

use super::tree::{Network, Tree};
use crate::{PlanOptions, SearchEffort};
use sweep::Sweeps;
use tournament::Tournament;

/// Networks this small are searched in full sooner than a greedy pass would end.
pub(super) const ALWAYS_EXACT: usize = 7;

/// Effort is counted in annealing moves, of about 0.15 µs. One is earned by this
/// many operations of the best order so far.
const FLOPS_PER_MOVE: f64 = 1000.0;
const MOST_MOVES: f64 = 1.2e7;
const MOST_MOVES_PER_FACTOR: f64 = 3e4;
const HIGH_EFFORT: f64 = 30.0;

/// What exact search costs, in moves.
const SPLITS_PER_MOVE: f64 = 30.0;

/// Annealing that offers each step fewer moves than this only spoils an order.
const LEAST_MOVES_PER_STEP: f64 = 32.0;

/// A cheap order for `network`. Equal arguments give equal trees. There is none if every order
/// tried has a result beyond any use.
pub(super) fn search(network: &Network, options: &PlanOptions) -> Option<Tree> {
    let factors = network.factors.len();
    if factors <= ALWAYS_EXACT {
        return Some(exact::best(network, f64::INFINITY));
    }
    let effort = options.search_effort();
    let tournament = Tournament::new(network, one_pass_orders(network, effort), options)?;
    if factors <= exact::MOST_TENSORS
        && exact::splits(factors) / SPLITS_PER_MOVE <= tournament.moves_left()
    {
        return Some(exact::best(network, f64::INFINITY));
    }
    Some(tournament.winner())
}

/// Orders that cost no more to find than writing out a plan's steps does.
pub(super) fn one_pass_orders(network: &Network, effort: SearchEffort) -> Vec<Tree> {
    let mut trees = Vec::from_iter(greedy::by_pairs(network, 1.0));
    if effort != SearchEffort::Low {
        trees.extend(greedy::by_labels(network));
        trees.extend(greedy::by_pairs(network, 0.0));
    }
    trees.extend(Sweeps::new(network).principal());
    trees
}

/// The moves that an order of `flops` justifies.
fn budget(network: &Network, flops: f64, effort: SearchEffort) -> f64 {
    let most = MOST_MOVES.min(MOST_MOVES_PER_FACTOR * network.factors.len() as f64);
    let moves = (flops / FLOPS_PER_MOVE).min(most);
    match effort {
        SearchEffort::Low => 0.0,
        SearchEffort::Default => moves,
        SearchEffort::High => HIGH_EFFORT * moves,
    }
}
