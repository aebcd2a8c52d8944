//! From an operation to the steps that compute it.

use super::Form;
use crate::lowering::{Buffer, Candidate, Lower, Lowering, Shortcut, Signature, Slot, Step};
use crate::work::Work;
use crate::{Engine, OperandDescriptor, OperationDescriptor, PlanOptions, Result, network, sparse};

impl Lower for OperationDescriptor {
    fn lower(&self, options: &PlanOptions) -> Result<Lowering> {
        if let Some(blocks) = self.blocks() {
            let compute = options.compute_type().unwrap_or(self.compute_type());
            return sparse::lower(&Self::of_blocks(blocks.clone(), compute)?, blocks, options);
        }
        if let Some(padding) = self.padding() {
            return padding.lower(self, options);
        }
        let whole = Slot::whole(Buffer::Output(0), self.output().clone());
        let (output, modes) = match has_diagonal_output(self) {
            true => whole.diagonal(self.output_modes())?,
            false => (whole.clone(), self.output_modes().to_vec()),
        };
        let compute = options.compute_type().unwrap_or(self.compute_type());
        let operation = if compute == self.compute_type() && output == whole {
            self.clone()
        } else {
            Self::new(self.form(), self.inputs().into(), output.tensor().clone(), &modes, compute)?
        };
        let mut signature = signature(&operation);
        let (mut candidates, mut shortcut) = match operation.form() {
            Form::SumProduct { factors }
                if network::is_one_product(&operation, factors, options)? =>
            {
                (vec![single_step(&operation, &signature, output, options)?], None)
            }
            Form::SumProduct { factors } if factors > 2 || options.asks_for_slices() => {
                network::candidates(&operation, factors, output, options)?
            }
            Form::SumProduct { factors } if network::gains_by_summing_first(&operation)? => {
                let summed_first =
                    network::candidates(&operation, factors, output.clone(), options);
                // One step needs no workspace, so under a cap it stands in for slicing.
                let whole = summed_first
                    .into_iter()
                    .flat_map(|(candidates, _)| candidates)
                    .filter(|candidate| candidate.slicing.count() == 1);
                let mut candidates: Vec<_> = whole.collect();
                match single_step(&operation, &signature, output, options) {
                    Ok(candidate) => candidates.push(candidate),
                    Err(error) if candidates.is_empty() => return Err(error),
                    Err(_) => {}
                }
                (candidates, None)
            }
            _ => (vec![single_step(&operation, &signature, output, options)?], None),
        };
        if has_diagonal_output(self) {
            signature.outputs = vec![self.output().clone()];
            signature.in_place.clear();
            shortcut = None;
            let zeros = network::zero_fill(&operation, whole)?;
            candidates.iter_mut().for_each(|candidate| candidate.steps.insert(0, zeros.clone()));
        }
        Ok(Lowering::new(signature, candidates)?.with_shortcut(shortcut))
    }
}

impl OperationDescriptor {
    /// An operation that no nest can express, as one call to cuTENSOR on the arguments of `signature`.
    pub(crate) fn as_one_call(
        &self,
        why: &'static str,
        signature: &Signature,
        flops: u128,
    ) -> Shortcut {
        let (operation, signature) = (self.clone(), signature.clone());
        Shortcut::new(why, Engine::Cutensor, move || {
            let work = Work::whole(&operation, &signature, None, flops)?;
            Ok(Step::on_all_arguments(work, &signature, signature.output(0)))
        })
    }
}

/// Whether the operation is a gradient that computes only a diagonal of its output.
fn has_diagonal_output(operation: &OperationDescriptor) -> bool {
    let modes = operation.output_modes();
    modes.iter().enumerate().any(|(axis, mode)| modes[..axis].contains(mode))
}

pub(super) fn single_step(
    operation: &OperationDescriptor,
    signature: &Signature,
    output: Slot,
    options: &PlanOptions,
) -> Result<Candidate> {
    let order = network::plain_order(operation.form().reduced_inputs().unwrap_or(1), options)?;
    let step = Step::on_all_arguments(Work::operation(operation.clone())?, signature, output);
    Ok(Candidate { order, ..Candidate::new("", vec![step]) })
}

pub(super) fn signature(operation: &OperationDescriptor) -> Signature {
    let inputs = operation.inputs();
    let first_unreduced = operation.form().reduced_inputs().unwrap_or(0);
    let in_place =
        (first_unreduced..inputs.len()).filter(|&index| matches_output(&inputs[index], operation));
    Signature {
        inputs: inputs.iter().map(|input| input.tensor().clone()).collect(),
        outputs: vec![operation.output().clone()],
        scalars: vec![operation.arithmetic_type(); operation.scalar_count()],
        in_place: in_place.map(|index| (index, 0)).collect(),
    }
}

/// Whether `input` has each element where the output has the same index, whatever order the two
/// list their axes in.
fn matches_output(input: &OperandDescriptor, operation: &OperationDescriptor) -> bool {
    let layout = |operand: &OperandDescriptor| {
        let is_empty = operand.tensor().element_count() == 0;
        let axes = operand.modes().iter().copied().zip(operand.tensor().axes());
        let mut axes: Vec<_> = axes
            .filter(|&(_, (extent, _))| extent != 1)
            .map(|(mode, (extent, stride))| (mode, extent, if is_empty { 0 } else { stride }))
            .collect();
        axes.sort_unstable();
        (operand.tensor().dtype(), axes)
    };
    layout(input) == layout(&operation.0.output)
}
