//! From a sliced tree to steps.

use std::collections::HashMap;

use super::layout::layouts;
use super::order;
use super::slicer::Slicer;
use super::tree::Label;
use crate::lowering::{
    Buffer, Candidate, Coefficient, Cut, Phase, RunCondition, SliceSummary, Slicing, Slot, Step,
};
use crate::work::Work;
use crate::{
    Mode, OperandDescriptor, OperationDescriptor, Result, Scalar, TensorDescriptor, UnaryOp,
};

pub(super) const ONE: Coefficient = Coefficient::Constant(Scalar::ONE);
pub(super) const ALPHA: Coefficient = Coefficient::Argument(0);
const BETA: Coefficient = Coefficient::Argument(1);

/// An operand and its memory.
#[derive(Clone)]
pub(super) struct PlacedOperand {
    pub(super) slot: Slot,
    pub(super) modes: Vec<Mode>,
    pub(super) unary: UnaryOp,
}

impl PlacedOperand {
    pub(super) fn new(slot: Slot, modes: &[Mode]) -> Self {
        Self { slot, modes: modes.into(), unary: UnaryOp::Identity }
    }

    fn descriptor(&self) -> Result<OperandDescriptor> {
        Ok(OperandDescriptor::new(self.slot.tensor().clone(), &self.modes)?.with_unary(self.unary))
    }

    /// Drops the axes of extent 1, which would count as summed.
    pub(super) fn squeezed(self) -> Self {
        let axes = self.modes.iter().zip(self.slot.tensor().extents());
        let (modes, extents): (Vec<Mode>, Vec<usize>) =
            axes.filter(|&(_, &extent)| extent != 1).unzip();
        match (modes.len() < self.modes.len()).then(|| self.slot.reshape(&extents)).flatten() {
            Some(slot) => Self { slot, modes, ..self },
            None => self,
        }
    }
}

/// The tensors of an operation.
pub(super) struct Operands<'a> {
    operation: &'a OperationDescriptor,
    pub(super) factors: Vec<PlacedOperand>,
    addend: Option<PlacedOperand>,
    pub(super) output: PlacedOperand,
}

impl<'a> Operands<'a> {
    pub(super) fn new(operation: &'a OperationDescriptor, output: Slot) -> Self {
        let operand = |(index, input): (usize, &OperandDescriptor)| {
            let slot = Slot::whole(Buffer::Input(index), input.tensor().clone());
            PlacedOperand { unary: input.unary(), ..PlacedOperand::new(slot, input.modes()) }
        };
        let mut factors: Vec<_> = operation.inputs().iter().enumerate().map(operand).collect();
        let addend = operation.addend().and_then(|_| factors.pop());
        Self {
            operation,
            factors,
            addend,
            output: PlacedOperand::new(output, operation.output_modes()),
        }
    }

    /// The inputs are the cotangent, which stands for the output, and then the factors.
    pub(super) fn of_gradients(operation: &'a OperationDescriptor, cotangent: Slot) -> Self {
        let mut operands = Self::new(operation, cotangent);
        for (input, factor) in (1..).zip(&mut operands.factors) {
            factor.slot = Slot::whole(Buffer::Input(input), factor.slot.tensor().clone());
        }
        operands
    }

    pub(super) fn with_distinct_output_modes(mut self) -> Self {
        self.output.modes = (0..).take(self.output.slot.tensor().rank()).collect();
        self
    }

    /// `output` = `alpha`·Σ Π `factors` + `addend`.
    pub(super) fn step(
        &self,
        alpha: Coefficient,
        factors: &[PlacedOperand],
        addend: Option<(Coefficient, &PlacedOperand)>,
        output: &PlacedOperand,
    ) -> Result<Step> {
        let (beta, addend) = addend.unzip();
        let operation = OperationDescriptor::sum_product(
            factors.iter().map(PlacedOperand::descriptor).collect::<Result<_>>()?,
            addend.map(PlacedOperand::descriptor).transpose()?,
            output.slot.tensor().clone(),
            &output.modes,
            self.operation.compute_type(),
        )?;
        let inputs = factors.iter().chain(addend).map(|operand| operand.slot.clone()).collect();
        let scalars = [alpha].into_iter().chain(beta).collect();
        Ok(Step::new(Work::operation(operation)?, inputs, vec![output.slot.clone()], scalars))
    }

    /// The output = α·Σ Π `factors` + β·C.
    pub(super) fn result(&self, factors: &[PlacedOperand]) -> Result<Step> {
        self.step(ALPHA, factors, self.addend.as_ref().map(|addend| (BETA, addend)), &self.output)
    }

