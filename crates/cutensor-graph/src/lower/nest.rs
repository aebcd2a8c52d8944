//! An op, fused or not, as one loop nest.

use cutensor::Result;
use cutensor_core::program::{Instruction, Store, Value};

use super::draft::builder;
use super::scalar::Emitter;
use super::{Draft, Formula, LabelledSlot, Lowerer};
use crate::Op;
use crate::check::operand::{Operand, RowChoice, overlap};
use crate::check::region::{Part, Region, writer};
use crate::check::tensors::TensorId;
use crate::mistake::Mistake;

/// A result that reaches memory.
struct Output {
    part: usize,
    result: usize,
    place: Operand,
}

impl Lowerer<'_> {
    pub(super) fn nest(&mut self, op: &Op, parts: &[Part<'_>]) -> Result<()> {
        let written: Vec<_> = op.writes().into_iter().map(|name| self.tensors.id(name)).collect();
        let region =
            Region::new(parts, self.tensors, &|id| written.contains(&id)).map_err(Mistake::Rule)?;
        let mut outputs = Vec::new();
        for (part, Part { node, .. }) in parts.iter().enumerate() {
            let stored =
                node.writes.iter().enumerate().filter(|(_, write)| written.contains(&write.tensor));
            outputs.extend(stored.map(|(result, write)| Output {
                part,
                result,
                place: write.clone(),
            }));
        }
        let mut draft = self.draft_of(op, parts, &region, &outputs)?;

        let mut staged = Vec::new();
        for (index, output) in outputs.iter_mut().enumerate() {
            let place = &output.place.slot;
            let mut needs_stage = output.place.rows.is_some() && !region.bounds.is_empty();
            for (input, read) in
                draft.inputs.iter().enumerate().filter(|(_, it)| overlap(&it.slot, place))
            {
                needs_stage |= read.slot.byte_offset() != place.byte_offset()
                    || !region.bounds.is_empty()
                    || !draft.work()?.allows_in_place(input, index);
            }
            if needs_stage {
                let stand_in = self.stage(&output.place)?;
                staged.push((
                    stand_in.clone(),
                    std::mem::replace(&mut output.place, stand_in),
                    parts[output.part],
                ));
            }
        }
        if !staged.is_empty() {
            draft = self.draft_of(op, parts, &region, &outputs)?;
        }
        self.drafts.push(draft);
        staged.iter().try_for_each(|(from, to, part)| self.copy(from, to, part.op, part.node))
    }

    fn draft_of(
        &self,
        op: &Op,
        parts: &[Part<'_>],
        region: &Region,
        outputs: &[Output],
    ) -> Result<Draft> {
        let label = |part: usize, operand: &Operand| LabelledSlot {
            slot: operand.slot.clone(),
            modes: region.modes(part, &operand.axes),
        };
        let mut inputs: Vec<LabelledSlot> = Vec::new();
        let mut input = |labelled: LabelledSlot| {
            inputs.iter().position(|known| *known == labelled).unwrap_or_else(|| {
                inputs.push(labelled);
                inputs.len() - 1
            })
        };
        let mut sources = Vec::with_capacity(parts.len());
        for (index, part) in parts.iter().enumerate() {
            let source = |read: &Operand| match writer(&parts[..index], read.tensor) {
                Some((producer, _)) => {
                    let mut results = parts[producer].node.writes.iter();
                    let result = results.position(|write| write.tensor == read.tensor);
                    Source::Result(producer, result.expect("the part writes the tensor"))
                }
                None => Source::Input(input(label(index, read))),
            };
            sources.push(part.node.reads.iter().map(source).collect::<Vec<_>>());
        }
        let mut parameter = |id: TensorId| {
            input(LabelledSlot { slot: self.tensors[id].slot.clone(), modes: vec![] })
        };
        let row_input = |output: &Output| match output.place.rows {
            Some(RowChoice::Parameter(id)) => Some(parameter(id)),
            _ => None,
        };
        let row_inputs: Vec<_> = outputs.iter().map(row_input).collect();
        for (part, sources) in parts.iter().zip(&mut sources) {
            sources.extend(part.node.row_bound.map(|id| Source::Input(parameter(id))));
        }

        let mut emitter = Emitter { builder: builder(&inputs), counters: vec![] };
        let mut loads = Vec::with_capacity(inputs.len());
        for (index, input) in inputs.iter().enumerate() {
            // An indexed input has no value until its gather, which takes the input's number.
            loads.push(if input.is_indexed() {
                index
            } else {
                emitter.push(Instruction::Load(index))?
            });
        }
        let mut results: Vec<Vec<Value>> = Vec::with_capacity(parts.len());
        for (index, (&part, sources)) in parts.iter().zip(sources).enumerate() {
            let value = |source| match source {
                Source::Input(input) => loads[input],
                Source::Result(producer, result) => results[producer][result],
            };
            let operands: Vec<_> = sources.into_iter().map(value).collect();
            results.push(emitter.part(part, &operands, &|axis| region.mode(index, axis))?);
        }
        let stores =
            outputs.iter().zip(row_inputs).enumerate().map(|(index, (output, row))| Store {
                output: index,
                value: results[output.part][output.result],
                row: row.map(|input| loads[input]),
            });
        let program = emitter.builder.finish(stores.collect())?;
        let outputs = outputs.iter().map(|output| label(output.part, &output.place)).collect();
        let formula = Formula::Program {
            kind: op.sym.name(),
            program,
            counters: emitter.counters,
            keeps_greatest: false,
        };
        let draft =
            self.draft(formula, inputs, outputs, self.limits(region.bounds.iter().copied()));
        Ok(Draft { reduced: region.reduced.clone(), ..draft })
    }
}

/// Where a part finds an operand.
enum Source {
    Input(usize),
    /// This part, and this one of its results.
    Result(usize, usize),
}
