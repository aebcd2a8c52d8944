//! Checks a program against labelled tensors and makes a nest of them.

use super::normalise::{Axis, order_and_merge};
use super::{Access, Nest, Rows, varying};
use crate::extents::{Extents, numbered};
use crate::invalid::Invalid;
use crate::program::{Instruction, Program};
use crate::{DType, Error, ErrorKind, Mode, OperandDescriptor, Result, Scalar, TensorDescriptor};

/// A tensor of a nest, with a mode for each axis that the iteration space walks.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct NestOperand {
    pub(super) tensor: TensorDescriptor,
    pub(super) walked: OperandDescriptor,
    pub(super) rows: Option<Rows>,
}

impl NestOperand {
    /// Labels every axis of `tensor`.
    pub fn new(tensor: TensorDescriptor, modes: &[Mode]) -> Result<Self> {
        Ok(Self { walked: OperandDescriptor::new(tensor.clone(), modes)?, tensor, rows: None })
    }

    /// Leaves `axis` to a gather or a store with a row; `modes` label the other axes.
    pub fn indexed(tensor: TensorDescriptor, axis: usize, modes: &[Mode]) -> Result<Self> {
        require(axis < tensor.rank(), "the indexed axis is beyond the tensor's rank")?;
        let (mut extents, mut strides) = (tensor.extents().to_vec(), tensor.strides().to_vec());
        let (count, stride) = (extents.remove(axis), strides.remove(axis));
        let rows = Some(Rows { count, stride, keeps_greatest: false });
        let walked = OperandDescriptor::new(
            TensorDescriptor::strided(&extents, &strides, tensor.dtype())?,
            modes,
        )?;
        Ok(Self { tensor, walked, rows })
    }

    /// Makes this indexed output one that [keeps the greatest](Rows::keeps_greatest) value.
    #[must_use]
    pub fn keeping_greatest(self) -> Self {
        Self { rows: self.rows.map(|rows| Rows { keeps_greatest: true, ..rows }), ..self }
    }

    /// The whole tensor.
    pub fn tensor(&self) -> &TensorDescriptor {
        &self.tensor
    }

    /// The step along `mode`. Summing the strides of a repeated mode takes the diagonal.
    fn stride(&self, mode: Mode) -> isize {
        let axes = self.walked.modes().iter().zip(self.walked.tensor().axes());
        axes.filter(|&(&own, (extent, _))| own == mode && extent > 1)
            .map(|(_, (_, stride))| stride)
            .sum()
    }

    pub(super) fn has(&self, mode: Mode) -> bool {
        self.walked.labelled_extents().any(|(own, extent)| own == mode && extent != 1)
    }
}

/// A nest before it is checked and normalised.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct NestSpec {
    /// What is computed at each point. It stores to every output.
    pub program: Program,
    /// The inputs. Across them, the extents of a mode agree or are 1.
    pub inputs: Vec<NestOperand>,
    /// The outputs. Each has every kept mode, and either all the reduced modes or none. With no
    /// reduced mode, the row of an indexed one may stand in for a kept mode.
    pub outputs: Vec<NestOperand>,
    /// The modes that a `Reduce` combines over.
    pub reduced: Vec<Mode>,
    /// For each counter, the mode whose index it is.
    pub counters: Vec<Mode>,
}

impl NestSpec {
    /// Checks and normalises.
    pub fn build(self) -> Result<Nest> {
        self.check_program()?;
        let mut extents = Extents::of(self.inputs.iter().map(|input| &input.walked), &numbered)?;
        for output in &self.outputs {
            extents.add_output(&output.walked)?;
        }
        let (mut reduced, mut kept): (Vec<_>, Vec<_>) = extents
            .iter()
            .filter(|&(_, extent)| extent != 1)
            .partition(|(mode, _)| self.reduced.contains(mode));
        let is_per_point = self.check_outputs(&kept, &reduced)?;

        let has_no_rows = kept.iter().any(|&(_, extent)| extent == 0);
        let is_empty_reduction = reduced.iter().any(|&(_, extent)| extent == 0);
        let stores = self.program.stores().iter().copied();
        let stores = stores
            .filter(|store| !(has_no_rows || is_empty_reduction && is_per_point[store.output]));
        let program = self.program.rewritten(stores, |builder, instruction| match instruction {
            Instruction::Reduce(reduction, value) if is_empty_reduction => {
                let dtype = builder.dtype(value);
                builder.constant(reduction.identity(dtype), dtype)
            }
            Instruction::Reduce(_, value) if reduced.is_empty() => Ok(value),
            other => builder.push(other),
        })?;
        if program.stores().is_empty() {
            kept.clear();
        }
        if program.stores().is_empty() || is_empty_reduction {
            reduced.clear();
        }
        if !program.reduces() && is_per_point.iter().all(|&is| is) {
            kept.append(&mut reduced);
        }
        self.into_nest(program, &kept, &reduced, is_empty_reduction)
    }

    fn check_program(&self) -> Result<()> {
        let program = &self.program;
        let input_types = self.inputs.iter().map(|input| input.tensor.dtype());
        require(
            input_types.eq(program.inputs().iter().copied()),
            "the inputs' types are not the program's",
        )?;
        for &instruction in program.instructions() {
            if let Some(input) = instruction.input() {
                let is_gather = matches!(instruction, Instruction::Gather { .. });
                require(
                    is_gather == self.inputs[input].rows.is_some(),
                    "gathers and indexed inputs go together",
                )?;
            }
            if let Instruction::Counter(counter) = instruction {
                require(counter < self.counters.len(), "a counter has no mode")?;
            }
        }
        require(program.stores().len() == self.outputs.len(), "each output needs one store")?;
        program.stores().iter().try_for_each(|store| {
            let fits = |output: &NestOperand| {
                output.tensor.dtype() == program.dtype(store.value)
                    && output.rows.is_some() == store.row.is_some()
                    && output
                        .rows
                        .is_none_or(|it| !it.keeps_greatest || output.tensor.dtype() == DType::I64)
            };
            require(
                self.outputs.get(store.output).is_some_and(fits),
                "a store does not fit its output",
            )
        })
    }

