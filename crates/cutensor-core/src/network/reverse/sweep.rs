//! The way back through a sliced tree, as moves that are cheap to list and to price.
//!
//! A node's *adjoint* here is the conjugate of its gradient, so that it is the parent's adjoint times the
//! sibling's plain value. Values are made when an adjoint first needs them.

use std::collections::BTreeMap;

use super::super::slicer::Slicer;
use super::super::steps::{ALPHA, ONE};
use crate::UnaryOp;
use crate::launch::WORKSPACE_ALIGNMENT;
use crate::lowering::{Coefficient, Phase};

#[derive(Clone, Copy)]
pub(super) enum Tensor {
    Cotangent,
    Factor(usize),
    Gradient(usize),
    /// By its position among the sweep's.
    Temporary(usize),
}

/// A tensor as a factor of a product.
#[derive(Clone, Copy)]
pub(super) struct Read {
    pub(super) tensor: Tensor,
    pub(super) is_conjugated: bool,
}

impl From<Tensor> for Read {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, is_conjugated: false }
    }
}

/// A tensor with the labels of a node.
pub(super) struct Temporary {
    pub(super) node: usize,
    /// Whether all slices add to it. Otherwise it is of one slice.
    pub(super) is_whole: bool,
}

/// Writes the product of `factors`, which is zero if there are none.
pub(super) struct Move {
    pub(super) phase: Phase,
    pub(super) scale: Coefficient,
    pub(super) factors: Vec<Read>,
    pub(super) result: Tensor,
    pub(super) accumulates: bool,
    /// In one run.
    flops: f64,
}

/// A tensor, and the scalar that it has yet to be multiplied by.
type Adjoint = (Read, Coefficient);

pub(super) struct Sweep<'a> {
    pub(super) slicer: &'a Slicer<'a>,
    /// Those that run once come first, and those that run last come last.
    pub(super) moves: Vec<Move>,
    pub(super) temporaries: Vec<Temporary>,
    is_sliced: bool,
    checkpoints: &'a [bool],
    repeats: Vec<bool>,
    /// Whether a wanted factor is at or below each node.
    is_wanted: Vec<bool>,
    /// The adjoints that all slices add to: of nodes that do not repeat, and of narrow gradients.
    sums: BTreeMap<usize, Tensor>,
    /// Each node's value, if it is at hand.
    values: Vec<Option<Tensor>>,
}

impl<'a> Sweep<'a> {
    /// Values below a checkpoint are forgotten once it is made. With no `checkpoints` all are kept.
    pub(super) fn new(slicer: &'a Slicer<'a>, wanted: &[usize], checkpoints: &'a [bool]) -> Self {
        let Slicer { tree, problem, .. } = slicer;
        let is_read = |node: usize| problem.sums_alone.get(node) == Some(&false);
        let mut sweep = Self {
            slicer,
            moves: vec![],
            temporaries: vec![],
            is_sliced: slicer.count() > 1,
            checkpoints,
            repeats: slicer.repeats(),
            is_wanted: vec![false; tree.labels.len()],
            sums: BTreeMap::new(),
            values: (0..=tree.root()).map(|it| is_read(it).then_some(Tensor::Factor(it))).collect(),
        };
        wanted.iter().for_each(|&factor| sweep.is_wanted[factor] = true);
        for (node, pair) in tree.products().zip(&tree.pairs) {
            sweep.is_wanted[node] = pair.iter().any(|&child| sweep.is_wanted[child]);
        }
        let phase = if sweep.is_sliced { Phase::Each } else { Phase::Once };
        let mut adjoint = (Read { tensor: Tensor::Cotangent, is_conjugated: true }, ALPHA);
        if problem.is_broadcast {
            adjoint =
                sweep.product(tree.root(), vec![adjoint.0], ALPHA, phase, sweep.size(tree.root()));
        }
        sweep.descend(tree.root(), adjoint, phase);
        for (node, sum) in std::mem::take(&mut sweep.sums) {
            sweep.descend(node, (sum.into(), ONE), Phase::Last);
        }
        sweep.moves.sort_by_key(|it| it.phase != Phase::Once);
        sweep
    }

