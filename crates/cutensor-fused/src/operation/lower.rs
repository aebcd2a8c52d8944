//! From a bound graph to the candidates that a device chooses among.

use std::cmp::Reverse;
use std::collections::HashMap;

use cutensor_core::Mode;
use cutensor_core::lowering::{Candidate, Lower, Lowering, Shortcut, Signature, Slot, Step};
use cutensor_core::nest::{NestOperand, NestSpec};
use cutensor_core::program::{Instruction, ProgramBuilder, Store};
use cutensor_core::work::Work;

use crate::mapping;
use crate::passes::Traced;
use crate::{Engine, FusedOperation, PlanOptions, Result};

impl Lower for FusedOperation {
    fn lower(&self, options: &PlanOptions) -> Result<Lowering> {
        let mut signature = Signature {
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            ..Signature::default()
        };
        let whole = Traced::new(&self.graph).with_outputs_rounded().simplified();
        let parts = Part::split(&whole, &signature);
        signature.in_place = in_place_pairs(&parts, &signature);

        if options.engine() == Some(Engine::Cutensor) {
            let steps = mapping::chain(&parts, &signature, options).map_err(|obstacle| {
                obstacle.into_error("the graph cannot run on cuTENSOR alone: ")
            })?;
            let why = if steps.len() > 1 { "part of a chain of plans" } else { ONE_PLAN };
            return Lowering::new(signature, vec![Candidate::new(why, steps)]);
        }
        let why = match parts.len() {
            1 => "the whole graph is one pass over memory",
            _ => "outputs of different extents take one pass each",
        };
        let passes = parts.iter().map(|part| part.one_pass(&signature)).collect::<Result<_>>()?;
        let lowering = Lowering::new(signature.clone(), vec![Candidate::new(why, passes)])?;
        let options = options.clone();
        Ok(lowering.with_shortcut(Some(Shortcut::new(ONE_PLAN, Engine::Cutensor, move || {
            mapping::one_plan(&parts[0], &signature, &options).map_err(|why| why.into_error(""))
        }))))
    }
}

const ONE_PLAN: &str = "one cuTENSOR plan";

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
    fn split(whole: &Traced, signature: &Signature) -> Vec<Self> {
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
    fn one_pass(&self, signature: &Signature) -> Result<Step> {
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

/// Each input with each output of its type and layout, unless a later part still reads the input.
fn in_place_pairs(parts: &[Part], signature: &Signature) -> Vec<(usize, usize)> {
    let mut is_read_later = vec![false; signature.inputs.len()];
    let mut with_extents: HashMap<_, Vec<_>> = HashMap::new();
    for (input, tensor) in signature.inputs.iter().enumerate() {
        with_extents.entry(tensor.extents()).or_default().push((input, tensor));
    }
    let mut pairs = Vec::new();
    for part in parts.iter().rev() {
        let inputs = with_extents.get(&*part.extents).into_iter().flatten();
        for &(input, tensor) in inputs.filter(|&&(input, _)| !is_read_later[input]) {
            let fits = |&&output: &&usize| tensor.is_equivalent(&signature.outputs[output]);
            pairs.extend(part.outputs.iter().filter(fits).map(|&output| (input, output)));
        }
        part.inputs.iter().for_each(|&input| is_read_later[input] = true);
    }
    pairs
}
