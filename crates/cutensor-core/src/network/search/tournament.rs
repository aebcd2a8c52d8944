//! Restarts, by successive halving: many orders are annealed briefly, and the better half for longer.
//!
//! Annealing seldom changes an order's outline, such as the direction in which it crosses a lattice,
//! and the outline can matter a thousandfold. A short run is enough to tell a good one.

use std::ops::Range;

use fastrand::Rng;

use super::anneal::{Schedule, anneal};
use super::exact::polish;
use super::simplify::Simplified;
use super::sweep::Sweeps;
use super::{LEAST_MOVES_PER_STEP, SPLITS_PER_MOVE, budget, one_pass_orders};
use crate::network::tree::{Cost, Network, Tree, is_less};
use crate::{PlanOptions, SearchEffort};

/// The first round gets about this share of the budget.
const FIRST_SHARE: f64 = 0.2;
/// What each entrant gets in it, for each step.
const FIRST_MOVES_PER_STEP: f64 = 100.0;
const MOST_ENTRANTS: usize = 256;

/// The sweeps that are drawn for each one that enters.
const DRAWS_PER_ENTRANT: usize = 3;

/// The moves that take as long as one step of a sweep, and as one step's part in polishing.
const SWEEP_MOVES: f64 = 10.0;
const POLISH_MOVES: f64 = 4.0;

/// Polishing is repeated while it leaves less than this share of the operations.
const POLISH_PAYS: f64 = 0.9;

/// Inverse temperatures that keep an order's outline.
const TEMPER: Range<f64> = 3.0..14.0;

struct Entrant {
    tree: Tree,
    flops: f64,
}

pub(super) struct Tournament<'a> {
    network: &'a Network,
    effort: SearchEffort,
    random: Rng,
    /// The cheapest first, between rounds. There is always one.
    entrants: Vec<Entrant>,
    spent: f64,
}

impl<'a> Tournament<'a> {
    /// None if there are no `trees`.
    pub(super) fn new(
        network: &'a Network,
        trees: Vec<Tree>,
        options: &PlanOptions,
    ) -> Option<Self> {
        let (effort, random) = (options.search_effort(), Rng::with_seed(options.search_seed()));
        let entrants = ranked(trees.into_iter().map(|tree| Entrant::new(network, tree)).collect());
        (!entrants.is_empty()).then_some(Self { network, effort, random, entrants, spent: 0.0 })
    }

    /// The moves that the best order so far still justifies.
    pub(super) fn moves_left(&self) -> f64 {
        budget(self.network, self.entrants[0].flops, self.effort) - self.spent
    }

    pub(super) fn winner(mut self) -> Tree {
        for place in 0..self.entrants.len() {
            if self.moves_left() > POLISH_MOVES * self.network.factors.len() as f64 {
                self.improve(place, self.entrants[place].tree.clone());
            }
        }
        self.entrants = ranked(self.entrants);
        if self.moves_left() >= LEAST_MOVES_PER_STEP * self.network.factors.len() as f64 {
            self.draw_entrants();
            for rounds_left in (1..=self.entrants.len().ilog2() + 1).rev() {
                self.round(self.moves_left() / f64::from(rounds_left));
            }
        }
        self.entrants.swap_remove(0).tree
    }

    /// Adds sweeps from random factors, and keeps as many entrants as the budget can try.
    fn draw_entrants(&mut self) {
        let simplified = Simplified::new(self.network, self.entrants[0].flops);
        let factors = simplified.network.factors.len();
        let affordable = FIRST_SHARE * self.moves_left() / (FIRST_MOVES_PER_STEP * factors as f64);
        let places = (affordable as usize).clamp(1, MOST_ENTRANTS);

        let (sweeps, mut drawn) = (Sweeps::new(&simplified.network), vec![]);
        let mut starts: Vec<_> = (0..factors).collect();
        self.random.shuffle(&mut starts);
        for &start in starts.iter().take(DRAWS_PER_ENTRANT * places) {
            drawn.extend(sweeps.sweep(start, None).map(|it| Entrant::new(&simplified.network, it)));
            self.spent += SWEEP_MOVES * factors as f64;
        }
        let mut trees: Vec<_> = ranked(drawn).into_iter().take(places).map(|it| it.tree).collect();
        if factors < self.network.factors.len() {
            trees.extend(one_pass_orders(&simplified.network, self.effort));
        }
        let restored = |tree| Entrant::new(self.network, simplified.restore(self.network, tree));
        self.entrants.extend(trees.iter().map(restored));
        self.entrants = ranked(std::mem::take(&mut self.entrants));
        // Greedy orders start far behind sweeps and may still win, so they go only if they must.
        let most = self.moves_left() * FIRST_SHARE / (LEAST_MOVES_PER_STEP * factors as f64);
        self.entrants.truncate((most as usize).max(1));
    }

    /// Shares `moves` among the entrants, and drops the costlier half.
    fn round(&mut self, moves: f64) {
        let count = self.entrants.len();
        let each = moves / count as f64;
        for place in (0..count).filter(|_| moves > 0.0) {
            let schedule = Schedule { beta: TEMPER, moves: each, limit: f64::INFINITY };
            let tree = anneal(self.network, &self.entrants[place].tree, schedule, &mut self.random);
            self.spent += each;
            self.improve(place, tree);
        }
        self.entrants = ranked(std::mem::take(&mut self.entrants));
        self.entrants.truncate(count.div_ceil(2));
    }

    /// Polishes `tree` for as long as that pays, and puts it in `place` if it is the better.
    fn improve(&mut self, place: usize, tree: Tree) {
        let mut rival = Entrant::new(self.network, tree);
        loop {
            let (tree, splits) = polish(self.network, rival.tree, f64::INFINITY);
            self.spent += splits / SPLITS_PER_MOVE + POLISH_MOVES * tree.pairs.len() as f64;
            let before = rival.flops;
            rival = Entrant::new(self.network, tree);
            if rival.flops > POLISH_PAYS * before || self.moves_left() <= 0.0 {
                break;
            }
        }
        if is_less(rival.flops, self.entrants[place].flops) {
            self.entrants[place] = rival;
        }
    }
}

impl Entrant {
    fn new(network: &Network, tree: Tree) -> Self {
        Self { flops: tree.flops(network), tree }
    }
}

/// The cheapest first. Orders of equal cost are most likely mirror images, so one stands for all.
fn ranked(mut entrants: Vec<Entrant>) -> Vec<Entrant> {
    entrants.sort_by_key(|entrant| Cost(entrant.flops));
    entrants.dedup_by_key(|entrant| Cost(entrant.flops));
    entrants
}