    /// The operations of all slices, as if none were short.
    pub(super) fn flops(&self) -> f64 {
        let count = self.slicer.count() as f64;
        self.moves
            .iter()
            .map(|it| it.flops * if it.phase == Phase::Each { count } else { 1.0 })
            .sum()
    }

    /// The most workspace that is alive at once.
    pub(super) fn bytes(&self) -> f64 {
        let (end, loop_start) =
            (self.moves.len(), self.moves.partition_point(|it| it.phase == Phase::Once));
        let mut lives = vec![None; self.temporaries.len()];
        for (time, Move { phase, factors, result, .. }) in self.moves.iter().enumerate() {
            for tensor in factors.iter().map(|read| &read.tensor).chain([result]) {
                let &Tensor::Temporary(number) = tensor else { continue };
                let first = if *phase == Phase::Last { loop_start } else { time };
                let (first, _) = lives[number].unwrap_or((first, time));
                let is_carried =
                    *phase == Phase::Last || *phase == Phase::Each && first < loop_start;
                lives[number] = Some((first, if is_carried { end } else { time }));
            }
        }
        let (Slicer { tree, problem, slice, .. }, mut changes) = (self.slicer, vec![0.0; end + 2]);
        let (element, unit) =
            (problem.operation.arithmetic_type().size() as f64, WORKSPACE_ALIGNMENT as f64);
        for (temporary, (first, last)) in self.temporaries.iter().zip(lives.into_iter().flatten()) {
            let size = tree
                .size(if temporary.is_whole { &problem.network } else { slice }, temporary.node);
            let bytes = (size * element / unit).ceil() * unit;
            (changes[first], changes[last + 1]) =
                (changes[first] + bytes, changes[last + 1] - bytes);
        }
        changes.iter().fold((0.0, 0.0f64), |(alive, peak), it| (alive + it, peak.max(alive + it))).1
    }

    /// Whether slices are added up in the gradient of `factor` itself.
    pub(super) fn adds_in_place(&self, factor: usize) -> bool {
        let operation = self.slicer.problem.operation;
        let is_wide = operation.inputs()[factor].tensor().dtype() == operation.arithmetic_type();
        self.is_sliced && self.repeats[factor] && is_wide
    }

    fn size(&self, node: usize) -> f64 {
        self.slicer.tree.size(&self.slicer.slice, node)
    }

    /// What the step that makes `node` costs, and so each step that takes its adjoint to a child's.
    fn step_flops(&self, node: usize) -> f64 {
        2.0 * self.slicer.slice.size(self.slicer.tree.step_labels(node)).max(self.size(node))
    }

    /// Takes the adjoint of `node` down to the gradients below it, or to the sums at which a slice stops.
    fn descend(&mut self, node: usize, adjoint: Adjoint, phase: Phase) {
        let (Slicer { tree, problem, .. }, mut stack) = (self.slicer, vec![(node, adjoint)]);
        while let Some((node, (adjoint, scale))) = stack.pop() {
            let Some([a, b]) = tree.children(node) else {
                self.gradient(node, vec![adjoint], scale, phase, self.size(node));
                continue;
            };
            for (child, sibling) in [(a, b), (b, a)] {
                if !self.is_wanted[child] {
                    continue;
                }
                let (factors, flops) =
                    (vec![adjoint, self.value(sibling, phase).into()], self.step_flops(node));
                let is_factor = tree.children(child).is_none();
                if phase == Phase::Each
                    && !(self.repeats[child] && (!is_factor || self.adds_in_place(child)))
                {
                    let result = self.sum(child);
                    self.moves.push(Move {
                        phase,
                        scale,
                        factors,
                        result,
                        accumulates: true,
                        flops,
                    });
                } else if is_factor && !problem.sums_alone[child] {
                    self.gradient(child, factors, scale, phase, flops);
                } else {
                    stack.push((child, self.product(child, factors, scale, phase, flops)));
                }
            }
        }
    }

    fn temporary(&mut self, temporary: Temporary) -> Tensor {
        self.temporaries.push(temporary);
        Tensor::Temporary(self.temporaries.len() - 1)
    }

