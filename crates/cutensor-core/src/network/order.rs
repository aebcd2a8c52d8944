//! Orders as callers write them: positions in a list that shrinks.

use super::tree::Pair;
use crate::{Error, ErrorKind, Result};

#[derive(Debug, thiserror::Error)]
enum Mistake {
    #[error("an order for {factors} factor(s) has {} pair(s), but this has {found}", factors - 1)]
    Length { factors: usize, found: usize },
    #[error("pair {index} of the order is {pair:?}, which names one tensor twice")]
    Repeated { index: usize, pair: (usize, usize) },
    #[error(
        "pair {index} of the order is {pair:?}, but only {left} tensors are left by then; \
         each pair leaves the list, and its product joins the end"
    )]
    Position { index: usize, pair: (usize, usize), left: usize },
}

/// Checks the caller's `order`, and numbers its nodes.
pub(crate) fn to_pairs(order: &[(usize, usize)], factors: usize) -> Result<Vec<Pair>> {
    let invalid = |mistake| Err(Error::new(ErrorKind::Invalid, mistake));
    if order.len() + 1 != factors {
        return invalid(Mistake::Length { factors, found: order.len() });
    }
    let mut list = List::new(2 * factors - 1);
    let mut pairs = Vec::with_capacity(order.len());
    for (index, &pair) in order.iter().enumerate() {
        let left = factors - index;
        if pair.0.max(pair.1) >= left {
            return invalid(Mistake::Position { index, pair, left });
        }
        if pair.0 == pair.1 {
            return invalid(Mistake::Repeated { index, pair });
        }
        let nodes = [list.node_at(pair.0), list.node_at(pair.1)];
        nodes.into_iter().for_each(|node| list.remove(node));
        pairs.push(nodes);
    }
    Ok(pairs)
}

pub(crate) fn from_pairs(pairs: &[Pair]) -> Vec<(usize, usize)> {
    let mut list = List::new(2 * pairs.len() + 1);
    let positions = |nodes: &Pair| {
        let [first, second] = nodes.map(|node| list.position_of(node));
        nodes.iter().for_each(|&node| list.remove(node));
        (first.min(second), first.max(second))
    };
    pairs.iter().map(positions).collect()
}

/// The nodes not yet contracted, as a Fenwick tree of counts. Those still to be made are in it from
/// the start, which moves no position, since they come last.
struct List(Vec<usize>);

fn lowest_bit(index: usize) -> usize {
    index & index.wrapping_neg()
}

impl List {
    fn new(nodes: usize) -> Self {
        Self((0..=nodes).map(lowest_bit).collect())
    }

    fn remove(&mut self, node: usize) {
        let mut index = node + 1;
        while let Some(count) = self.0.get_mut(index) {
            *count -= 1;
            index += lowest_bit(index);
        }
    }

    fn position_of(&self, node: usize) -> usize {
        let (mut index, mut before) = (node, 0);
        while index > 0 {
            before += self.0[index];
            index -= lowest_bit(index);
        }
        before
    }

    fn node_at(&self, mut position: usize) -> usize {
        let mut node = 0;
        for bit in (0..=self.0.len().ilog2()).rev() {
            if let Some(&count) = self.0.get(node + (1 << bit)).filter(|&&count| count <= position)
            {
                position -= count;
                node += 1 << bit;
            }
        }
        node
    }
}
