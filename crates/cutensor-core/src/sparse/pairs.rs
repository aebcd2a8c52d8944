//! Finds the blocks that meet, by hash joins on their coordinates.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::mistake::Mistake;
use super::{Block, BlockSparseContraction, BlockSparseOperand};
use crate::{Mode, OperationDescriptor};

/// A section for some of the modes.
#[derive(Default)]
struct Position(BTreeMap<Mode, usize>);

impl Position {
    /// Takes the sections of `block`, and says whether they agree wherever a mode is repeated. If
    /// not, the block is off the diagonal and takes no part.
    fn enter(&mut self, operand: &BlockSparseOperand, block: &Block) -> bool {
        let mut axes = operand.modes().iter().copied().zip(block.coordinates().iter().copied());
        self.0.extend(axes.clone());
        axes.all(|(mode, section)| self.0[&mode] == section)
    }

    fn sections(&self, modes: &[Mode]) -> Vec<usize> {
        modes.iter().map(|mode| self.0[mode]).collect()
    }
}

/// An operand's blocks, grouped by their sections of the modes that it shares with others.
struct Index<'a> {
    modes: Vec<Mode>,
    groups: HashMap<Vec<usize>, Vec<(usize, &'a Block)>>,
}

impl<'a> Index<'a> {
    fn new(operand: &'a BlockSparseOperand, others: &[&BlockSparseOperand]) -> Self {
        let is_shared = |mode: &Mode| others.iter().any(|other| other.modes().contains(mode));
        let modes: Vec<Mode> = operand.modes().iter().copied().filter(is_shared).collect();
        let (mut groups, mut position) = (HashMap::<_, Vec<_>>::new(), Position::default());
        for (index, block) in operand.tensor().occupied() {
            if position.enter(operand, block) {
                groups.entry(position.sections(&modes)).or_default().push((index, block));
            }
        }
        Self { modes, groups }
    }

    fn at(&self, position: &Position) -> &[(usize, &'a Block)] {
        self.groups.get(&position.sections(&self.modes)).map_or(&[], Vec::as_slice)
    }
}

/// What is added up in one block of the output.
#[derive(Clone, Default)]
pub(super) struct Contributions<'a> {
    /// A block of A and one of B for each product.
    pub products: Vec<[&'a Block; 2]>,
    pub addend: Option<&'a Block>,
}

/// The contributions to each block of the output.
pub(super) fn contributions(
    contraction: &BlockSparseContraction,
) -> Result<Vec<Contributions<'_>>, Mistake> {
    let (inputs, d) = (contraction.inputs(), contraction.output());
    let (a, b) = (&inputs[0], &inputs[1]);
    let (b_by_a, b_by_both) = (Index::new(b, &[a]), Index::new(b, &[a, d]));
    let (d_by_a, d_by_both) = (Index::new(d, &[a]), Index::new(d, &[a, b]));
    let mut all = vec![Contributions::default(); d.tensor().blocks().len()];
    let (mut position, mut count) = (Position::default(), 0);
    for (_, left) in a.tensor().occupied() {
        if !position.enter(a, left) {
            continue;
        }
        // Walking the shorter list keeps an output of few blocks from paying for every product.
        let (rights, results) = (b_by_a.at(&position), d_by_a.at(&position));
        if rights.len() <= results.len() {
            for &(_, right) in rights {
                position.enter(b, right);
                for &(result, _) in d_by_both.at(&position) {
                    all[result].products.push([left, right]);
                    count += 1;
                }
            }
        } else {
            for &(result, block) in results {
                position.enter(d, block);
                let products = b_by_both.at(&position).iter().map(|&(_, right)| [left, right]);
                count += products.len();
                all[result].products.extend(products);
            }
        }
        check_product_count(count)?;
    }
    if let Some(c) = inputs.get(2) {
        for (_, addend) in c.tensor().occupied() {
            position.enter(c, addend);
            for &(result, _) in d_by_both.at(&position) {
                all[result].addend = Some(addend);
            }
        }
    }
    Ok(all)
}

/// A plan holds a step for each product, and a few thousand blocks can have billions.
fn check_product_count(count: usize) -> Result<(), Mistake> {
    match count <= OperationDescriptor::MAX_BLOCK_PRODUCTS {
        true => Ok(()),
        false => Err(Mistake::TooManyProducts),
    }
}

/// The sections of `modes` at which the product of `a` and `b` is not zero by structure.
pub(super) fn reached(
    a: &BlockSparseOperand,
    b: &BlockSparseOperand,
    modes: &[Mode],
) -> Result<BTreeSet<Vec<usize>>, Mistake> {
    let b_by_a = Index::new(b, &[a]);
    let (mut meetings, mut position) = (Vec::new(), Position::default());
    for (_, left) in a.tensor().occupied() {
        if position.enter(a, left) {
            meetings.push((left, b_by_a.at(&position)));
        }
    }
    check_product_count(meetings.iter().map(|(_, rights)| rights.len()).sum())?;
    let mut reached = BTreeSet::new();
    for (left, rights) in meetings {
        position.enter(a, left);
        for &(_, right) in rights {
            position.enter(b, right);
            reached.insert(position.sections(modes));
        }
    }
    Ok(reached)
}
