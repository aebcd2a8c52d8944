//! From formulas to the steps that store them.

use cutensor_core::lowering::{Buffer, Coefficient, Slot, Step};
use cutensor_core::work::Work;
use cutensor_core::{ComputeType, Mode, OperandDescriptor, OperationDescriptor};

use super::formula::{Factor, Formula, ScaledOperand};
use super::{Mapped, refusal};
use crate::{DType, Result, TensorDescriptor};

/// The step that stores `formula`, apart from its pending factor, in `destination`. It counts as
/// `operations` for each element.
pub(super) fn step(formula: &Formula, destination: &Slot, operations: usize) -> Result<Step> {
    let output = destination.tensor().clone();
    let modes: Vec<Mode> = (0..output.rank() as Mode).collect();
    let operand = |position: usize| {
        let term: &ScaledOperand = &formula.terms[position];
        let operand = OperandDescriptor::new(term.slot.tensor().clone(), &modes);
        operand.map(|operand| operand.with_unary(term.unary))
    };
    let compute = ComputeType::for_dtype(formula.dtype);
    let operation = match formula.operators[..] {
        [] => OperationDescriptor::permutation(operand(0)?, output, &modes, compute),
        [f] => {
            let (a, b) = (operand(0)?, operand(1)?);
            OperationDescriptor::elementwise_binary(a, b, output, &modes, f, compute)
        }
        [f, g, ..] => {
            let inputs = [operand(0)?, operand(1)?, operand(2)?];
            OperationDescriptor::elementwise_trinary(inputs, output, &modes, f, g, compute)
        }
    }?;
    let (inputs, scalars) = (formula.terms.iter())
        .map(|term| (term.slot.clone(), Coefficient::Constant(term.factor.into())))
        .unzip();
    let flops = operations as u128 * destination.tensor().element_count() as u128;
    Ok(Step::new(
        Work::operation(operation)?.costing(flops),
        inputs,
        vec![destination.clone()],
        scalars,
    ))
}

/// A chain of plans over temporaries.
#[derive(Default)]
pub(super) struct Chain {
    pub(super) steps: Vec<Step>,
    temporaries: usize,
}

impl Chain {
    /// A packed temporary whose axes are in the order of those of `model`.
    pub(super) fn temporary(&mut self, model: &TensorDescriptor, dtype: DType) -> Result<Slot> {
        let mut axes: Vec<_> = (0..model.rank()).rev().collect();
        axes.sort_by_key(|&axis| model.strides()[axis].unsigned_abs());
        let (mut strides, mut stride) = (vec![0; model.rank()], 1);
        for axis in axes {
            strides[axis] = stride;
            stride *= model.extents()[axis].max(1) as isize;
        }
        self.temporaries += 1;
        let tensor = TensorDescriptor::strided(model.extents(), &strides, dtype)?;
        Ok(Slot::whole(Buffer::Temporary(self.temporaries), tensor))
    }

    /// Stores `formula` in `destination`, with whatever copies cuTENSOR's rules call for.
    pub(super) fn store(
        &mut self,
        formula: &Formula,
        destination: &Slot,
        operations: usize,
    ) -> Mapped<()> {
        if formula.pending == Factor::ONE && is_one_plan(formula, destination) {
            self.steps.push(step(formula, destination, operations)?);
            return Ok(());
        }
        // Every operand takes the type of the arithmetic, and the last the layout of the result.
        let model = destination.tensor();
        let is_direct = formula.pending == Factor::ONE && model.dtype() == formula.dtype;
        let result = match is_direct && model.is_dense() {
            true => destination.clone(),
            false => self.temporary(model, formula.dtype)?,
        };
        let mut plain = Formula { pending: Factor::ONE, rounding: None, ..formula.clone() };
        for position in 0..plain.terms.len() {
            if is_one_plan(&plain, &result) {
                break;
            }
            if plain.terms[position].dtype() != plain.dtype || position + 1 == plain.terms.len() {
                let copy = self.temporary(model, plain.dtype)?;
                self.copy(plain.terms[position].clone(), plain.dtype, &copy)?;
                plain.terms[position] = ScaledOperand::new(copy);
            }
        }
        self.steps.push(step(&plain, &result, operations)?);
        if result == *destination {
            return Ok(());
        }
        self.copy(
            ScaledOperand { factor: formula.pending, ..ScaledOperand::new(result) },
            plain.dtype,
            destination,
        )
    }

    fn copy(&mut self, term: ScaledOperand, dtype: DType, destination: &Slot) -> Mapped<()> {
        let (from, to) = (term.dtype(), destination.tensor().dtype());
        if !converts(from, to) {
            return Err(refusal(format!(
                "needs a conversion from {from} to {to}, which cuTENSOR lacks"
            )));
        }
        let formula = Formula { terms: vec![term], dtype, ..Formula::new(destination.clone()) };
        self.steps.push(step(&formula, destination, 0)?);
        Ok(())
    }
}

/// Whether cuTENSOR lists these types, and an operand that can come last is laid out as the result.
fn is_one_plan(formula: &Formula, destination: &Slot) -> bool {
    let output = destination.tensor();
    let is_like_output = |term: &ScaledOperand| term.slot.tensor().is_equivalent(output);
    let computes_in =
        |dtype| ComputeType::for_dtype(dtype) == ComputeType::for_dtype(formula.dtype);
    let has_one_type = computes_in(output.dtype())
        && formula.terms.iter().all(|term| term.dtype() == output.dtype());
    match &formula.terms[..] {
        [a] => {
            converts(a.dtype(), output.dtype()) && computes_in(a.dtype().promote(output.dtype()))
        }
        [a, b] => has_one_type && (is_like_output(a) || is_like_output(b)),
        terms => has_one_type && terms.last().is_some_and(is_like_output),
    }
}

/// Whether `to` is the next wider floating-point type after `from`.
pub(super) fn widens(from: DType, to: DType) -> bool {
    use DType::{BF16, ComplexF32, ComplexF64, F16, F32, F64};
    matches!((from, to), (F16 | BF16, F32) | (F32, F64) | (ComplexF32, ComplexF64))
}

/// Whether cuTENSOR's permutation converts between these types. It converts no `BF16`.
fn converts(from: DType, to: DType) -> bool {
    from == to || (widens(from, to) || widens(to, from)) && ![from, to].contains(&DType::BF16)
}
