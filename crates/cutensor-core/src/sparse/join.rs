//! Finds the blocks that meet, by hash joins on their coordinates. No operand here repeats a mode.

use std::cell::LazyCell;

use super::keys::{Buckets, Keys};
use super::mistake::Mistake;
use super::{BlockSparseDescriptor, BlockSparseOperand};
use crate::{DType, Mode, OperationDescriptor, Result};

/// Trying this many partners of a block is quicker than indexing the output to rule some out.
const FEW_PARTNERS: usize = 16;

/// The distinct modes of some operands. A *label* is a position among them.
pub(super) struct Labels(pub Vec<Mode>);

impl Labels {
    /// Those of `first` come first, in their order.
    pub fn new(first: &[Mode], operands: &[&BlockSparseOperand]) -> Self {
        let mut modes = first.to_vec();
        for mode in operands.iter().flat_map(|operand| operand.modes()) {
            if !modes.contains(mode) {
                modes.push(*mode);
            }
        }
        Self(modes)
    }

    pub fn of(&self, modes: &[Mode]) -> Vec<usize> {
        modes.iter().filter_map(|mode| self.0.iter().position(|own| own == mode)).collect()
    }

    fn side<'a>(&self, operand: &'a BlockSparseOperand) -> Side<'a> {
        Side { tensor: operand.tensor(), labels: self.of(operand.modes()) }
    }
}

/// A tensor with a label for each axis. A *position* has a section for each label.
struct Side<'a> {
    tensor: &'a BlockSparseDescriptor,
    labels: Vec<usize>,
}

impl Side<'_> {
    #[inline]
    fn enter(&self, block: usize, position: &mut [usize]) {
        for (&label, &section) in self.labels.iter().zip(self.tensor.coordinates(block)) {
            position[label] = section;
        }
    }
}

/// A tensor's blocks, grouped by their sections of the labels that it shares with others.
struct Index {
    labels: Vec<usize>,
    keys: Keys,
    blocks: Buckets<usize>,
}

impl Index {
    fn new(side: &Side, others: &[&Side]) -> Self {
        let is_shared =
            |&axis: &usize| others.iter().any(|it| it.labels.contains(&side.labels[axis]));
        let axes: Vec<_> = (0..side.labels.len()).filter(is_shared).collect();
        let tensor = side.tensor;
        let (keys, blocks) = if axes.len() == side.labels.len() {
            let blocks = Buckets::new(tensor.block_count(), tensor.occupied().map(|it| (it, it)));
            (tensor.keys().clone(), blocks)
        } else {
            let mut keys = Keys::with_capacity(axes.len(), 0);
            let mut group = |place: &[usize]| keys.insert(axes.iter().map(|&axis| place[axis]));
            let groups: Vec<_> =
                tensor.occupied().map(|it| (group(tensor.coordinates(it)), it)).collect();
            let blocks = Buckets::new(keys.len(), groups.iter().copied());
            (keys, blocks)
        };
        Self { labels: axes.iter().map(|&axis| side.labels[axis]).collect(), keys, blocks }
    }

    #[inline]
    fn group(&self, position: &[usize]) -> Option<usize> {
        self.keys.find(self.labels.iter().map(|&label| position[label]))
    }

    #[inline]
    fn at(&self, position: &[usize]) -> &[usize] {
        self.group(position).map_or(&[], |group| self.blocks.get(group))
    }
}

/// Calls `join` with two factors. A lone one meets a scalar.
fn as_pair<T>(
    factors: &[&BlockSparseOperand],
    labels: &Labels,
    join: impl FnOnce(&Side, &Side) -> Result<T>,
) -> Result<T> {
    let second = match factors.get(1) {
        Some(factor) => factor.bare(),
        None => BlockSparseOperand::plain(
            BlockSparseDescriptor::new([[0; 0]; 0], [[]], DType::Bool)?,
            &[],
        ),
    };
    join(&labels.side(factors[0]), &labels.side(&second))
}

