//! The order of each intermediate's axes.

use std::cmp::Reverse;

use super::slicer::Slicer;
use super::tree::Label;
use crate::{Mode, TensorDescriptor};

/// The innermost elements of a result stay in the order in which its step produces them, so that
/// whole cache lines are written at once.
const RUN: usize = 16;

/// For each node, its labels from the outermost axis to the innermost.
///
/// A step writes best in the order of its larger operand, and reads best where each operand is a
/// stack of matrices: its batch, free and summed labels each lie together, the summed ones in the
/// same order in both. So a result has the writer's order innermost, and the reader's outside that.
/// A step that only streams through its larger operand gets that operand's order throughout.
pub(super) fn layouts(slicer: &Slicer<'_>) -> Vec<Vec<Label>> {
    let Slicer { tree, problem, slice, .. } = slicer;
    let has = |node: usize, label: &Label| tree.labels[node].binary_search(label).is_ok();
    let in_memory_order = |node: usize, tensor: &TensorDescriptor, modes: &[Mode]| {
        let mut labels = tree.labels[node].clone();
        labels.sort_by_cached_key(|&label| {
            let axes = modes.iter().zip(tensor.strides());
            let own = axes.filter(|&(&mode, _)| mode == problem.modes[label]);
            Reverse(own.map(|(_, stride)| stride.unsigned_abs()).max())
        });
        labels
    };
    let mut readers = vec![(0, 0); tree.labels.len()];
    for (node, &[a, b]) in tree.products().zip(&tree.pairs) {
        (readers[a], readers[b]) = ((node, b), (node, a));
    }
    // Whether step `node` is one pass over `large`, with vectors along a label that all three have.
    let streams = |node: usize, small: usize, large: &[Label]| {
        large.last().is_some_and(|label| has(small, label) && has(node, label))
            && tree.labels[small].iter().all(|label| large.contains(label))
    };
    let mut layouts: Vec<Vec<Label>> = (0..)
        .map_while(|node| Some((node, problem.factor(node)?)))
        .map(|(node, factor)| in_memory_order(node, factor.tensor(), factor.modes()))
        .collect();
    for (node, &[a, b]) in (tree.products().start..tree.root()).zip(&tree.pairs) {
        let (small, large) =
            if tree.size(slice, a) < tree.size(slice, b) { (a, b) } else { (b, a) };
        let (reader, partner) = readers[node];
        let streamed = match layouts.get(partner) {
            Some(layout) if streams(reader, node, layout) => Some(layout),
            _ => Some(&layouts[large]).filter(|layout| streams(node, small, layout)),
        };
        if let Some(layout) = streamed {
            layouts.push(layout.iter().copied().filter(|label| has(node, label)).collect());
            continue;
        }
        let of_large = layouts[large].iter().filter(|label| has(node, label));
        let (batch, free): (Vec<Label>, Vec<Label>) = of_large.partition(|label| has(small, label));
        let of_small = layouts[small].iter().filter(|label| has(node, label) && !has(large, label));
        let mut labels: Vec<Label> =
            batch.into_iter().chain(of_small.copied()).chain(free).collect();

        let (mut outer, mut run) = (labels.len(), 1usize);
        while outer > 0 && run < RUN {
            outer -= 1;
            run = run.saturating_mul(slicer.lengths[labels[outer]]);
        }
        let is_summed = |label: &Label| !has(reader, label);
        let ends_summed = labels.get(outer).is_some_and(is_summed);
        let partners_place =
            |label: &Label| layouts.get(partner)?.iter().position(|own| own == label);
        labels[..outer].sort_by_cached_key(|label| match (is_summed(label), has(partner, label)) {
            (false, true) => (0, None),
            (false, false) => (2, None),
            (true, _) => (if ends_summed { 3 } else { 1 }, partners_place(label)),
        });
        layouts.push(labels);
    }
    let operation = problem.operation;
    layouts.push(in_memory_order(tree.root(), operation.output(), operation.output_modes()));
    layouts
}