    /// Whether `row` is the same at every point that writes. A bound masks the others with −1.
    fn is_one_row(&self, row: usize) -> bool {
        let instructions = self.program.instructions();
        let none = Instruction::Constant(DType::I64, Scalar::from(-1).to_bits(DType::I64));
        match instructions[row] {
            Instruction::Load(input) => self.inputs[input].tensor.element_count() == 1,
            Instruction::Select(_, live, dead) => {
                instructions[dead] == none && self.is_one_row(live)
            }
            _ => false,
        }
    }

    /// For each output, whether it is written at each point rather than once for a row.
    fn check_outputs(
        &self,
        kept: &[(Mode, usize)],
        reduced: &[(Mode, usize)],
    ) -> Result<Vec<bool>> {
        let varies = varying(
            &self.program,
            |input| reduced.iter().any(|&(mode, _)| self.inputs[input].has(mode)),
            |counter| reduced.iter().any(|&(mode, _)| mode == self.counters[counter]),
        );
        let mut is_per_point = vec![false; self.outputs.len()];
        for store in self.program.stores() {
            let output = &self.outputs[store.output];
            // Rows may overlap each other if every point writes to the same one.
            let has_one_row = store.row.is_some_and(|row| self.is_one_row(row));
            let tensor = if has_one_row { output.walked.tensor() } else { &output.tensor };
            tensor.check_writable()?;
            let is_scattered = |mode: Mode| {
                let (moves, counts) = (
                    |input: usize| self.inputs[input].has(mode),
                    |it: usize| self.counters[it] == mode,
                );
                reduced.is_empty()
                    && store.row.is_some_and(|row| varying(&self.program, moves, counts)[row])
            };
            require(
                kept.iter().all(|&(mode, _)| output.has(mode) || is_scattered(mode)),
                "an output lacks a mode that is not reduced",
            )?;
            match reduced.iter().filter(|&&(mode, _)| output.has(mode)).count() {
                0 => require(
                    !store.operands().any(|value| varies[value]),
                    "a value that varies along a row is stored once for it",
                )?,
                count => {
                    require(
                        count == reduced.len(),
                        "an output has only some of the reduced modes",
                    )?;
                    is_per_point[store.output] = true;
                }
            }
        }
        Ok(is_per_point)
    }

    fn into_nest(
        self,
        program: Program,
        kept: &[(Mode, usize)],
        reduced: &[(Mode, usize)],
        is_empty_reduction: bool,
    ) -> Result<Nest> {
        let all_extents = || kept.iter().chain(reduced).map(|&(_, extent)| extent);
        if all_extents()
            .try_fold(1isize, |size, extent| size.checked_mul(extent as isize))
            .is_none()
        {
            return Err(Invalid::SpaceTooLarge { extents: all_extents().collect() }.into());
        }
        // Columns of the stride table: inputs, outputs, counters.
        let operands: Vec<_> = self.inputs.iter().chain(&self.outputs).collect();
        let mut is_used = vec![false; operands.len()];
        program
            .instructions()
            .iter()
            .filter_map(|instruction| instruction.input())
            .for_each(|input| is_used[input] = true);
        program.stores().iter().for_each(|store| is_used[self.inputs.len() + store.output] = true);
        let axes_of = |modes: &[(Mode, usize)]| {
            let axis = |&(mode, extent): &(Mode, usize)| {
                let tensors = operands
                    .iter()
                    .zip(&is_used)
                    .map(|(operand, &used)| if used { operand.stride(mode) } else { 0 });
                let counters = self.counters.iter().map(|&counted| isize::from(counted == mode));
                Axis { extent, strides: tensors.chain(counters).collect() }
            };
            modes.iter().map(axis).collect::<Vec<_>>()
        };
        let outputs_first: Vec<_> = (self.inputs.len()..operands.len()).collect();
        let mut largest_first: Vec<_> = (0..operands.len()).collect();
        largest_first.sort_by_key(|&column| {
            std::cmp::Reverse(operands[column].walked.tensor().span().len())
        });

        let mut axes = order_and_merge(axes_of(kept), &outputs_first);
        let kept_rank = axes.len();
        axes.extend(order_and_merge(axes_of(reduced), &largest_first));

        let column = |column: usize| axes.iter().map(|axis| axis.strides[column]).collect();
        let mut inputs: Vec<_> = (operands.iter().enumerate())
            .map(|(index, operand)| Access {
                tensor: operand.tensor.clone(),
                strides: column(index),
                rows: operand.rows,
            })
            .collect();
        let outputs = inputs.split_off(self.inputs.len());
        let counters =
            (0..self.counters.len()).map(|counter| column(operands.len() + counter)).collect();
        let extents = axes.iter().map(|axis| axis.extent).collect();
        let bounds = vec![];
        Ok(Nest {
            program,
            extents,
            kept_rank,
            inputs,
            outputs,
            counters,
            bounds,
            is_empty_reduction,
        })
    }
}

fn require(holds: bool, rule: &'static str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::Invalid, format!("malformed loop nest: {rule}")))
    }
}
