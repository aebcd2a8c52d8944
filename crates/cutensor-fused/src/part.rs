//! A bound graph, divided into the parts that are each one pass over memory.

use std::cmp::Reverse;

use cutensor_core::Mode;
use cutensor_core::lowering::{Signature, Slot, Step};
use cutensor_core::nest::{NestOperand, NestSpec};
use cutensor_core::program::{Instruction, ProgramBuilder, Store};
use cutensor_core::work::Work;

use crate::Result;
use crate::passes::Traced;

/// The outputs that have one set of extents, and the steps that they need.
pub(crate) struct Part {
    pub(crate) traced: Traced,
    /// For each output of the part's graph, its place in the signature.
    pub(crate) outputs: Vec<usize>,
    pub(crate) extents: Vec<usize>,
    /// For each input of the part's graph, its place in the signature.
    pub(crate) inputs: Vec<usize>,
}

impl Part {
    /// Largest first: a small output may replace an input that a larger one still has to broadcast.
    pub(crate) fn split(whole: &Traced, signature: &Signature) -> Vec<Self> {
        let layout = |&output: &usize| &signature.outputs[output];
        let mut outputs: Vec<_> = (0..signature.outputs.len()).collect();
        outputs.sort_by_key(|output| {
            let tensor = layout(output);
            Reverse((tensor.element_count(), tensor.rank(), tensor.extents()))
        });
        let part = |outputs: &[usize]| {
            let steps: Vec<_> =
                outputs.iter().map(|&output| whole.graph.outputs()[output]).collect();
            let (traced, inputs) = whole.extract(&steps);
            let extents = layout(&outputs[0]).extents().into();
            Self { traced, outputs: outputs.into(), extents, inputs }
        };
        outputs.chunk_by(|a, b| layout(a).extents() == layout(b).extents()).map(part).collect()
    }

    /// The step that loads each input once and stores each output once.
    pub(crate) fn one_pass(&self, signature: &Signature) -> Result<Step> {
        let graph = &self.traced.graph;
        let mut builder = ProgramBuilder::new(graph.inputs(), &[]);
        let loads = (0..self.inputs.len()).map(|input| builder.push(Instruction::Load(input)));
        let loads = loads.collect::<Result<Vec<_>>>()?;
        let results = graph.write_steps(&mut builder, &loads)?.into_iter().enumerate();
        let stores = results.map(|(output, value)| Store { output, value, row: None });

        let inputs = (self.inputs.iter())
            .map(|&input| signature.input(input).broadcast(&self.extents))
            .collect::<Result<Vec<_>>>()?;
        let outputs: Vec<_> = self.outputs.iter().map(|&output| signature.output(output)).collect();
        let modes: Vec<_> = (0..self.extents.len() as Mode).collect();
        let operands = |slots: &[Slot]| {
            let operands = slots.iter().map(|slot| NestOperand::new(slot.tensor().clone(), &modes));
            operands.collect::<Result<Vec<_>>>()
        };
        let nest = NestSpec {
            program: builder.finish(stores.collect())?,
            inputs: operands(&inputs)?,
            outputs: operands(&outputs)?,
            reduced: vec![],
            counters: vec![],
        };
        Ok(Step::new(Work::program("fused", nest.build()?), inputs, outputs, vec![]))
    }
}
