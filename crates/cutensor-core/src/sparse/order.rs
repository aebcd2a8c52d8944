//! The order of a block-sparse sum of products, by what the stored blocks cost.

use std::collections::HashMap;

use super::BlockSparseOperand;
use super::join::{self, PairCost};
use crate::network::{self, Pair};
use crate::{DType, Mode, PlanOptions, Result};

/// This many tensors are searched in full. Only products cheaper than the best order are ever formed.
const MOST_EXACT: usize = 8;

/// What a product of blocks costs before its arithmetic, in operations that would take as long.
const PRODUCT_OVERHEAD: f64 = 1000.0;

/// Listing an intermediate's blocks takes time too. So the search puts off outer products, and pairs with
/// this many times more products than any factor has blocks, by [`SEARCH_COST_PER_PRODUCT`] for each.
const MANY_PRODUCTS_PER_BLOCK: f64 = 16.0;
const SEARCH_COST_PER_PRODUCT: f64 = 50_000.0;

/// The greedy pass looks at every pair, so it is left out beyond this many factors.
const MOST_GREEDY: usize = 256;

/// Of two factors within this ratio of sizes, neither is much cheaper to transpose.
const LIKE_SIZES: usize = 4;

fn cost(pair_cost: PairCost) -> f64 {
    pair_cost.flops + PRODUCT_OVERHEAD * pair_cost.products
}

fn share_a_mode(a: &BlockSparseOperand, b: &BlockSparseOperand) -> bool {
    a.modes().iter().any(|mode| b.modes().contains(mode))
}

/// The cheapest contraction tree found so far for a set of tensors.
#[derive(Clone, Copy)]
struct Subtree {
    cost: f64,
    /// Its key in the search's queue: its cost, plus any delay.
    priority: f64,
    /// One of the two sets that it multiplies.
    part: usize,
}

/// A contraction in the making. Factors are the first nodes, and each pair's result is the next.
#[derive(Clone)]
pub(super) struct Forest {
    pub nodes: Vec<BlockSparseOperand>,
    /// All but the last, whose result is the output.
    pub pairs: Vec<Pair>,
    /// Whether each node is still to be contracted.
    is_live: Vec<bool>,
    /// For each mode, the live nodes that have it, with the output as one more.
    uses: HashMap<Mode, usize>,
    cost: f64,
    dtype: DType,
}

impl Forest {
    /// Of three or more factors, each first loses the modes that it alone has.
    fn new(factors: Vec<BlockSparseOperand>, output: &[Mode], dtype: DType) -> Result<Self> {
        let (count, mut uses) = (factors.len(), HashMap::new());
        for &mode in factors.iter().flat_map(BlockSparseOperand::modes).chain(output) {
            *uses.entry(mode).or_default() += 1;
        }
        let mut start = Self {
            nodes: factors,
            pairs: vec![],
            is_live: vec![true; count],
            uses,
            cost: 0.0,
            dtype,
        };
        for node in start.nodes.iter_mut().filter(|_| count > 2) {
            let shared: Vec<_> =
                node.modes().iter().copied().filter(|mode| start.uses[mode] > 1).collect();
            if shared.len() < node.modes().len() {
                *node = BlockSparseOperand::plain(join::reached(&[node], &shared, dtype)?, &shared);
            }
        }
        Ok(start)
    }

    /// As [`ordered`](Self::ordered), to learn the result's blocks: only the number of products counts.
    pub fn of_few_products(
        factors: Vec<BlockSparseOperand>,
        output: &[Mode],
        dtype: DType,
    ) -> Result<Self> {
        let greedy =
            Self::new(factors.clone(), output, dtype)?.greedy(2, f64::INFINITY, |it| it.products);
        greedy.map_or_else(|| Self::ordered(factors, output, dtype, &PlanOptions::new()), Ok)
    }

