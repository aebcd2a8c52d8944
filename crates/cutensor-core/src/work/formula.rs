//! The meaning of a descriptor, as a nest.

use crate::extents::{Extents, numbered};
use crate::invalid::Invalid;
use crate::nest::{NestOperand, NestSpec};
use crate::operation::Form;
use crate::program::{Coefficient, Instruction, Program, ProgramBuilder, Store, Value};
use crate::{BinaryOp, OperationDescriptor, ReductionOp, Result};

pub(super) fn spec(operation: &OperationDescriptor) -> Result<NestSpec> {
    let extents = Extents::of(operation.inputs(), &numbered)?;
    let modes = extents.iter().map(|(mode, _)| mode);
    let inputs =
        operation.inputs().iter().map(|it| NestOperand::new(it.tensor().clone(), it.modes()));
    Ok(NestSpec {
        program: program(operation)?,
        inputs: inputs.collect::<Result<_>>()?,
        outputs: vec![NestOperand::new(operation.output().clone(), operation.output_modes())?],
        reduced: modes.filter(|mode| !operation.output_modes().contains(mode)).collect(),
        counters: vec![],
    })
}

/// The formula of `operation` as a scalar program.
fn program(operation: &OperationDescriptor) -> Result<Program> {
    let dtype = operation.arithmetic_type();
    let input_types: Vec<_> =
        operation.inputs().iter().map(|input| input.tensor().dtype()).collect();
    let mut builder = ProgramBuilder::new(&input_types, &vec![dtype; operation.scalar_count()]);
    let mut operands = Vec::new();
    for (input, descriptor) in operation.inputs().iter().enumerate() {
        let is_addend = operation.addend() == Some(input);
        let load = if is_addend {
            Instruction::LoadUnlessZero { input, scalar: 1 }
        } else {
            Instruction::Load(input)
        };
        let loaded = builder.push(load)?;
        let converted = builder.push(Instruction::Cast(dtype, loaded))?;
        let mapped = builder.push(Instruction::Unary(descriptor.unary(), converted))?;
        // The magnitude of a complex number is real, and rejoins complex arithmetic here.
        operands.push(builder.push(Instruction::Cast(dtype, mapped))?);
    }
    let result = match operation.form() {
        Form::SumProduct { factors } => reduce(&mut builder, ReductionOp::Sum, &operands, factors)?,
        Form::Reduction(reduction) => reduce(&mut builder, reduction, &operands, 1)?,
        Form::Permutation => combine(&mut builder, &operands, &[])?,
        Form::Binary(f) => combine(&mut builder, &operands, &[f])?,
        Form::Trinary(f, g) => combine(&mut builder, &operands, &[f, g])?,
        Form::BlockSparse { .. } => return Err(Invalid::NotDense.into()),
    };
    let value = builder.push(Instruction::Cast(operation.output().dtype(), result))?;
    builder.finish(vec![Store { output: 0, value, row: None }])
}

fn reduce(
    builder: &mut ProgramBuilder,
    reduction: ReductionOp,
    operands: &[Value],
    factors: usize,
) -> Result<Value> {
    let product = builder.product(&operands[..factors], builder.dtype(operands[0]))?;
    let sum = builder.push(Instruction::Reduce(reduction, product))?;
    let addend = operands.get(factors).map(|&c| (Coefficient::Argument(1), c));
    builder.epilogue(Coefficient::Argument(0), sum, addend)
}

fn combine(
    builder: &mut ProgramBuilder,
    operands: &[Value],
    operators: &[BinaryOp],
) -> Result<Value> {
    let mut result = builder.push(Instruction::Scale { scalar: 0, value: operands[0] })?;
    for (scalar, &operator) in (1..).zip(operators) {
        let scaled = builder.push(Instruction::Scale { scalar, value: operands[scalar] })?;
        result = builder.push(Instruction::Binary(operator, result, scaled))?;
    }
    Ok(result)
}
