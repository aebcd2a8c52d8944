//! Modes whose length a run gives.

use super::{Nest, NestOperand, NestSpec, Rows};
use crate::program::{Instruction, ProgramBuilder, Store, Value};
use crate::{BinaryOp, DType, Mode, OperandDescriptor, Result, Scalar, TensorDescriptor};

/// Cuts a mode short, to its *live* length.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Bound {
    /// The mode.
    pub mode: Mode,
    /// The input that gives the length, one `I64`.
    pub input: usize,
    /// What is added to that.
    pub offset: isize,
}

impl Bound {
    /// The live length of a mode of `extent`, if the input is `value`. A negative value bounds
    /// nothing: a mask's own arithmetic may have wrapped on it, so what the mask hides is unknown.
    pub fn length(self, value: i64, extent: usize) -> usize {
        let wanted = i128::from(value) + self.offset as i128;
        if value < 0 { extent } else { wanted.clamp(0, extent as i128) as usize }
    }
}

/// The bounds of one step.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Bounds {
    /// Each bounded mode, with the offset of its bound. Their inputs follow the step's own, in order.
    pub modes: Vec<(Mode, isize)>,
    /// For each output, whether it must stay as it is beyond the bounds. Others are scratch there.
    pub guards: Vec<bool>,
}

impl Bounds {
    /// The bounds of a step that has `inputs` of its own.
    pub(crate) fn after(&self, inputs: usize) -> impl Iterator<Item = Bound> + Clone {
        self.modes.iter().zip(inputs..).map(|(&(mode, offset), input)| Bound {
            mode,
            input,
            offset,
        })
    }
}

impl NestSpec {
    /// The nest that has the bounds in its program: dead points give each reduction its identity,
    /// and are not stored to a guarded output.
    pub(crate) fn build_masked(mut self, bounds: &Bounds) -> Result<Nest> {
        let all: Vec<Bound> = bounds.after(self.inputs.len()).collect();
        let first_counter = self.counters.len();
        let length = NestOperand::new(TensorDescriptor::contiguous(&[], DType::I64)?, &[])?;
        self.inputs.extend(all.iter().map(|_| length.clone()));
        self.counters.extend(all.iter().map(|bound| bound.mode));

        let types: Vec<_> = self.inputs.iter().map(|input| input.tensor.dtype()).collect();
        let mut builder = ProgramBuilder::new(&types, self.program.scalars());
        let mut tests = Vec::new();
        for (&bound, counter) in all.iter().zip(first_counter..) {
            tests.push((bound.mode, is_live(&mut builder, bound, counter)?));
        }
        let masked =
            |builder: &mut ProgramBuilder, applies: &dyn Fn(Mode) -> bool, live, dead: Scalar| {
                let dtype = builder.dtype(live);
                let dead = builder.constant(dead, dtype)?;
                let mut tests = tests.iter().filter(|&&(mode, _)| applies(mode));
                tests.try_fold(live, |live, &(_, test)| {
                    builder.push(Instruction::Select(test, live, dead))
                })
            };
        let is_reduced = |mode| self.reduced.contains(&mode);
        let values =
            self.program.append_to(&mut builder, |builder, instruction| match instruction {
                Instruction::Reduce(reduction, term) => {
                    let term = masked(
                        builder,
                        &is_reduced,
                        term,
                        reduction.identity(builder.dtype(term)),
                    )?;
                    builder.push(Instruction::Reduce(reduction, term))
                }
                other => builder.push(other),
            })?;

        let mut stores = Vec::new();
        for store in self.program.stores() {
            let (store, output) =
                (store.map_values(|it| values[it]), &mut self.outputs[store.output]);
            let is_per_point = self.reduced.iter().any(|&mode| output.has(mode));
            let applies = |mode| is_per_point || !is_reduced(mode);
            if !(bounds.guards[store.output] && all.iter().any(|bound| applies(bound.mode))) {
                stores.push(store);
                continue;
            }
            // There is no row −1, so nothing is written to it.
            output.rows.get_or_insert(Rows { count: 1, stride: 0, keeps_greatest: false });
            let row =
                store.row.map_or_else(|| builder.push(Instruction::Constant(DType::I64, 0)), Ok)?;
            let row = Some(masked(&mut builder, &applies, row, (-1).into())?);
            stores.push(Store { row, ..store });
        }
        self.program = builder.finish(stores)?;

        let mut nest = self.build()?;
        let on_axis = |(bound, counter): (&Bound, &Vec<isize>)| {
            Some(Bound { mode: counter.iter().position(|&step| step != 0)? as Mode, ..*bound })
        };
        nest.bounds = all.iter().zip(&nest.counters[first_counter..]).filter_map(on_axis).collect();
        Ok(nest)
    }

    /// The extent of `mode`.
    pub(crate) fn extent(&self, mode: Mode) -> usize {
        let axes =
            self.inputs.iter().chain(&self.outputs).flat_map(|it| it.walked.labelled_extents());
        axes.filter(|&(own, _)| own == mode)
            .map(|(_, extent)| extent)
            .find(|&it| it != 1)
            .unwrap_or(1)
    }

    /// The same over the first positions of some modes. `length` takes a mode and an extent.
    pub(crate) fn shortened(&self, length: &dyn Fn(Mode, usize) -> usize) -> Result<Self> {
        let shorten = |operand: &NestOperand| {
            let walked = operand.walked.shortened(length)?;
            let tensor = if operand.rows.is_some() { &operand.tensor } else { walked.tensor() };
            Ok(NestOperand { tensor: tensor.clone(), walked, rows: operand.rows })
        };
        Ok(Self {
            inputs: self.inputs.iter().map(shorten).collect::<Result<_>>()?,
            outputs: self.outputs.iter().map(shorten).collect::<Result<_>>()?,
            ..self.clone()
        })
    }
}

impl OperandDescriptor {
    /// As [`NestSpec::shortened`].
    pub(crate) fn shortened(&self, length: &dyn Fn(Mode, usize) -> usize) -> Result<Self> {
        let extents: Vec<_> = self.labelled_extents().map(|(mode, it)| length(mode, it)).collect();
        let tensor =
            TensorDescriptor::strided(&extents, self.tensor().strides(), self.tensor().dtype());
        Ok(Self::new(tensor?, self.modes())?.with_unary(self.unary()))
    }
}

/// Whether the position that `counter` gives is below [`Bound::length`].
fn is_live(builder: &mut ProgramBuilder, bound: Bound, counter: usize) -> Result<Value> {
    let offset = builder.constant(bound.offset as i64, DType::I64)?;
    let zero = builder.constant(0, DType::I64)?;
    let value = builder.push(Instruction::Load(bound.input))?;
    let position = builder.push(Instruction::Counter(counter))?;
    let shifted = builder.push(Instruction::Binary(BinaryOp::Sub, position, offset))?;
    let is_below = builder.push(Instruction::Binary(BinaryOp::Less, shifted, value))?;
    let is_void = builder.push(Instruction::Binary(BinaryOp::Less, value, zero))?;
    builder.push(Instruction::Binary(BinaryOp::Or, is_below, is_void))
}