    /// Contracts `factors` down to one or two. Intermediates have the type `dtype`.
    pub fn ordered(
        factors: Vec<BlockSparseOperand>,
        output: &[Mode],
        dtype: DType,
        options: &PlanOptions,
    ) -> Result<Self> {
        let (count, start) = (factors.len(), Self::new(factors, output, dtype)?);
        if count <= 2 {
            return Ok(start);
        }
        if let Some(order) = options.order() {
            return start.following(&network::to_pairs(order, count)?[..count - 2]);
        }
        if count <= MOST_EXACT {
            return start.finished_exactly();
        }
        // A symmetry leaves about the same share of blocks in every step, so the order for dense tensors is
        // usually best. The greedy pass finds the factors that are far sparser than the rest.
        let axes = |node: &BlockSparseOperand| {
            let extents = node.tensor().sections().iter().map(|it| it.iter().sum::<usize>());
            node.modes().iter().copied().zip(extents).collect()
        };
        let as_dense =
            network::order_of(&Vec::from_iter(start.nodes.iter().map(axes)), output, options)?;
        let as_dense = start
            .clone()
            .following(&as_dense[..count - MOST_EXACT])
            .and_then(Self::finished_exactly);
        let to_beat = as_dense.as_ref().map_or(f64::INFINITY, |it| it.cost);
        let greedy =
            start.greedy(MOST_EXACT, to_beat, cost).and_then(|it| it.finished_exactly().ok());
        greedy.filter(|it| it.cost < to_beat).map_or(as_dense, Ok)
    }