/// For each block of `output`, the pairs of blocks whose products it is the sum of.
pub(super) fn products(
    factors: &[&BlockSparseOperand],
    output: &BlockSparseOperand,
    labels: &Labels,
) -> Result<Buckets<[usize; 2]>> {
    as_pair(factors, labels, |a, b| {
        let d = &labels.side(output);
        let (b_by_a, d_by_both) = (Index::new(b, &[a]), Index::new(d, &[a, b]));
        let by_output = LazyCell::new(|| (Index::new(d, &[a]), Index::new(b, &[a, d])));
        let (mut position, mut all) = (vec![0; labels.0.len()], Vec::new());
        for left in a.tensor.occupied() {
            a.enter(left, &mut position);
            let rights = b_by_a.at(&position);
            // Walking the shorter list keeps an output of few blocks from paying for every product.
            if rights.len() > FEW_PARTNERS
                && let (d_by_a, b_by_both) = &*by_output
                && let results = d_by_a.at(&position)
                && results.len() < rights.len()
            {
                for &result in results {
                    d.enter(result, &mut position);
                    all.extend(
                        b_by_both.at(&position).iter().map(|&right| (result, [left, right])),
                    );
                    check_product_count(all.len())?;
                }
                continue;
            }
            for &right in rights {
                b.enter(right, &mut position);
                all.extend(d_by_both.at(&position).iter().map(|&result| (result, [left, right])));
                check_product_count(all.len())?;
            }
        }
        Ok(Buckets::new(d.tensor.block_count(), all.iter().copied()))
    })
}

/// A few thousand blocks can have billions of products.
fn check_product_count(count: usize) -> Result<(), Mistake> {
    match count <= OperationDescriptor::MAX_BLOCK_PRODUCTS {
        true => Ok(()),
        false => Err(Mistake::TooManyProducts),
    }
}

/// The packed tensor of the blocks at which the product of one or two factors is not zero by structure.
pub(super) fn reached(
    factors: &[&BlockSparseOperand],
    modes: &[Mode],
    dtype: DType,
) -> Result<BlockSparseDescriptor> {
    let labels = Labels::new(modes, factors);
    let reached = as_pair(factors, &labels, |a, b| {
        let (b_by_a, mut position) = (Index::new(b, &[a]), vec![0; labels.0.len()]);
        let mut partners = |left| {
            a.enter(left, &mut position);
            (left, b_by_a.at(&position))
        };
        let meetings: Vec<_> = a.tensor.occupied().map(&mut partners).collect();
        let count = meetings.iter().map(|(_, rights)| rights.len()).sum();
        check_product_count(count)?;
        let likely = a.tensor.block_count().max(b.tensor.block_count()).min(count);
        let mut reached = Keys::with_capacity(modes.len(), likely);
        for (left, rights) in meetings {
            a.enter(left, &mut position);
            for &right in rights {
                b.enter(right, &mut position);
                reached.insert(position[..modes.len()].iter().copied());
            }
        }
        Ok(reached)
    })?;
    let axes = || factors.iter().flat_map(|it| it.modes().iter().zip(it.tensor().sections()));
    let sections = modes.iter().filter_map(|mode| axes().find(|(own, _)| *own == mode));
    let sections: Vec<Vec<usize>> = sections.map(|(_, extents)| extents.clone()).collect();
    let mut sorted = Keys::with_capacity(modes.len(), reached.len());
    for block in reached.sorted(&Vec::from_iter(sections.iter().map(Vec::len))) {
        sorted.insert(reached.row(block).iter().copied());
    }
    BlockSparseDescriptor::packed(sections, sorted, dtype)
}

/// What multiplying two tensors takes.
#[derive(Clone, Copy, Default)]
pub(super) struct PairCost {
    pub flops: f64,
    pub products: f64,
}

/// It visits blocks, not products.
pub(super) fn pair_cost(a: &BlockSparseOperand, b: &BlockSparseOperand) -> PairCost {
    let labels = Labels::new(&[], &[a, b]);
    let (a, b) = (labels.side(a), labels.side(b));
    let b_by_a = Index::new(&b, &[&a]);
    let own_axes: Vec<_> =
        (0..b.labels.len()).filter(|&it| !a.labels.contains(&b.labels[it])).collect();
    let width = |&block: &usize| {
        own_axes.iter().map(|&it| b.tensor.extents(block)[it] as f64).product::<f64>()
    };
    let widths: Vec<f64> =
        (0..b_by_a.keys.len()).map(|it| b_by_a.blocks.get(it).iter().map(width).sum()).collect();
    let mut position = vec![0; labels.0.len()];
    let mut pair_cost = PairCost::default();
    for left in a.tensor.occupied() {
        a.enter(left, &mut position);
        if let Some(group) = b_by_a.group(&position) {
            pair_cost.flops += 2.0 * a.tensor.size(left) as f64 * widths[group];
            pair_cost.products += b_by_a.blocks.get(group).len() as f64;
        }
    }
    pair_cost
}
