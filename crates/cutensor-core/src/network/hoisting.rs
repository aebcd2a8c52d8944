//! A sliced tree as separate operations, for a caller that runs the loop over the slices itself.

use super::layout::layouts;
use super::slicer::Slicer;
use super::{order, phantoms};
use crate::Mode;

/// A part of a network that is contracted by one plan.
#[derive(Clone, Debug)]
pub struct Subtree {
    /// Its factors, among the operation's and then the results of the subtrees before it.
    pub operands: Vec<usize>,
    /// Their order, as callers write it.
    pub order: Vec<(usize, usize)>,
    /// The modes and extents of its result. The last subtree has the operation's output instead.
    pub axes: Vec<(Mode, usize)>,
}

/// The largest subtrees that no cut touches, and last the rest of the tree. The problem is numbered as
/// it was written, and has a cut. Its factors after the first `real` are phantoms, which are left out.
pub(super) fn subtrees(slicer: &Slicer<'_>, real: usize) -> Vec<Subtree> {
    let Slicer { problem, tree, .. } = slicer;
    let (repeats, layouts) = (slicer.repeats(), layouts(slicer));
    let readers = tree.products().zip(&tree.pairs).filter(|&(node, _)| repeats[node]);
    let children = readers.flat_map(|(_, &pair)| pair);
    let hoisted: Vec<_> =
        children.filter(|&node| !repeats[node] && tree.children(node).is_some()).collect();

    let mut operands: Vec<_> = (0..tree.labels.len()).map(|it| (it < real).then_some(it)).collect();
    let mut subtrees = Vec::new();
    for node in hoisted {
        let axes = layouts[node].iter().map(|&it| (problem.modes[it], problem.extents[it]));
        subtrees.push(Subtree { axes: axes.collect(), ..below(slicer, node, &operands) });
        operands[node] = Some(real + subtrees.len() - 1);
    }
    subtrees.push(below(slicer, tree.root(), &operands));
    subtrees
}

/// The subtree from `top` down to the nodes that are `operands`.
fn below(slicer: &Slicer<'_>, top: usize, operands: &[Option<usize>]) -> Subtree {
    let (mut leaves, mut products, mut stack) = (vec![], vec![], vec![top]);
    while let Some(node) = stack.pop() {
        match slicer.tree.children(node).filter(|_| operands[node].is_none()) {
            Some(pair) => {
                products.push((node, pair));
                stack.extend(pair);
            }
            None => leaves.push(node),
        }
    }
    leaves.sort_unstable();
    products.sort_unstable();
    let number = |node: usize| {
        let among_products = |_| leaves.len() + products.partition_point(|it| it.0 < node);
        leaves.binary_search(&node).unwrap_or_else(among_products)
    };
    let pairs: Vec<_> = products.iter().map(|(_, pair)| pair.map(number)).collect();
    let is_operand: Vec<_> = leaves.iter().map(|&leaf| operands[leaf].is_some()).collect();
    Subtree {
        operands: leaves.iter().filter_map(|&leaf| operands[leaf]).collect(),
        order: order::from_pairs(&phantoms::pruned(&pairs, &is_operand)),
        axes: vec![],
    }
}
