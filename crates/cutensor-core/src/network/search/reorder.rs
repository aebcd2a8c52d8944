//! Adapts an order to slices, and to a limit on its intermediates.

use std::ops::Range;

use fastrand::Rng;

use super::anneal::{Schedule, anneal};
use super::exact::{best, polish};
use super::sweep::Sweeps;
use super::{ALWAYS_EXACT, LEAST_MOVES_PER_STEP, budget};
use crate::network::problem::Problem;
use crate::network::slicer::Slicer;
use crate::network::tree::{Cost, Network, Tree};
use crate::{PlanOptions, SearchEffort};

/// The share of a whole search's budget that one reordering gets. A tight cap takes about a hundred.
const SHARE: f64 = 1.0 / 80.0;

/// Poor cuts multiply the work, so the budget is that of an order with this many times the operations.
const STAKE: f64 = 50.0;

/// The sweeps that a restart chooses from.
const RESTART_DRAWS: usize = 8;

/// Inverse temperatures that keep the order's outline, for which its cuts were chosen.
const TEMPER: Range<f64> = 3.0..20.0;

pub(in crate::network) struct Reorderer {
    effort: SearchEffort,
    random: Rng,
}

impl Reorderer {
    /// None if the options give the order, or leave no time for it.
    pub(in crate::network) fn new(options: &PlanOptions) -> Option<Self> {
        let (effort, random) = (options.search_effort(), Rng::with_seed(options.search_seed()));
        (options.order().is_none() && effort != SearchEffort::Low)
            .then_some(Self { effort, random })
    }

    /// The cuts of `slicer` in a cheap order near its own, which leans towards intermediates within `limit`.
    pub(in crate::network) fn lean<'a>(&mut self, slicer: &Slicer<'a>, limit: f64) -> Slicer<'a> {
        let tree = self.annealed(slicer, limit);
        let largest = tree.largest_intermediate(&slicer.slice);
        slicer.with_tree(within(&slicer.slice, tree, largest.max(limit)))
    }

    /// As [`lean`](Self::lean), but it pays any price to keep within `limit`. It may still fail to.
    pub(in crate::network) fn force<'a>(&mut self, slicer: &Slicer<'a>, limit: f64) -> Slicer<'a> {
        slicer.with_tree(within(&slicer.slice, self.annealed(slicer, limit), limit))
    }

    /// The best of a few sweeps from random factors, with no cuts. Over `limit`, size counts as cost.
    pub(in crate::network) fn restart<'a>(
        &mut self,
        problem: &'a Problem<'a>,
        limit: f64,
    ) -> Option<Slicer<'a>> {
        let network = &problem.network;
        let sweeps = Sweeps::new(network);
        let trees = (0..RESTART_DRAWS)
            .filter_map(|_| sweeps.sweep(self.random.usize(..network.factors.len()), None));
        let cost =
            |tree: &Tree| tree.flops(network) * tree.largest_intermediate(network).max(limit);
        trees.min_by_key(|tree| Cost(cost(tree))).map(|tree| Slicer::new(problem, tree))
    }

    /// The moves for one reordering, if the work at stake justifies enough to be of use.
    pub(in crate::network) fn moves(slicer: &Slicer<'_>, effort: SearchEffort) -> Option<f64> {
        let factors = slicer.tree.factor_count();
        let moves = SHARE * budget(&slicer.slice, STAKE * slicer.flops(), effort);
        (factors > ALWAYS_EXACT && moves >= LEAST_MOVES_PER_STEP * factors as f64).then_some(moves)
    }

    fn annealed(&mut self, slicer: &Slicer<'_>, limit: f64) -> Tree {
        let Slicer { slice, tree, .. } = slicer;
        let Some(moves) = Self::moves(slicer, self.effort) else { return tree.clone() };
        anneal(slice, tree, Schedule { beta: TEMPER, moves, limit }, &mut self.random)
    }
}

fn within(slice: &Network, tree: Tree, limit: f64) -> Tree {
    match slice.factors.len() <= ALWAYS_EXACT {
        true => best(slice, limit),
        false => polish(slice, tree, limit).0,
    }
}