    /// The nodes that are still to be contracted.
    pub fn last(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.is_live[node]).collect()
    }

    pub fn operands(&self, nodes: &[usize]) -> Vec<&BlockSparseOperand> {
        nodes.iter().map(|&node| &self.nodes[node]).collect()
    }

    fn following(mut self, pairs: &[Pair]) -> Result<Self> {
        pairs.iter().try_for_each(|&pair| self.contract(pair))?;
        Ok(self)
    }

    fn contract(&mut self, pair: Pair) -> Result<()> {
        let [a, b] = pair.map(|node| &self.nodes[node]);
        let inside = |mode: &Mode| [a, b].iter().filter(|it| it.modes().contains(mode)).count();
        let result = product(a, b, |mode| self.uses[mode] > inside(mode), self.dtype)?;
        self.cost += cost(join::pair_cost(a, b));
        self.push(pair, result);
        Ok(())
    }

    fn push(&mut self, pair: Pair, result: BlockSparseOperand) -> usize {
        for node in pair {
            self.is_live[node] = false;
            for mode in self.nodes[node].modes() {
                self.uses.entry(*mode).and_modify(|uses| *uses -= 1);
            }
        }
        result.modes().iter().for_each(|mode| *self.uses.entry(*mode).or_default() += 1);
        self.pairs.push(pair);
        self.nodes.push(result);
        self.is_live.push(true);
        self.nodes.len() - 1
    }

    /// Contracts the connected pair of least `measure` until `left` nodes remain. It gives up once the
    /// cost reaches `most`.
    fn greedy(mut self, left: usize, most: f64, measure: fn(PairCost) -> f64) -> Option<Self> {
        let (mut offers, mut offered) = (Vec::<(f64, Pair)>::new(), 0);
        if self.nodes.len() > MOST_GREEDY {
            return None;
        }
        while self.last().len() > left && self.cost < most {
            for (new, b) in self.nodes.iter().enumerate().skip(offered) {
                let partners =
                    (0..new).filter(|&old| self.is_live[old] && share_a_mode(&self.nodes[old], b));
                offers.extend(
                    partners.map(|old| (measure(join::pair_cost(&self.nodes[old], b)), [old, new])),
                );
            }
            offered = self.nodes.len();
            offers.retain(|(_, pair)| pair.iter().all(|&node| self.is_live[node]));
            self.contract(offers.iter().min_by(|a, b| a.0.total_cmp(&b.0))?.1).ok()?;
        }
        (self.cost < most).then_some(self)
    }

    /// Finds the cheapest way to contract the live nodes, by Dijkstra's search over sets of them.
    fn finished_exactly(mut self) -> Result<Self> {
        let leaves = self.last();
        let all = (1usize << leaves.len()) - 1;
        // For each set, as bits: its best tree; and its product, once it has left the queue.
        let mut best: Vec<Option<Subtree>> = vec![None; all + 1];
        let mut made: Vec<Option<BlockSparseOperand>> = vec![None; all + 1];
        (0..leaves.len())
            .for_each(|leaf| best[1 << leaf] = Some(Subtree { cost: 0.0, priority: 0.0, part: 0 }));
        let most_blocks =
            leaves.iter().map(|&it| self.nodes[it].tensor().block_count()).max().unwrap_or(0);
        let mut failure = None;
        let total = loop {
            let open = (1..=all)
                .filter(|&set| made[set].is_none())
                .filter_map(|set| Some((best[set]?, set)));
            let Some((tree @ Subtree { part, .. }, set)) =
                open.min_by(|a, b| a.0.priority.total_cmp(&b.0.priority))
            else {
                return Err(failure.expect("only a failure empties the queue"));
            };
            let is_needed = |mode: &Mode| {
                let inside = (0..leaves.len()).filter(|it| set >> it & 1 == 1);
                self.uses[mode]
                    > inside.filter(|&it| self.nodes[leaves[it]].modes().contains(mode)).count()
            };
            let result = match (&made[part], &made[set ^ part]) {
                _ if set == all => break tree.cost,
                (Some(a), Some(b)) => product(a, b, is_needed, self.dtype),
                _ => Ok(self.nodes[leaves[set.ilog2() as usize]].clone()),
            };
            let Ok(result) = result.map_err(|error| failure = Some(error)) else {
                best[set] = None;
                continue;
            };
            for other in (1..all).filter(|other| other & set == 0) {
                let (Some(partner), Some(before)) = (&made[other], best[other]) else { continue };
                let (so_far, to_beat) = (
                    tree.cost + before.cost,
                    best[set | other].map_or(f64::INFINITY, |it| it.priority),
                );
                if so_far >= to_beat || made[set | other].is_some() {
                    continue;
                }
                let pair_cost = join::pair_cost(partner, &result);
                let is_costly_to_list = pair_cost.products
                    > MANY_PRODUCTS_PER_BLOCK * most_blocks as f64
                    || !share_a_mode(partner, &result);
                let delay = if is_costly_to_list && set | other != all {
                    SEARCH_COST_PER_PRODUCT * pair_cost.products
                } else {
                    0.0
                };
                let cost = so_far + cost(pair_cost);
                if cost + delay < to_beat {
                    best[set | other] = Some(Subtree { cost, priority: cost + delay, part: other });
                }
            }
            made[set] = Some(result);
        };
        self.cost += total;
        let parts =
            |set: usize| best[set].map_or([0; 2], |Subtree { part, .. }| [part, set ^ part]);
        for part in parts(all) {
            self.replay(part, &leaves, &parts, &made);
        }
        Ok(self)
    }

    /// Adds the products that make `set`, and returns its node.
    fn replay(
        &mut self,
        set: usize,
        leaves: &[usize],
        parts: &dyn Fn(usize) -> [usize; 2],
        made: &[Option<BlockSparseOperand>],
    ) -> usize {
        match &made[set] {
            Some(result) if !set.is_power_of_two() => {
                let pair = parts(set).map(|part| self.replay(part, leaves, parts, made));
                self.push(pair, result.clone())
            }
            _ => leaves[set.ilog2() as usize],
        }
    }
}

/// The product of `a` and `b`, with the modes that are still needed. Its innermost axes are one
/// factor's, in their order, so that vectors run along that factor and the product alike.
fn product(
    a: &BlockSparseOperand,
    b: &BlockSparseOperand,
    is_needed: impl Fn(&Mode) -> bool,
    dtype: DType,
) -> Result<BlockSparseOperand> {
    let weight = |it: &BlockSparseOperand| {
        let keeps_innermost = it.modes().last().is_some_and(&is_needed);
        it.tensor().buffer().element_count().saturating_mul(if keeps_innermost {
            LIKE_SIZES
        } else {
            1
        })
    };
    let (outer, inner) = if weight(a) > weight(b) { (b, a) } else { (a, b) };
    let own = outer.modes().iter().filter(|mode| !inner.modes().contains(mode));
    let modes: Vec<_> = own.chain(inner.modes()).copied().filter(is_needed).collect();
    Ok(BlockSparseOperand::plain(join::reached(&[a, b], &modes, dtype)?, &modes))
}