    /// The output = β·C: the sum of no terms. An empty factor stands for them.
    pub(super) fn result_of_nothing(&self) -> Result<Step> {
        let unused = (0..).find(|mode| !self.output.modes.contains(mode)).unwrap_or_default();
        let empty = TensorDescriptor::contiguous(&[0], self.operation.arithmetic_type())?;
        let nothing =
            PlacedOperand::new(Slot::whole(Buffer::Temporary(usize::MAX), empty), &[unused]);
        self.step(ONE, &[nothing], self.addend.as_ref().map(|addend| (BETA, addend)), &self.output)
    }
}

pub(super) fn candidate(slicer: &Slicer<'_>, operands: &Operands<'_>) -> Result<Candidate> {
    let (mut writer, repeats) = (Writer::new(slicer, operands), slicer.repeats());
    for node in slicer.made().filter(|&node| !repeats[node]) {
        writer.make(node, Phase::Once)?;
    }
    for short_pieces in writer.variants() {
        writer.short_pieces = short_pieces;
        for node in slicer.made().filter(|&node| repeats[node]) {
            writer.make(node, Phase::Each)?;
        }
    }
    let steps = std::mem::take(&mut writer.steps);
    Ok(writer.finish(steps))
}

pub(super) struct Writer<'a> {
    pub(super) slicer: &'a Slicer<'a>,
    operands: &'a Operands<'a>,
    layouts: Vec<Vec<Label>>,
    cuts: Vec<(Label, Cut)>,
    /// The ragged cuts for whose last piece the steps are being written.
    pub(super) short_pieces: u64,
    /// The temporary of each node that a step has made.
    results: HashMap<usize, PlacedOperand>,
    steps: Vec<Step>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(slicer: &'a Slicer<'a>, operands: &'a Operands<'a>) -> Self {
        let (layouts, cuts) = (layouts(slicer), slicer.cuts());
        Self {
            slicer,
            operands,
            layouts,
            cuts,
            short_pieces: 0,
            results: HashMap::new(),
            steps: vec![],
        }
    }

    /// Each set of ragged cuts that may be at their last piece. With no cuts there is none.
    pub(super) fn variants(&self) -> Vec<u64> {
        let mut variants = if self.cuts.is_empty() { vec![] } else { vec![0] };
        for (index, _) in self.cuts.iter().enumerate().filter(|(_, (_, cut))| cut.is_ragged) {
            variants.extend(variants.clone().into_iter().map(|bits: u64| bits | 1 << index));
        }
        variants
    }

    pub(super) fn finish(&self, steps: Vec<Step>) -> Candidate {
        let Slicer { problem, tree, lengths, .. } = self.slicer;
        let slicing = Slicing::new(&self.cuts.iter().map(|&(_, cut)| cut).collect::<Vec<_>>())
            .expect("the slicer keeps the slices countable");
        let why =
            if slicing.count() > 1 { format!("{} slices", slicing.count()) } else { String::new() };
        let order = order::from_pairs(&problem.as_written(&tree.pairs));
        let modes = self.cuts.iter().map(|&(it, _)| (problem.modes[it], lengths[it]));
        let summary = SliceSummary { modes: modes.collect(), ..SliceSummary::default() };
        Candidate { slicing, summary, order, ..Candidate::new(why, steps) }
    }

    fn make(&mut self, node: usize, phase: Phase) -> Result<()> {
        if self.scaled_codes(node).is_some() {
            return Ok(());
        }
        let operands = match self.slicer.tree.children(node) {
            Some(pair) => {
                let sides =
                    pair.map(|child| self.scaled_codes(child).map_or(vec![child], Vec::from));
                sides
                    .concat()
                    .into_iter()
                    .map(|child| self.operand(child))
                    .collect::<Result<_>>()?
            }
            None => vec![self.factor(node)?],
        };
        if node == self.slicer.tree.root() {
            return self.make_output(&operands, phase);
        }
        // Numbering by step gives each variant temporaries of its own.
        let result = self.temporary(self.steps.len(), node, |label| self.length(label))?;
        self.push_product(phase, node, self.operands.step(ONE, &operands, None, &result)?);
        self.results.insert(node, result);
        Ok(())
    }

    /// The children of `node`, if it only scales codes. The step that uses it then reads both instead.
    fn scaled_codes(&self, node: usize) -> Option<[usize; 2]> {
        let Slicer { tree, problem, .. } = self.slicer;
        let pair = tree.children(node).filter(|_| node != tree.root() && !tree.sums(node))?;
        let [first, second] =
            pair.map(|child| problem.factor(child).filter(|_| !problem.sums_alone[child]));
        (first?.scales(second?) || second?.scales(first?)).then_some(pair)
    }

    fn make_output(&mut self, operands: &[PlacedOperand], phase: Phase) -> Result<()> {
        let window = Operands {
            operation: self.operands.operation,
            factors: vec![],
            addend: self.operands.addend.as_ref().map(|addend| self.piece(addend)).transpose()?,
            output: self.piece(&self.operands.output)?,
        };
        let (first, last) =
            if phase == Phase::Once { (phase, phase) } else { (Phase::First, Phase::Last) };
        let root = self.slicer.tree.root();
        let adds_slices = self.cuts.iter().any(|(_, cut)| cut.is_summed);
        if self.slicer.has_accumulator() {
            let sum = self.accumulator()?;
            self.push_product(first, root, window.step(ONE, operands, None, &sum)?);
            if adds_slices {
                self.push_product(
                    Phase::Later,
                    root,
                    window.step(ONE, operands, Some((ONE, &sum)), &sum)?,
                );
            }
            self.push(last, window.result(&[sum])?);
        } else {
            self.push_product(first, root, window.result(operands)?);
            if adds_slices {
                let sum = &window.output;
                self.push_product(
                    Phase::Later,
                    root,
                    window.step(ALPHA, operands, Some((ONE, sum)), sum)?,
                );
            }
        }
        if self.cuts.iter().any(|(_, cut)| !cut.is_summed) {
            self.push(Phase::Idle, window.result_of_nothing()?);
        }
        Ok(())
    }

    /// A sum that is cut down to one term still counts as one, since the slices are added up instead.
    /// Otherwise slicing would seem to save operations.
    fn push_product(&mut self, phase: Phase, node: usize, mut step: Step) {
        let tree = &self.slicer.tree;
        if phase != Phase::Once && tree.sums(node) {
            let points: u128 = tree.step_labels(node).map(|it| self.length(it) as u128).product();
            step.work = step.work.costing(2 * points);
        }
        self.push(phase, step);
    }

    fn push(&mut self, phase: Phase, step: Step) {
        let condition = RunCondition { phase, short_pieces: self.short_pieces };
        self.steps.push(Step { condition, ..step });
    }

    fn operand(&self, node: usize) -> Result<PlacedOperand> {
        match self.results.get(&node) {
            Some(result) => Ok(result.clone().squeezed()),
            None => self.factor(node),
        }
    }

    pub(super) fn factor(&self, node: usize) -> Result<PlacedOperand> {
        Ok(self.piece(&self.operands.factors[self.slicer.problem.inputs[node]])?.squeezed())
    }

    pub(super) fn temporary(
        &self,
        number: usize,
        node: usize,
        length: impl Fn(Label) -> usize,
    ) -> Result<PlacedOperand> {
        let axes = self.layouts[node]
            .iter()
            .map(|&label| (self.slicer.problem.modes[label], length(label)));
        let (modes, extents): (Vec<_>, Vec<_>) = axes.unzip();
        let tensor =
            TensorDescriptor::contiguous(&extents, self.operands.operation.arithmetic_type())?;
        Ok(PlacedOperand::new(Slot::whole(Buffer::Temporary(number), tensor), &modes))
    }

    /// All variants share it, since the slices of one window may be of several.
    fn accumulator(&self) -> Result<PlacedOperand> {
        let root = self.slicer.tree.root();
        let mut sum = self.temporary(usize::MAX - 1, root, |label| self.slicer.lengths[label])?;
        for (axis, &label) in self.layouts[root].iter().enumerate() {
            sum.slot = sum.slot.narrow(axis, 0, self.length(label))?;
        }
        Ok(sum)
    }

    /// The length of the current piece of `label`.
    pub(super) fn length(&self, label: Label) -> usize {
        let full = self.slicer.lengths[label];
        match self.cuts.iter().position(|&(own, _)| own == label) {
            Some(index) if self.is_short(index) => self.slicer.problem.extents[label] % full,
            _ => full,
        }
    }

    fn is_short(&self, cut: usize) -> bool {
        self.short_pieces >> cut & 1 == 1
    }

    /// The part of an argument that belongs to the current slice.
    pub(super) fn piece(&self, whole: &PlacedOperand) -> Result<PlacedOperand> {
        let problem = self.slicer.problem;
        let mut piece = whole.clone();
        for (index, &(label, _)) in self.cuts.iter().enumerate() {
            let (extent, length) = (problem.extents[label], self.length(label));
            for (axis, &mode) in whole.modes.iter().enumerate() {
                if mode == problem.modes[label] && whole.slot.tensor().extents()[axis] == extent {
                    piece.slot = match self.is_short(index) {
                        true => piece.slot.narrow(axis, extent - length, length)?,
                        false => piece.slot.moving(axis, length, extent / length, index)?,
                    };
                }
            }
        }
        Ok(piece)
    }
}
