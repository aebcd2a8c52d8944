//! A grouped product between copies, for an engine that cannot take its tensors as they are.

use super::steps::{ONE, signature};
use super::{BlockSparseContraction, BlockSparseOperand, Table};
use crate::lowering::{Buffer, Candidate, Coefficient, Lowering, Slot, Step};
use crate::work::Work;
use crate::{
    ComputeType, Engine, Error, ErrorKind, OperandDescriptor, OperationDescriptor, Result,
};

/// Which tensors of a grouped product of two factors are copied. A copy is packed, has the
/// arithmetic's type, and has had its operator and coefficients applied.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Copies {
    /// For each factor.
    pub factors: [bool; 2],
    /// Whether the product goes to a temporary, which a last step scales and adds to C.
    pub output: bool,
}

impl Copies {
    /// The copies and the product of `work`, with its arguments. The product is tied to `engine`.
    ///
    /// # Errors
    /// If the work is no product of blocks, or a copy is too large to address.
    pub fn around(self, work: &Work, engine: Option<Engine>) -> Result<Lowering> {
        let is_pair = |(_, table): &(_, &Table)| table.operands().factors().len() == 2;
        let Some((operation, table)) = work.descriptor().zip(work.table()).filter(is_pair) else {
            return Err(Error::new(ErrorKind::Unsupported, "it is no product of two tensors"));
        };
        let (signature, operands, compute) =
            (signature(operation), table.operands(), operation.compute_type());
        let temporary = |operand: &BlockSparseOperand, number| -> Result<PlacedOperand> {
            let tensor = operand.tensor().repacked(operation.arithmetic_type())?;
            let slot = Slot::whole(Buffer::Temporary(number), tensor.buffer().clone());
            Ok((BlockSparseOperand::plain(tensor, operand.modes()), slot))
        };
        let input = |index: usize| (operands.inputs()[index].clone(), signature.input(index));
        let (mut steps, mut factors) = (vec![], vec![input(0), input(1)]);
        for (index, factor) in factors.iter_mut().enumerate().filter(|&(it, _)| self.factors[it]) {
            let copied = temporary(&factor.0, index)?;
            let step = step(
                vec![std::mem::replace(factor, copied.clone())],
                None,
                copied,
                compute,
                vec![ONE],
            )?;
            steps.push(Step { copy: Some("copies a factor's blocks"), ..step });
        }
        let (addend, output) =
            (operation.addend().map(input), (operands.output().clone(), signature.output(0)));
        let scalars = (0..signature.scalars.len()).map(Coefficient::Argument).collect();
        if self.output {
            let product = temporary(&output.0, 2)?;
            steps.push(step(factors, None, product.clone(), compute, vec![ONE])?);
            let step = step(vec![product], addend, output, compute, scalars)?;
            steps.push(Step { copy: Some("copies the product's blocks to the output"), ..step });
        } else {
            steps.push(step(factors, addend, output, compute, scalars)?);
        }
        Lowering::new(signature, vec![Candidate { engine, ..Candidate::new("", steps) }])
    }
}

/// An operand and its memory.
type PlacedOperand = (BlockSparseOperand, Slot);

/// A copy between packed tensors of the same blocks is one dense pass over their buffers.
fn step(
    factors: Vec<PlacedOperand>,
    addend: Option<PlacedOperand>,
    (output, slot): PlacedOperand,
    compute: ComputeType,
    scalars: Vec<Coefficient>,
) -> Result<Step> {
    let (factors, mut inputs): (Vec<_>, Vec<_>) = factors.into_iter().unzip();
    let (addend, addend_slot) = addend.unzip();
    inputs.extend(addend_slot);
    let is_alike = |it: &BlockSparseOperand| {
        it.tensor().is_packed()
            && !it.has_coefficients()
            && (it.modes(), it.tensor().keys()) == (output.modes(), output.tensor().keys())
    };
    let flat = |it: &BlockSparseOperand| {
        OperandDescriptor::new(it.tensor().buffer().clone(), &[0])
            .map(|flat| flat.with_unary(it.unary()))
    };
    match factors.as_slice() {
        [only] if [only, &output].into_iter().chain(&addend).all(is_alike) => {
            let (from, c) = (vec![flat(only)?], addend.as_ref().map(flat).transpose()?);
            let to = slot.tensor().clone();
            let copy = OperationDescriptor::sum_product_or_permutation(from, c, to, &[0], compute);
            Ok(Step::new(Work::operation(copy?)?, inputs, vec![slot], scalars))
        }
        _ => Table::new(BlockSparseContraction::derived(factors, addend, output))?
            .step(compute, inputs, slot, scalars),
    }
}