    fn product(
        &mut self,
        node: usize,
        factors: Vec<Read>,
        scale: Coefficient,
        phase: Phase,
        flops: f64,
    ) -> Adjoint {
        let result = self.temporary(Temporary { node, is_whole: false });
        self.moves.push(Move { phase, scale, factors, result, accumulates: false, flops });
        (result.into(), ONE)
    }

    /// The adjoint of `node` that all slices add to. It starts as zeros.
    fn sum(&mut self, node: usize) -> Tensor {
        if !self.sums.contains_key(&node) {
            let (result, phase) = (self.temporary(Temporary { node, is_whole: true }), Phase::Once);
            self.moves.push(Move {
                phase,
                scale: ONE,
                factors: vec![],
                result,
                accumulates: false,
                flops: 0.0,
            });
            self.sums.insert(node, result);
        }
        self.sums[&node]
    }

    /// From a factor's adjoint, which is the product of `factors`, to its gradient. One step does, unless
    /// it would need the conjugate of α or of another operator, or the negative of α.
    fn gradient(
        &mut self,
        node: usize,
        factors: Vec<Read>,
        scale: Coefficient,
        phase: Phase,
        flops: f64,
    ) {
        let operation = self.slicer.problem.operation;
        let unary = |factor: usize| operation.inputs()[factor].unary();
        let is_conjugated =
            operation.arithmetic_type().is_complex() && unary(node) != UnaryOp::Conjugate;
        let has_operator = |read: &Read| matches!(read.tensor, Tensor::Factor(it) if !matches!(unary(it), UnaryOp::Identity | UnaryOp::Conjugate));
        let (has_alpha, is_negated) =
            (matches!(scale, Coefficient::Argument(_)), unary(node) == UnaryOp::Negate);
        if is_conjugated && (has_alpha || factors.iter().any(has_operator))
            || is_negated && has_alpha
        {
            let (adjoint, scale) = self.product(node, factors, scale, phase, flops);
            return self.gradient(node, vec![adjoint], scale, phase, self.size(node));
        }
        self.moves.push(Move {
            phase,
            scale: if is_negated { Coefficient::Constant((-1).into()) } else { scale },
            factors: factors
                .into_iter()
                .map(|read| Read { is_conjugated: read.is_conjugated != is_conjugated, ..read })
                .collect(),
            result: Tensor::Gradient(node),
            accumulates: phase == Phase::Each,
            flops,
        });
    }

    /// The value of `node`, which is made from those at hand if need be.
    fn value(&mut self, node: usize, phase: Phase) -> Tensor {
        let (tree, mut stack, mut missing) = (&self.slicer.tree, vec![node], vec![]);
        while let Some(node) = stack.pop() {
            if self.values[node].is_none() {
                missing.push(node);
                stack.extend(tree.children(node).into_iter().flatten());
            }
        }
        for node in missing.into_iter().rev() {
            let factors = match tree.children(node) {
                Some(pair) => pair.map(|child| self.at_hand(child).into()).into(),
                None => vec![Tensor::Factor(node).into()],
            };
            let phase = if self.repeats[node] { phase } else { Phase::Once };
            let (value, _) = self.product(node, factors, ONE, phase, self.step_flops(node));
            self.values[node] = Some(value.tensor);
            if self.is_checkpoint(node) {
                self.forget_segment(node);
            }
        }
        self.at_hand(node)
    }

    fn at_hand(&self, node: usize) -> Tensor {
        self.values[node].expect("a value is made before its parent's, and forgotten after")
    }

    fn is_checkpoint(&self, node: usize) -> bool {
        self.checkpoints.get(node) == Some(&true)
    }

    /// Forgets the values between a checkpoint and those below it. What runs once, before all slices, is
    /// made no second time.
    fn forget_segment(&mut self, checkpoint: usize) {
        let tree = &self.slicer.tree;
        let mut stack = Vec::from_iter(tree.children(checkpoint).into_iter().flatten());
        while let Some(node) = stack.pop() {
            let may_forget = !self.is_checkpoint(node) && (self.repeats[node] || !self.is_sliced);
            if self.values[node]
                .take_if(|it| may_forget && matches!(it, Tensor::Temporary(_)))
                .is_some()
            {
                stack.extend(tree.children(node).into_iter().flatten());
            }
        }
    }
}
