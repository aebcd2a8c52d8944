//! The parts of a product as nests of their own: each factor, and the epilogue.

use super::{Access, Nest, NestOperand, NestSpec, Product};
use crate::program::{Instruction, ProgramBuilder, Store, Value};
use crate::{BinaryOp, DType, Mode, OperandDescriptor, Result, Scalar, TensorDescriptor};

/// The points of a nest over which an excerpt runs.
#[derive(Clone, Copy, Debug)]
pub enum Region<'a> {
    /// All of them.
    Whole,
    /// A box with these extents. It is moved by moving each tensor's address, and by further launch
    /// scalars: for each counter, its `I64` value at the box's first point.
    Block(&'a [usize]),
}

/// A nest made of part of another's program. Its modes were the other's axes, and it takes the same
/// launch scalars.
#[derive(Clone, Debug)]
pub struct Excerpt {
    /// The nest.
    pub nest: Nest,
    /// Which of the other's inputs its first ones are.
    pub inputs: Vec<usize>,
}

impl Nest {
    /// The tensor that `access` walks within `region`. Its modes are axes of this nest.
    pub fn operand(&self, access: &Access, region: Region<'_>) -> Result<NestOperand> {
        let walked = self.walked(access, region)?;
        let Some(rows) = access.rows else {
            return NestOperand::new(walked.tensor().clone(), walked.modes());
        };
        let extents = [&[rows.count], walked.tensor().extents()].concat();
        let strides = [&[rows.stride], walked.tensor().strides()].concat();
        let tensor = TensorDescriptor::strided(&extents, &strides, access.dtype())?;
        Ok(NestOperand { tensor, walked, rows: Some(rows) })
    }

    /// The same for one row of an indexed tensor, or all of another.
    pub fn walked(&self, access: &Access, region: Region<'_>) -> Result<OperandDescriptor> {
        let extents = match region {
            Region::Whole => self.extents(),
            Region::Block(extents) => extents,
        };
        let axes = self.axes(super::moving_axes(&access.strides));
        let modes: Vec<_> = axes.clone().map(|axis| axis as Mode).collect();
        let (extents, strides): (Vec<_>, Vec<_>) =
            axes.map(|axis| (extents[axis], access.strides[axis])).unzip();
        OperandDescriptor::new(
            TensorDescriptor::strided(&extents, &strides, access.dtype())?,
            &modes,
        )
    }

    /// Writes the product of `multiplicands` to `target`, in its type; zero unless all `conditions` hold.
    pub fn excerpt(
        &self,
        multiplicands: &[Value],
        conditions: &[Value],
        region: Region<'_>,
        target: &OperandDescriptor,
    ) -> Result<Excerpt> {
        let roots = multiplicands.iter().chain(conditions).copied();
        let mut copier = Copier::new(self, self.program().reached(roots, |_| false), region, None)?;
        copier.copy(|_| true)?;
        let dtype = target.tensor().dtype();
        let mut value = match multiplicands {
            [] => copier.builder.constant(Scalar::ONE, dtype),
            [first, others @ ..] => copier.times(copier.values[*first], others),
        }?;
        let Copier { builder, values, .. } = &mut copier;
        for &condition in conditions {
            let zero = builder.push(Instruction::Constant(builder.dtype(value), 0))?;
            value = builder.push(Instruction::Select(values[condition], value, zero))?;
        }
        let value = builder.push(Instruction::Cast(dtype, value))?;
        let output = NestOperand::new(target.tensor().clone(), target.modes())?;
        copier.finish(vec![Store { output: 0, value, row: None }], vec![output])
    }
}

