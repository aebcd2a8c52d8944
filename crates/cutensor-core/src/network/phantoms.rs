//! Sums within one factor, written as products so that the slicer can cut them.
//!
//! The slicer cuts only labels that two tensors share. So a factor with labels of its own gets a *phantom*: a
//! tensor of ones over those labels, which exists only while slices are chosen.

use std::collections::BTreeMap;

use super::tree::Pair;
use crate::{Mode, OperandDescriptor, OperationDescriptor, Result, TensorDescriptor};

pub(super) struct WithPhantoms {
    /// The real factors, and then the phantoms.
    pub(super) operation: OperationDescriptor,
    pub(super) real: usize,
    /// The factor of each phantom, ascending.
    owners: Vec<usize>,
}

impl WithPhantoms {
    /// `operation` has no addend.
    pub(super) fn new(operation: &OperationDescriptor) -> Result<Self> {
        let mut factors = operation.inputs().to_vec();
        let real = factors.len();
        let axes = |factor: &OperandDescriptor| -> BTreeMap<Mode, usize> {
            factor.labelled_extents().filter(|&(_, extent)| extent != 1).collect()
        };
        let mut uses = BTreeMap::<Mode, usize>::new();
        let held = factors.iter().flat_map(|factor| axes(factor).into_keys());
        for mode in held.chain(operation.output_modes().iter().copied()) {
            *uses.entry(mode).or_default() += 1;
        }
        let mut owners = vec![];
        for (index, factor) in operation.inputs().iter().enumerate() {
            let lone = axes(factor).into_iter().filter(|(mode, _)| uses[mode] == 1);
            let (modes, extents): (Vec<_>, Vec<_>) = lone.unzip();
            // A single factor needs a partner in any case.
            if !modes.is_empty() || real == 1 {
                let (strides, dtype) = (vec![0; modes.len()], operation.output().dtype());
                let ones = TensorDescriptor::strided(&extents, &strides, dtype)?;
                factors.push(OperandDescriptor::new(ones, &modes)?);
                owners.push(index);
            }
        }
        let (output, modes) = (operation.output().clone(), operation.output_modes());
        let operation = OperationDescriptor::sum_product(
            factors,
            None,
            output,
            modes,
            operation.compute_type(),
        )?;
        Ok(Self { operation, real, owners })
    }

    /// An order of the real factors, after a step for each phantom.
    pub(super) fn extended(&self, pairs: &[Pair]) -> Vec<Pair> {
        let (real, phantoms) = (self.real, self.owners.len());
        let node = |node: usize| match self.owners.binary_search(&node) {
            Ok(phantom) => real + phantoms + phantom,
            Err(_) if node < real => node,
            Err(_) => node + 2 * phantoms,
        };
        let sums = self.owners.iter().zip(real..).map(|(&owner, phantom)| [owner, phantom]);
        sums.chain(pairs.iter().map(|pair| pair.map(node))).collect()
    }
}

/// The order that `pairs` leave for the leaves that are `kept`.
pub(super) fn pruned(pairs: &[Pair], kept: &[bool]) -> Vec<Pair> {
    let mut numbers = 0..;
    let mut nodes: Vec<_> = kept.iter().map(|&is| if is { numbers.next() } else { None }).collect();
    let mut left = vec![];
    for pair in pairs {
        nodes.push(match pair.map(|node| nodes[node]) {
            [Some(first), Some(second)] => {
                left.push([first, second]);
                numbers.next()
            }
            [first, second] => first.or(second),
        });
    }
    left
}
