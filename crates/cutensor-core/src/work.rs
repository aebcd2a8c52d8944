//! What one step asks of a back end.

use std::sync::Arc;

use crate::extents::{Extents, numbered};
use crate::invalid::Invalid;
use crate::nest::{Nest, NestOperand, NestSpec};
use crate::operation::Form;
use crate::program::{Instruction, Program, ProgramBuilder, Store, Value};
use crate::sparse::BlockSparseContraction;
use crate::{BinaryOp, Engine, OperationDescriptor, ReductionOp, Result, StepExplanation};

/// One step's computation, with no memory attached. Cloning is cheap.
///
/// The [nest](Self::nest) gives the whole meaning. Work that came from a descriptor keeps it
/// too, for engines that match on formulas: its inputs and scalars are the nest's, in order.
///
/// The exception is a whole [block-sparse contraction](Self::blocks), which no nest can express and
/// which is only ever offered to cuTENSOR.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Work(Arc<Parts>);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct Parts {
    kind: &'static str,
    nest: Nest,
    operation: Option<OperationDescriptor>,
    flops: u128,
}

impl Work {
    /// An operation, as a single step.
    pub fn operation(operation: OperationDescriptor) -> Result<Self> {
        let extents = Extents::of(operation.inputs(), &numbered)?;
        let reduced: Vec<_> = extents
            .iter()
            .map(|(mode, _)| mode)
            .filter(|mode| !operation.output_modes().contains(mode))
            .collect();
        let operations_per_point = 1 + u128::from(!reduced.is_empty());
        let inputs = operation
            .inputs()
            .iter()
            .map(|input| NestOperand::new(input.tensor().clone(), input.modes()));
        let nest = NestSpec {
            program: program(&operation)?,
            inputs: inputs.collect::<Result<_>>()?,
            outputs: vec![NestOperand::new(operation.output().clone(), operation.output_modes())?],
            reduced,
            counters: vec![],
        }
        .build()?;
        let flops = points(&nest) * operations_per_point;
        Ok(Self(Arc::new(Parts {
            kind: operation.kind().name(),
            nest,
            operation: Some(operation),
            flops,
        })))
    }

    /// A block-sparse `operation` as a single step. Its nest only lists the buffers and scalars.
    pub(crate) fn block_sparse(operation: &OperationDescriptor, flops: u128) -> Result<Self> {
        let inputs = operation.inputs().iter().map(|input| input.tensor().clone());
        let types: Vec<_> = inputs.clone().map(|input| input.dtype()).collect();
        let scalars = vec![operation.arithmetic_type(); operation.scalar_count()];
        let program = ProgramBuilder::new(&types, &scalars).finish(vec![])?;
        let nest = Nest::listing(program, inputs, operation.output().clone());
        let (kind, operation) = (operation.kind().name(), Some(operation.clone()));
        Ok(Self(Arc::new(Parts { kind, nest, operation, flops })))
    }

    /// Any nest, under the name that explanations give it.
    pub fn program(kind: &'static str, nest: Nest) -> Self {
        let is_arithmetic = |instruction: &&Instruction| {
            use Instruction::{Binary, Reduce, Scale, Select, Unary};
            matches!(instruction, Unary(..) | Binary(..) | Scale { .. } | Select(..) | Reduce(..))
        };
        let flops = points(&nest)
            * nest.program().instructions().iter().filter(is_arithmetic).count() as u128;
        Self(Arc::new(Parts { kind, nest, operation: None, flops }))
    }

    /// The same work, counted as `flops` operations.
    #[must_use]
    pub fn costing(self, flops: u128) -> Self {
        Self(Arc::new(Parts { flops, ..Arc::unwrap_or_clone(self.0) }))
    }

    /// The name of the work in explanations.
    pub fn kind(&self) -> &'static str {
        self.0.kind
    }

    /// The meaning.
    pub fn nest(&self) -> &Nest {
        &self.0.nest
    }

    /// The descriptor that the work came from.
    pub fn descriptor(&self) -> Option<&OperationDescriptor> {
        self.0.operation.as_ref()
    }

    /// The operands, if this is a whole block-sparse contraction.
    pub fn blocks(&self) -> Option<&BlockSparseContraction> {
        self.descriptor()?.blocks().map(Arc::as_ref)
    }

    pub(crate) fn flops(&self) -> u128 {
        self.0.flops
    }

    /// Whether there is no element to write. Back ends are never given such work.
    pub fn is_empty(&self) -> bool {
        self.nest().program().stores().is_empty() && self.blocks().is_none()
    }

    /// Whether `input` may be the very memory of `output`. A descriptor's reduced inputs never may.
    pub fn allows_in_place(&self, input: usize, output: usize) -> bool {
        if let Some(blocks) = self.blocks() {
            return input == 2 && blocks.addend_matches_output();
        }
        let reduced_inputs =
            self.descriptor().and_then(|operation| operation.form().reduced_inputs());
        self.is_empty()
            || input >= reduced_inputs.unwrap_or(0) && self.nest().allows_in_place(input, output)
    }

    /// Describes this work as run by `engine`, with its operation and byte counts.
    pub fn explain(&self, engine: Engine, why: impl Into<String>) -> StepExplanation {
        let nest = self.nest();
        let tensor_bytes = nest.inputs().iter().chain(nest.outputs()).map(|access| {
            let axes = nest.extents().iter().zip(&access.strides);
            let reached: usize =
                axes.filter(|&(_, &stride)| stride != 0).map(|(extent, _)| extent).product();
            let reached = if self.blocks().is_some() { usize::MAX } else { reached };
            (reached.min(access.tensor.span().len()) * access.dtype().size()) as u128
        });
        StepExplanation::new(self.kind(), engine, why.into(), self.0.flops, tensor_bytes.sum())
    }
}

fn points(nest: &Nest) -> u128 {
    let is_empty = nest.program().stores().is_empty() || nest.is_empty_reduction();
    if is_empty { 0 } else { (nest.kept_size() * nest.reduced_size()) as u128 }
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
        Form::BlockSparse => return Err(Invalid::NotDense.into()),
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
    let product = (operands[1..factors].iter()).try_fold(operands[0], |product, &factor| {
        builder.push(Instruction::Binary(BinaryOp::Mul, product, factor))
    })?;
    let value = builder.push(Instruction::Reduce(reduction, product))?;
    let scaled = builder.push(Instruction::Scale { scalar: 0, value })?;
    let Some(&value) = operands.get(factors) else {
        return Ok(scaled);
    };
    let addend = builder.push(Instruction::Scale { scalar: 1, value })?;
    let sum = builder.push(Instruction::Binary(BinaryOp::Add, scaled, addend))?;
    // An unread C is zero, but its operator may make that infinite, and zero times infinity is NaN.
    let beta = builder.push(Instruction::Scalar(1))?;
    let zero = builder.push(Instruction::Constant(builder.dtype(beta), 0))?;
    let ignores_addend = builder.push(Instruction::Binary(BinaryOp::Equal, beta, zero))?;
    builder.push(Instruction::Select(ignores_addend, scaled, sum))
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