impl Product<'_> {
    /// Writes the factor at `side` to `target`.
    pub fn factor(
        &self,
        side: usize,
        region: Region<'_>,
        target: &OperandDescriptor,
    ) -> Result<Excerpt> {
        self.nest.excerpt(&self.factors[side].multiplicands, &self.conditions, region, target)
    }

    /// Writes the nest's outputs from `sums`, which is its last input.
    pub fn epilogue(&self, region: Region<'_>, sums: &OperandDescriptor) -> Result<Excerpt> {
        let (nest, stores) = (self.nest, self.nest.program().stores());
        let roots =
            stores.iter().flat_map(|store| store.operands()).chain(self.scales.iter().copied());
        let needed = nest.program().reached(roots, |value| value == self.sum);
        let mut copier = Copier::new(nest, needed, region, Some(sums))?;
        copier.copy(|value| value < self.sum)?;
        let total = copier.builder.push(Instruction::Load(copier.inputs.len()))?;
        copier.values[self.sum] = copier.times(total, &self.scales)?;
        copier.copy(|value| value > self.sum)?;

        let stores = stores.iter().map(|store| store.map_values(|it| copier.values[it])).collect();
        let outputs = nest.outputs().iter().map(|access| nest.operand(access, region));
        copier.finish(stores, outputs.collect::<Result<_>>()?)
    }
}

/// Copies some values of a nest into a program that has only the inputs which they read.
struct Copier<'a> {
    nest: &'a Nest,
    needed: Vec<Value>,
    inputs: Vec<usize>,
    operands: Vec<NestOperand>,
    builder: ProgramBuilder,
    /// For each value that has been copied, its copy.
    values: Vec<Value>,
    /// The launch scalar that the first counter starts from.
    first_origin: Option<usize>,
}

impl<'a> Copier<'a> {
    fn new(
        nest: &'a Nest,
        needed: Vec<Value>,
        region: Region<'_>,
        last_input: Option<&OperandDescriptor>,
    ) -> Result<Self> {
        let program = nest.program();
        let mut inputs: Vec<_> =
            needed.iter().filter_map(|&value| program.instructions()[value].input()).collect();
        inputs.sort_unstable();
        inputs.dedup();
        let own = inputs.iter().map(|&input| nest.operand(&nest.inputs()[input], region));
        let last = last_input.map(|input| NestOperand::new(input.tensor().clone(), input.modes()));
        let operands = own.chain(last).collect::<Result<Vec<_>>>()?;

        let mut scalars = program.scalars().to_vec();
        let first_origin = matches!(region, Region::Block(_)).then_some(scalars.len());
        if first_origin.is_some() {
            scalars.extend(nest.counters().iter().map(|_| DType::I64));
        }
        let types: Vec<_> = operands.iter().map(|operand| operand.tensor.dtype()).collect();
        let (builder, values) =
            (ProgramBuilder::new(&types, &scalars), vec![0; program.instructions().len()]);
        Ok(Self { nest, needed, inputs, operands, builder, values, first_origin })
    }

    fn copy(&mut self, is_due: impl Fn(Value) -> bool) -> Result<()> {
        let renumbered = |input: usize| self.inputs.partition_point(|&other| other < input);
        for &value in self.needed.iter().filter(|&&value| is_due(value)) {
            let instruction = self.nest.program().instructions()[value];
            let mut copy = instruction.map_operands(|operand| self.values[operand]);
            match &mut copy {
                Instruction::Load(input)
                | Instruction::LoadUnlessZero { input, .. }
                | Instruction::Gather { input, .. } => *input = renumbered(*input),
                &mut Instruction::Counter(counter) if let Some(first) = self.first_origin => {
                    let origin = self.builder.push(Instruction::Scalar(first + counter))?;
                    copy = Instruction::Binary(BinaryOp::Add, self.builder.push(copy)?, origin);
                }
                _ => {}
            }
            self.values[value] = self.builder.push(copy)?;
        }
        Ok(())
    }

    /// `product`, which is a copy, times the copies of `multiplicands`.
    fn times(&mut self, product: Value, multiplicands: &[Value]) -> Result<Value> {
        multiplicands.iter().try_fold(product, |product, &value| {
            self.builder.push(Instruction::Binary(BinaryOp::Mul, product, self.values[value]))
        })
    }

    fn finish(self, stores: Vec<Store>, outputs: Vec<NestOperand>) -> Result<Excerpt> {
        // A counter of an axis that is gone counts no mode.
        let counted =
            |steps: &Vec<isize>| steps.iter().position(|&it| it != 0).map_or(-1, |it| it as Mode);
        let spec = NestSpec {
            program: self.builder.finish(stores)?,
            inputs: self.operands,
            outputs,
            reduced: vec![],
            counters: self.nest.counters().iter().map(counted).collect(),
        };
        Ok(Excerpt { nest: spec.build()?, inputs: self.inputs })
    }
}
