//! Networks reduced to labels and extents, and the trees that contract them.

use std::cmp::Ordering;

/// The position of a mode among a network's modes.
pub(super) type Label = usize;

/// Two nodes to contract. Factors are nodes `0..n`, and each pair's result is the next node.
pub(crate) type Pair = [usize; 2];

/// Sizes stop growing here, so that their sums, squares and differences stay finite. An order
/// that gets this far is given up, which also bounds the rank of every node.
pub(super) const HUGE: f64 = 1e150;

/// All that the cost of an order depends on.
#[derive(Clone, Debug)]
pub(super) struct Network {
    /// The sorted labels of each factor. Each is also another factor's or the output's.
    pub(super) factors: Vec<Vec<Label>>,
    pub(super) extents: Vec<f64>,
    pub(super) is_output: Vec<bool>,
}

impl Network {
    pub(super) fn size(&self, labels: impl IntoIterator<Item = Label>) -> f64 {
        labels.into_iter().map(|label| self.extents[label]).product::<f64>().min(HUGE)
    }

    /// For each label, the factors that have it.
    pub(super) fn holders(&self) -> Vec<Vec<usize>> {
        let mut holders = vec![vec![]; self.extents.len()];
        for (factor, labels) in self.factors.iter().enumerate() {
            labels.iter().for_each(|&label| holders[label].push(factor));
        }
        holders
    }
}

/// The `items` at `places`.
pub(super) fn select<T: Copy>(items: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| items[place]).collect()
}

/// Whether one cost or size is below another by more than rounding explains.
pub(super) fn is_less(first: f64, second: f64) -> bool {
    const RELATIVE_ROUNDING: f64 = 1e-9;
    first * (1.0 + RELATIVE_ROUNDING) < second
}

/// The logarithm of a positive number, to within 0.01. The system's own is slower, and its last bits
/// differ between machines, which must all find the same order.
pub(super) fn log2(x: f64) -> f64 {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    /// The height of the parabola that best fits the logarithm between two powers of 2, times 4.
    const BULGE: f64 = 0.3466;
    let exponent = (x.to_bits() >> FRACTION_BITS) as i32 - (f64::MAX_EXP - 1);
    let fraction = f64::from_bits(x.to_bits() & ((1 << FRACTION_BITS) - 1) | 1f64.to_bits()) - 1.0;
    f64::from(exponent) + fraction + BULGE * fraction * (1.0 - fraction)
}

/// Each label of two sorted lists, and whether both have it.
pub(super) fn union<'a>(
    mut first: &'a [Label],
    mut second: &'a [Label],
) -> impl Iterator<Item = (Label, bool)> + 'a {
    std::iter::from_fn(move || {
        let label = *first.first().into_iter().chain(second.first()).min()?;
        let (in_first, in_second) = (first.first() == Some(&label), second.first() == Some(&label));
        first = &first[usize::from(in_first)..];
        second = &second[usize::from(in_second)..];
        Some((label, in_first && in_second))
    })
}

/// An order of contraction, whole or in the making. Children come before their parents.
#[derive(Clone, Debug)]
pub(super) struct Tree {
    /// The sorted labels of each node.
    pub(super) labels: Vec<Vec<Label>>,
    pub(super) pairs: Vec<Pair>,
}

/// A tree that grows by one pair at a time.
pub(super) struct TreeBuilder {
    pub(super) tree: Tree,
    /// For each label, the uncontracted nodes that have it, with the output as one more.
    uses: Vec<usize>,
}

impl TreeBuilder {
    pub(super) fn new(network: &Network) -> Self {
        let mut uses: Vec<_> = network.is_output.iter().map(|&is| usize::from(is)).collect();
        network.factors.iter().flatten().for_each(|&label| uses[label] += 1);
        Self { tree: Tree { labels: network.factors.clone(), pairs: vec![] }, uses }
    }

    /// The labels that the product of `pair` would keep.
    pub(super) fn result(&self, [a, b]: Pair) -> impl Iterator<Item = Label> + '_ {
        let labels = union(&self.tree.labels[a], &self.tree.labels[b]);
        labels.filter(|&(label, both)| !both || self.uses[label] > 2).map(|(label, _)| label)
    }

    pub(super) fn contract(&mut self, pair: Pair) -> usize {
        let result = self.result(pair).collect();
        for (label, both) in union(&self.tree.labels[pair[0]], &self.tree.labels[pair[1]]) {
            self.uses[label] -= usize::from(both);
        }
        self.tree.pairs.push(pair);
        self.tree.labels.push(result);
        self.tree.root()
    }
}

