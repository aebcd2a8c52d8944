//! An op, fused or not, as one loop nest.

use cutensor::{Mode, Result};
use cutensor_core::lowering::{Slot, Step};
use cutensor_core::nest::{NestOperand, NestSpec};
use cutensor_core::program::{Instruction, Program, ProgramBuilder, Store, Value};
use cutensor_core::work::Work;

use super::Lowerer;
use super::scalar::Emitter;
use crate::Op;
use crate::mistake::Mistake;
use crate::node::{Operand, RowChoice, overlap};
use crate::region::{Part, Region, writer};

/// A tensor of a nest.
#[derive(Clone, PartialEq)]
struct Labelled {
    slot: Slot,
    /// If there is one fewer than the slot has axes, its first axis is indexed.
    modes: Vec<Mode>,
}

impl Labelled {
    fn is_indexed(&self) -> bool {
        self.modes.len() < self.slot.tensor().rank()
    }

    fn operand(&self) -> Result<NestOperand> {
        let tensor = self.slot.tensor().clone();
        match self.is_indexed() {
            true => NestOperand::indexed(tensor, 0, &self.modes),
            false => NestOperand::new(tensor, &self.modes),
        }
    }
}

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
        let mut step = self.step(op, parts, &region, &outputs)?;

        let mut staged = Vec::new();
        for (index, output) in outputs.iter_mut().enumerate() {
            let is_hazard = |(input, read): (usize, &Slot)| {
                let is_in_place = || {
                    read.byte_offset() == output.place.slot.byte_offset()
                        && step.work.allows_in_place(input, index)
                };
                overlap(read, &output.place.slot) && !is_in_place()
            };
            if step.inputs.iter().enumerate().any(is_hazard) {
                let stand_in = self.stage(&output.place)?;
                staged
                    .push((stand_in.slot.clone(), std::mem::replace(&mut output.place, stand_in)));
            }
        }
        if !staged.is_empty() {
            step = self.step(op, parts, &region, &outputs)?;
        }
        self.push_nest(step);
        staged.iter().try_for_each(|(from, to)| self.copy(from, &to.slot, to.rows))
    }

    /// Copies `from` to `to`, or to the row of it that `rows` chooses.
    pub(super) fn copy(&mut self, from: &Slot, to: &Slot, rows: Option<RowChoice>) -> Result<()> {
        let modes: Vec<_> = (0..from.tensor().rank() as Mode).collect();
        let mut inputs = vec![Labelled { slot: from.clone(), modes: modes.clone() }];
        inputs.extend(self.parameter(rows));
        let mut builder = builder(&inputs);
        let value = builder.push(Instruction::Load(0))?;
        let row = (inputs.len() > 1).then(|| builder.push(Instruction::Load(1))).transpose()?;
        let program = builder.finish(vec![Store { output: 0, value, row }])?;
        let outputs = vec![Labelled { slot: to.clone(), modes }];
        self.push_nest(bind("Copy", program, inputs, outputs, vec![], vec![])?);
        Ok(())
    }

    fn parameter(&self, rows: Option<RowChoice>) -> Option<Labelled> {
        let Some(RowChoice::Parameter(id)) = rows else { return None };
        Some(Labelled { slot: self.tensors[id].slot.clone(), modes: vec![] })
    }

    fn step(
        &self,
        op: &Op,
        parts: &[Part<'_>],
        region: &Region,
        outputs: &[Output],
    ) -> Result<Step> {
        let label = |part: usize, operand: &Operand| Labelled {
            slot: operand.slot.clone(),
            modes: region.modes(part, &operand.axes),
        };
        let mut inputs: Vec<Labelled> = Vec::new();
        let mut input = |labelled: Labelled| {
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
        let row_inputs: Vec<_> = outputs
            .iter()
            .map(|output| self.parameter(output.place.rows).map(&mut input))
            .collect();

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
        bind(op.sym.name(), program, inputs, outputs, region.reduced.clone(), emitter.counters)
    }
}

/// Where a part finds an operand.
enum Source {
    Input(usize),
    /// This part, and this one of its results.
    Result(usize, usize),
}

fn builder(inputs: &[Labelled]) -> ProgramBuilder {
    let dtypes: Vec<_> = inputs.iter().map(|input| input.slot.tensor().dtype()).collect();
    ProgramBuilder::new(&dtypes, &[])
}

fn bind(
    kind: &'static str,
    program: Program,
    inputs: Vec<Labelled>,
    outputs: Vec<Labelled>,
    reduced: Vec<Mode>,
    counters: Vec<Mode>,
) -> Result<Step> {
    let operands =
        |tensors: &[Labelled]| tensors.iter().map(Labelled::operand).collect::<Result<_>>();
    let spec = NestSpec {
        program,
        inputs: operands(&inputs)?,
        outputs: operands(&outputs)?,
        reduced,
        counters,
    };
    let slots = |tensors: Vec<Labelled>| tensors.into_iter().map(|tensor| tensor.slot).collect();
    Ok(Step::new(Work::program(kind, spec.build()?), slots(inputs), slots(outputs), vec![]))
}
