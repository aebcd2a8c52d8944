//! From a bound graph to the candidates that a device chooses among.

use std::collections::HashMap;

use cutensor_core::lowering::{Candidate, Lower, Lowering, Shortcut, Signature};

use crate::mapping;
use crate::part::Part;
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
            let steps = mapping::chain(&parts, &signature, options)
                .map_err(|error| error.into_error("the graph cannot run on cuTENSOR alone: "))?;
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