impl Tree {
    pub(super) fn new(network: &Network, pairs: impl IntoIterator<Item = Pair>) -> Self {
        let mut growth = TreeBuilder::new(network);
        for pair in pairs {
            growth.contract(pair);
        }
        growth.tree
    }

    /// As [`new`](Self::new), unless a result is [`HUGE`].
    pub(super) fn bounded(network: &Network, pairs: Vec<Pair>) -> Option<Self> {
        let mut growth = TreeBuilder::new(network);
        let is_bounded = |pair| {
            let node = growth.contract(pair);
            growth.tree.size(network, node) < HUGE
        };
        pairs.into_iter().all(is_bounded).then_some(growth.tree)
    }

    pub(super) fn factor_count(&self) -> usize {
        self.labels.len() - self.pairs.len()
    }

    pub(super) fn root(&self) -> usize {
        self.labels.len() - 1
    }

    /// The nodes that are not factors.
    pub(super) fn products(&self) -> std::ops::Range<usize> {
        self.factor_count()..self.labels.len()
    }

    pub(super) fn children(&self, node: usize) -> Option<Pair> {
        Some(self.pairs[node.checked_sub(self.factor_count())?])
    }

    pub(super) fn size(&self, network: &Network, node: usize) -> f64 {
        network.size(self.labels[node].iter().copied())
    }

    /// The labels of the step that makes `node`; none for a factor.
    pub(super) fn step_labels(&self, node: usize) -> impl Iterator<Item = Label> + '_ {
        let pair = self.children(node).into_iter();
        pair.flat_map(|[a, b]| union(&self.labels[a], &self.labels[b])).map(|(label, _)| label)
    }

    /// Whether the step that makes `node` sums a label.
    pub(super) fn sums(&self, node: usize) -> bool {
        self.step_labels(node).count() > self.labels[node].len()
    }

    /// The product of the step's extents, doubled if it sums.
    pub(super) fn step_flops(&self, network: &Network, node: usize) -> f64 {
        network.size(self.step_labels(node)) * if self.sums(node) { 2.0 } else { 1.0 }
    }

    pub(super) fn flops(&self, network: &Network) -> f64 {
        self.products().map(|node| self.step_flops(network, node)).sum()
    }

    /// The elements of the largest product but the root.
    pub(super) fn largest_intermediate(&self, network: &Network) -> f64 {
        let intermediates = self.products().start..self.root();
        intermediates.map(|node| self.size(network, node)).fold(0.0, f64::max)
    }

    /// The same tree, numbered so that few large results wait at any time. The numbering that it had
    /// makes no difference, so a plan's order gives that plan again.
    pub(super) fn frugal(self, network: &Network) -> Self {
        let mut tree = self;
        // For each node: its size, the most that is alive while it is being made, and its first factor.
        let mut needs: Vec<_> = (0..tree.factor_count()).map(|it| (0.0, 0.0f64, it)).collect();
        for index in 0..tree.pairs.len() {
            let size = tree.size(network, needs.len());
            let pair = &mut tree.pairs[index];
            pair.sort_by_key(|&node| (Cost(needs[node].0 - needs[node].1), needs[node].2));
            let [(first, first_peak, a), (second, second_peak, b)] = pair.map(|node| needs[node]);
            let peak = first_peak.max(first + second_peak).max(first + second + size);
            needs.push((size, peak, a.min(b)));
        }
        tree.depth_first()
    }

    /// Renumbers the products depth first. Beforehand only the root need be in its place.
    pub(super) fn depth_first(mut self) -> Self {
        let mut visits = Vec::with_capacity(self.pairs.len());
        let mut stack = vec![self.root()];
        while let Some(node) = stack.pop() {
            if let Some(pair) = self.children(node) {
                visits.push((node, pair));
                stack.extend(pair);
            }
        }
        let mut numbers: Vec<usize> = (0..self.labels.len()).collect();
        let factors = self.factor_count();
        let mut products = self.labels.split_off(factors);
        self.pairs.clear();
        for (node, pair) in visits.into_iter().rev() {
            numbers[node] = self.labels.len();
            self.labels.push(std::mem::take(&mut products[node - factors]));
            self.pairs.push(pair.map(|child| numbers[child]));
        }
        self
    }
}

/// A cost that can be a key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cost(pub(super) f64);

impl Ord for Cost {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Cost {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cost {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cost {}
