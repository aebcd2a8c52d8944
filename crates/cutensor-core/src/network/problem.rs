//! A sum of products, as the network that the search sees.

use super::canonical;
use super::tree::{Label, Network, Pair, select};
use crate::extents::{Extents, numbered};
use crate::lowering::Cut;
use crate::{Mode, OperandDescriptor, OperationDescriptor, Result};

pub(super) struct Problem<'a> {
    pub(super) operation: &'a OperationDescriptor,
    /// For each factor of the network, which input of the operation it is.
    pub(super) inputs: Vec<usize>,
    pub(super) network: Network,
    /// The mode of each label. Modes of extent 1 have no label.
    pub(super) modes: Vec<Mode>,
    pub(super) extents: Vec<usize>,
    /// For each factor, whether it has a mode that nothing else has, which is summed beforehand.
    pub(super) sums_alone: Vec<bool>,
    /// Whether the output repeats the result along a mode that no factor has.
    pub(super) is_broadcast: bool,
}

impl<'a> Problem<'a> {
    pub(super) fn new(operation: &'a OperationDescriptor, factors: usize) -> Result<Self> {
        let factors = &operation.inputs()[..factors];
        let all = Extents::of(factors, &numbered)?;
        let (modes, extents): (Vec<_>, Vec<_>) =
            all.iter().filter(|&(_, extent)| extent != 1).unzip();
        let mut is_output = vec![false; modes.len()];
        let mut is_broadcast = false;
        for (mode, &extent) in operation.output_modes().iter().zip(operation.output().extents()) {
            match modes.binary_search(mode) {
                Ok(label) => is_output[label] = true,
                Err(_) => is_broadcast |= extent != 1,
            }
        }
        let mut uses: Vec<_> = is_output.iter().map(|&is| usize::from(is)).collect();
        let mut labels: Vec<Vec<Label>> = Vec::with_capacity(factors.len());
        for factor in factors {
            // A factor is constant along an axis of extent 1, which so ties it to no other.
            let walked = factor.labelled_extents().filter(|&(_, extent)| extent != 1);
            let mut own: Vec<_> =
                walked.filter_map(|(mode, _)| modes.binary_search(&mode).ok()).collect();
            own.sort_unstable();
            own.dedup();
            own.iter().for_each(|&label| uses[label] += 1);
            labels.push(own);
        }
        let drop_lone =
            |own: &mut Vec<Label>| own.extract_if(.., |label| uses[*label] == 1).count() > 0;
        let sums_alone = labels.iter_mut().map(drop_lone).collect();
        let sizes = extents.iter().map(|&extent| extent as f64).collect();
        let network = Network { factors: labels, extents: sizes, is_output };
        let inputs = (0..factors.len()).collect();
        Ok(Self { operation, inputs, network, modes, extents, sums_alone, is_broadcast })
    }

    /// The same problem, numbered so that a search cannot tell how it was written.
    pub(super) fn canonical(self) -> Self {
        let (factors, labels) = canonical::numbering(&self.network, &self.sums_alone);
        Self {
            inputs: select(&self.inputs, &factors),
            network: renumbered(&self.network, &factors, &labels),
            modes: select(&self.modes, &labels),
            extents: select(&self.extents, &labels),
            sums_alone: select(&self.sums_alone, &factors),
            ..self
        }
    }

    /// The operand that `node` is, unless it is a product.
    pub(super) fn factor(&self, node: usize) -> Option<&'a OperandDescriptor> {
        Some(&self.operation.inputs()[*self.inputs.get(node)?])
    }

    /// `pairs` of the network's nodes, with each factor numbered as its input is.
    pub(super) fn as_written(&self, pairs: &[Pair]) -> Vec<Pair> {
        with_factors(pairs, &self.inputs)
    }

    /// The reverse of [`as_written`](Self::as_written).
    pub(super) fn as_numbered(&self, pairs: &[Pair]) -> Vec<Pair> {
        with_factors(pairs, &inverse(&self.inputs))
    }

    /// The network of one slice, whose labels have these `lengths`.
    pub(super) fn slice(&self, lengths: &[usize]) -> Network {
        let Network { factors, is_output, .. } = &self.network;
        let extents = lengths.iter().map(|&length| length as f64).collect();
        Network { factors: factors.clone(), extents, is_output: is_output.clone() }
    }

    /// The cut of `label` into pieces of `length`.
    pub(super) fn cut(&self, label: Label, length: usize) -> Cut {
        let extent = self.extents[label];
        let (pieces, is_ragged) = (extent.div_ceil(length), !extent.is_multiple_of(length));
        Cut { pieces, is_ragged, is_summed: !self.network.is_output[label] }
    }

    /// Whether there is no term to add, or no element to write.
    pub(super) fn is_empty(&self) -> bool {
        self.extents.contains(&0) || self.operation.output().element_count() == 0
    }
}

/// `network` with its factors and its labels in these orders.
pub(super) fn renumbered(network: &Network, factors: &[usize], labels: &[Label]) -> Network {
    let numbers = inverse(labels);
    let relabelled = |&factor: &usize| {
        let mut own = select(&numbers, &network.factors[factor]);
        own.sort_unstable();
        own
    };
    Network {
        factors: factors.iter().map(relabelled).collect(),
        extents: select(&network.extents, labels),
        is_output: select(&network.is_output, labels),
    }
}

fn inverse(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; permutation.len()];
    (0..).zip(permutation).for_each(|(place, &item)| inverse[item] = place);
    inverse
}

pub(super) fn with_factors(pairs: &[Pair], numbers: &[usize]) -> Vec<Pair> {
    pairs.iter().map(|pair| pair.map(|node| *numbers.get(node).unwrap_or(&node))).collect()
}
