//! From the moves of a sweep to steps. Every slice adds to the whole of the gradients, so all cuts count
//! as summed.

use std::collections::HashMap;

use super::super::steps::{ONE, Operands, PlacedOperand, Writer};
use super::super::zero_fill;
use super::sweep::{Move, Read, Sweep, Temporary, Tensor};
use crate::lowering::{Candidate, Cut, Phase, RunCondition, Signature, Slicing, Step};
use crate::{Result, UnaryOp};

struct Steps<'a> {
    sweep: &'a Sweep<'a>,
    operands: &'a Operands<'a>,
    writer: Writer<'a>,
    /// The gradient of each wanted factor.
    gradients: HashMap<usize, PlacedOperand>,
    /// Each temporary, as it was last made.
    temporaries: Vec<Option<PlacedOperand>>,
    steps: Vec<Step>,
}

pub(super) fn candidate(
    sweep: &Sweep<'_>,
    operands: &Operands<'_>,
    wanted: &[usize],
    signature: &Signature,
) -> Result<Candidate> {
    let (operation, writer) = (sweep.slicer.problem.operation, Writer::new(sweep.slicer, operands));
    let temporaries = vec![None; sweep.temporaries.len()];
    let mut steps =
        Steps { sweep, operands, writer, gradients: HashMap::new(), temporaries, steps: vec![] };
    for (output, &factor) in wanted.iter().enumerate() {
        let whole = signature.output(output);
        let (slot, modes) = whole.diagonal(operation.inputs()[factor].modes())?;
        if modes.len() < whole.tensor().rank() || sweep.adds_in_place(factor) {
            steps.steps.push(zero_fill(operation, whole)?);
        }
        steps.gradients.insert(factor, PlacedOperand::new(slot, &modes));
    }
    let variants = steps.writer.variants();
    steps.write(Phase::Once)?;
    for &short_pieces in &variants {
        steps.writer.short_pieces = short_pieces;
        steps.write(Phase::Each)?;
    }
    // Whichever variant the last slice is of, the same steps finish what does not repeat.
    let before = steps.steps.len();
    steps.write(Phase::Last)?;
    let Steps { writer, mut steps, .. } = steps;
    let last = steps.split_off(before);
    for short_pieces in variants {
        let condition = RunCondition { phase: Phase::Last, short_pieces };
        steps.extend(last.iter().map(|step| Step { condition, ..step.clone() }));
    }
    let candidate = writer.finish(steps);
    let cuts: Vec<_> = candidate.slicing.cuts().map(|cut| Cut { is_summed: true, ..cut }).collect();
    Ok(Candidate { slicing: Slicing::new(&cuts).expect("the cuts are the slicer's"), ..candidate })
}

impl Steps<'_> {
    fn write(&mut self, phase: Phase) -> Result<()> {
        let problem = self.sweep.slicer.problem;
        for Move { scale, factors, result, accumulates, .. } in
            self.sweep.moves.iter().filter(|it| it.phase == phase)
        {
            if let (&Tensor::Temporary(number), false) = (result, accumulates) {
                let Temporary { node, is_whole } = self.sweep.temporaries[number];
                let length =
                    |it| if is_whole { problem.extents[it] } else { self.writer.length(it) };
                // Numbering by step gives each variant temporaries of its own.
                self.temporaries[number] =
                    Some(self.writer.temporary(self.steps.len(), node, length)?);
            }
            let result = self.operand((*result).into(), phase)?;
            let factors =
                factors.iter().map(|&it| self.operand(it, phase)).collect::<Result<Vec<_>>>()?;
            let step = match factors.is_empty() {
                true => zero_fill(problem.operation, result.slot),
                false => self.operands.step(
                    *scale,
                    &factors,
                    accumulates.then_some((ONE, &result)),
                    &result,
                ),
            };
            let condition = RunCondition { phase, short_pieces: self.writer.short_pieces };
            self.steps.push(Step { condition, ..step? });
        }
        Ok(())
    }

    fn operand(&self, Read { tensor, is_conjugated }: Read, phase: Phase) -> Result<PlacedOperand> {
        let part = |whole: &PlacedOperand| {
            if phase == Phase::Each { self.writer.piece(whole) } else { Ok(whole.clone()) }
        };
        let mut operand = match tensor {
            Tensor::Cotangent => part(&self.operands.output)?,
            Tensor::Factor(node) => self.writer.factor(node)?,
            Tensor::Gradient(node) => part(&self.gradients[&node])?,
            Tensor::Temporary(number) => {
                let made = self.temporaries[number].as_ref().expect("it is made before it is read");
                if self.sweep.temporaries[number].is_whole { part(made)? } else { made.clone() }
            }
        };
        if is_conjugated && operand.slot.tensor().dtype().is_complex() {
            operand.unary = if operand.unary == UnaryOp::Conjugate {
                UnaryOp::Identity
            } else {
                UnaryOp::Conjugate
            };
        }
        Ok(operand.squeezed())
    }
}
