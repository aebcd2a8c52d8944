//! Copies into tables: of staged results, and scatters.

use cutensor::{BinaryOp, DType, Mode, Result, Scalar, TensorDescriptor};
use cutensor_core::program::{Instruction, ProgramBuilder, Store, Value};

use super::draft::builder;
use super::{Formula, LabelledSlot, Limit, Lowerer};
use crate::check::node::Node;
use crate::check::operand::{Operand, RowChoice, overlap};
use crate::check::space::NO_AXIS;
use crate::{Dst, Op};

/// The value and the row that a small step stores.
type Stored = Result<(Value, Option<Value>)>;

impl Lowerer<'_> {
    /// Copies `from` to `to`, which is a write of the unfused `op`.
    pub(super) fn copy(
        &mut self,
        from: &Operand,
        to: &Operand,
        op: &Op,
        node: &Node,
    ) -> Result<()> {
        let (mut inputs, limits) = (vec![LabelledSlot::from(from)], self.limits_on(node, &to.axes));
        let (Some(RowChoice::Parameter(parameter)), &Dst::Rows { axis, .. }, Some(landing)) =
            (to.rows, &op.dst, &node.landing)
        else {
            return self.small_step("Copy", inputs, to.into(), limits, None, |it| {
                Ok((it.push(Instruction::Load(0))?, None))
            });
        };
        inputs.push(LabelledSlot { slot: self.tensors[parameter].slot.clone(), modes: vec![] });
        // The live rows may fit in the table where the axis's full extent does not, so with a bound each row
        // is stored by its own index.
        let (mut target, mut counted) = (LabelledSlot::from(to), None);
        let (inner, mut later) = (landing.extents[axis + 1..].iter().product(), 1usize);
        let position = to.axes.iter().rposition(|&own| {
            later *= node.extents[own];
            later > inner
        });
        // A bounded axis is never split, so it is all of the rows.
        let is_bounded = |&at: &usize| limits.iter().any(|limit| limit.mode == target.modes[at]);
        if let Some(rows) = position.filter(|at| landing.extents[axis] > 1 && is_bounded(at)) {
            counted = Some(target.modes.remove(rows));
            target.slot = self.rows_first(to, axis, rows)?;
        }
        self.small_step("Copy", inputs, target, limits, counted, |builder| {
            let mut row = builder.push(Instruction::Load(1))?;
            if counted.is_some() {
                let position = builder.push(Instruction::Counter(0))?;
                row = builder.push(Instruction::Binary(BinaryOp::Add, row, position))?;
            }
            Ok((builder.push(Instruction::Load(0))?, Some(row)))
        })
    }

    /// The table of `write` with `axis` first, and then the axes of `write` but the one at `rows`.
    fn rows_first(
        &self,
        write: &Operand,
        axis: usize,
        rows: usize,
    ) -> Result<cutensor_core::lowering::Slot> {
        let table = &self.tensors[write.tensor].slot;
        let order: Vec<_> =
            [axis].into_iter().chain((0..table.tensor().rank()).filter(|&it| it != axis)).collect();
        let mut extents = write.slot.tensor().extents().to_vec();
        extents[0] = table.tensor().extents()[axis];
        extents.remove(1 + rows);
        Ok(table
            .permute(&order)?
            .reshape(&extents)
            .expect("the axes of the table are only split or dropped"))
    }

    pub(super) fn scatter(&mut self, node: &Node, axis: usize) -> Result<()> {
        let (table, limits) = (&node.writes[0], self.limits_on(node, &Vec::from_iter(node.axes())));
        if node.extents.contains(&0) || table.slot.tensor().element_count() == 0 {
            return Ok(());
        }
        let mut operand = |read: &Operand| -> Result<LabelledSlot> {
            if !overlap(&read.slot, &table.slot) {
                return Ok(read.into());
            }
            let (staged, limits) =
                (LabelledSlot::from(&self.stage(read)?), self.limits_on(node, &read.axes));
            self.small_step("Copy", vec![read.into()], staged.clone(), limits, None, |it| {
                Ok((it.push(Instruction::Load(0))?, None))
            })?;
            Ok(staged)
        };
        let (mut positions, value) = (operand(&node.reads[1])?, operand(&node.reads[2])?);
        if node.extents[axis] > 1 {
            positions = self.last_positions(node, positions, axis)?;
        }
        self.small_step("Scatter", vec![value, positions], table.into(), limits, None, |builder| {
            Ok((builder.push(Instruction::Load(0))?, Some(row(builder, 1)?)))
        })
    }

    /// `positions` with −1 for each that is repeated later along `axis`, so that no two rows race.
    fn last_positions(
        &mut self,
        node: &Node,
        positions: LabelledSlot,
        axis: usize,
    ) -> Result<LabelledSlot> {
        let (mode, rows) = (axis as Mode, node.writes[0].slot.tensor().extents()[0]);
        let batch: Vec<_> = positions.modes.iter().copied().filter(|&own| own != mode).collect();
        let modes = [&batch[..], &[mode]].concat();
        let extents = |modes: &[Mode]| {
            modes.iter().map(|&mode| node.extents[mode as usize]).collect::<Vec<_>>()
        };
        let limits = self.limits_on(node, &Vec::from_iter(modes.iter().map(|&mode| mode as usize)));
        let mut temporary = |extents: &[usize]| {
            Ok::<_, cutensor::Error>(
                self.temporaries.add(TensorDescriptor::contiguous(extents, DType::I64)?),
            )
        };
        let (owners, resolved) =
            (temporary(&[&[rows], &extents(&batch)[..]].concat())?, temporary(&extents(&modes))?);
        let (owners, resolved) = (
            LabelledSlot { slot: owners, modes: batch.clone() },
            LabelledSlot { slot: resolved, modes: modes.clone() },
        );
        // Positions that are broadcast along the axis still need it, so that the last one wins.
        let spread = match positions.modes.contains(&mode) {
            true => positions.slot,
            false => positions
                .slot
                .reshape(&[&extents(&batch)[..], &[1]].concat())
                .expect("an axis of extent 1 can be added"),
        };
        let positions = LabelledSlot { slot: spread.broadcast(&extents(&modes))?, modes };

        let none = Instruction::Constant(DType::I64, Scalar::from(-1).to_bits(DType::I64));
        let all =
            LabelledSlot { modes: [&[NO_AXIS as Mode], &batch[..]].concat(), ..owners.clone() };
        self.small_step("Scatter", vec![], all, vec![], None, |builder| {
            Ok((builder.push(none)?, None))
        })?;
        self.small_step(
            "Scatter",
            vec![positions.clone()],
            owners.clone(),
            limits.clone(),
            Some(mode),
            |builder| Ok((builder.push(Instruction::Counter(0))?, Some(row(builder, 0)?))),
        )?;
        if let Some(super::Draft { formula: Formula::Program { keeps_greatest, .. }, .. }) =
            self.drafts.last_mut()
        {
            *keeps_greatest = true;
        }
        self.small_step(
            "Scatter",
            vec![positions, owners],
            resolved.clone(),
            limits,
            Some(mode),
            |builder| {
                let (row, own) = (row(builder, 0)?, builder.push(Instruction::Counter(0))?);
                let (owner, none) =
                    (builder.push(Instruction::Gather { input: 1, row })?, builder.push(none)?);
                let is_last = builder.push(Instruction::Binary(BinaryOp::Equal, owner, own))?;
                Ok((builder.push(Instruction::Select(is_last, row, none))?, None))
            },
        )?;
        Ok(resolved)
    }

    /// Adds an element-wise step with one output, and perhaps a counter.
    fn small_step(
        &mut self,
        kind: &'static str,
        inputs: Vec<LabelledSlot>,
        output: LabelledSlot,
        limits: Vec<Limit>,
        counter: Option<Mode>,
        write: impl FnOnce(&mut ProgramBuilder) -> Stored,
    ) -> Result<()> {
        let mut builder = builder(&inputs);
        let (value, row) = write(&mut builder)?;
        let program = builder.finish(vec![Store { output: 0, value, row }])?;
        let formula = Formula::Program {
            kind,
            program,
            counters: counter.into_iter().collect(),
            keeps_greatest: false,
        };
        self.drafts.push(self.draft(formula, inputs, vec![output], limits));
        Ok(())
    }
}

fn row(builder: &mut ProgramBuilder, input: usize) -> Result<Value> {
    let position = builder.push(Instruction::Load(input))?;
    builder.push(Instruction::Cast(DType::I64, position))
}
