//! Orders in which one tensor takes in the factors one by one, as a chain is multiplied from left to
//! right. Only two results are ever alive, and in a lattice the tensor is a front that crosses it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::network::tree::{Cost, Label, Network, Tree};

/// A label with more holders is a batch label, and says nothing of which factors are near each other.
const MOST_NEIGHBOURS: usize = 32;

pub(super) struct Sweeps<'a> {
    network: &'a Network,
    /// For each label, the factors that have it.
    holders: Vec<Vec<usize>>,
}

impl<'a> Sweeps<'a> {
    pub(super) fn new(network: &'a Network) -> Self {
        Self { network, holders: network.holders() }
    }

    /// The sweeps from both ends of the network, and from both sides of its thinnest bond, where a
    /// ring is best opened.
    pub(super) fn principal(&self) -> impl Iterator<Item = Tree> {
        let end = self.farthest_from(0);
        let mut starts = vec![(end, None), (self.farthest_from(end), None)];
        let bonds = (0..self.holders.len()).filter(|&label| self.is_bond(label));
        if let Some(thinnest) = bonds.min_by_key(|&label| Cost(self.network.extents[label])) {
            starts.extend(self.holders[thinnest][..2].iter().map(|&side| (side, Some(thinnest))));
        }
        starts.into_iter().filter_map(|(start, left_open)| self.sweep(start, left_open))
    }

    fn is_bond(&self, label: Label) -> bool {
        !self.network.is_output[label] && (2..=MOST_NEIGHBOURS).contains(&self.holders[label].len())
    }

    /// The last factor that a breadth-first search reaches.
    fn farthest_from(&self, start: usize) -> usize {
        let mut is_reached = vec![false; self.network.factors.len()];
        is_reached[start] = true;
        let (mut queue, mut last) = (VecDeque::from([start]), start);
        while let Some(factor) = queue.pop_front() {
            last = factor;
            let bonds = self.network.factors[factor].iter().filter(|&&label| self.is_bond(label));
            let neighbours = bonds.flat_map(|&label| &self.holders[label]);
            queue.extend(neighbours.filter(|&&it| !std::mem::replace(&mut is_reached[it], true)));
        }
        last
    }

    /// From `start`, always takes the neighbour that enlarges the result least, and among equals the
    /// one that has waited longest. It crosses `left_open` only when there is no other way on.
    pub(super) fn sweep(&self, start: usize, left_open: Option<Label>) -> Option<Tree> {
        let Network { factors, extents, is_output } = self.network;
        let mut untaken: Vec<_> = self.holders.iter().map(Vec::len).collect();
        let growth = |factor: usize, untaken: &[usize]| {
            let change = |&label: &Label| match untaken[label] {
                all if all == self.holders[label].len() => extents[label],
                1 if !is_output[label] => extents[label].recip(),
                _ => 1.0,
            };
            Cost(factors[factor].iter().map(change).product())
        };
        // A factor's growth only falls, so its newest entry comes out first.
        let mut queue = BinaryHeap::from([Reverse((false, Cost(0.0), 0, start))]);
        let (mut is_taken, mut sequence) = (vec![false; factors.len()], vec![]);
        let mut unconnected = 0..factors.len();
        while let Some(factor) = queue.pop().map(|entry| entry.0.3).or_else(|| unconnected.next()) {
            if std::mem::replace(&mut is_taken[factor], true) {
                continue;
            }
            sequence.push(factor);
            factors[factor].iter().for_each(|&label| untaken[label] -= 1);
            for &label in &factors[factor] {
                let holders = &self.holders[label];
                if untaken[label] == 1 || untaken[label] + 1 == holders.len() {
                    let is_detour = !self.is_bond(label) || left_open == Some(label);
                    let entry =
                        |&next| Reverse((is_detour, growth(next, &untaken), sequence.len(), next));
                    queue.extend(holders.iter().filter(|&&next| !is_taken[next]).map(entry));
                }
            }
        }
        let so_far = std::iter::once(start).chain(factors.len()..);
        Tree::bounded(self.network, so_far.zip(sequence.drain(1..)).map(Into::into).collect())
    }
}
