//! A step before its nest is built, while its tensors can still be cut into blocks.

use std::sync::Arc;

use cutensor::{ComputeType, Mode, OperandDescriptor, Result, Scalar};
use cutensor_core::lowering::{Buffer, Slot};
use cutensor_core::nest::{Bounds, NestOperand};
use cutensor_core::program::{Program, ProgramBuilder};

use crate::check::operand::distinct_bytes;

/// A tensor of a step.
#[derive(Clone, PartialEq)]
pub(super) struct LabelledSlot {
    pub(super) slot: Slot,
    /// If there is one fewer than the slot has axes, its first axis is indexed.
    pub(super) modes: Vec<Mode>,
}

/// Cuts a mode to the value of a parameter, plus an offset.
#[derive(Clone)]
pub(super) struct Limit {
    pub(super) mode: Mode,
    pub(super) parameter: Slot,
    pub(super) offset: isize,
}

#[derive(Clone)]
pub(super) enum Formula {
    Program {
        kind: &'static str,
        program: Program,
        counters: Vec<Mode>,
        /// Whether its one output [keeps the greatest](NestOperand::keeping_greatest) value.
        keeps_greatest: bool,
    },
    /// With β, the last input is C.
    Einsum { alpha: Scalar, beta: Option<Scalar>, compute: ComputeType },
}

#[derive(Clone)]
pub(super) struct Draft {
    pub(super) formula: Formula,
    pub(super) inputs: Vec<LabelledSlot>,
    pub(super) outputs: Vec<LabelledSlot>,
    pub(super) reduced: Vec<Mode>,
    pub(super) limits: Vec<Limit>,
    /// The position of its op.
    pub(super) op: usize,
    pub(super) label: Arc<str>,
}

impl LabelledSlot {
    pub(super) fn is_indexed(&self) -> bool {
        self.modes.len() < self.slot.tensor().rank()
    }

    pub(super) fn operand(&self) -> Result<NestOperand> {
        let tensor = self.slot.tensor().clone();
        match self.is_indexed() {
            true => NestOperand::indexed(tensor, 0, &self.modes),
            false => NestOperand::new(tensor, &self.modes),
        }
    }

    pub(super) fn descriptor(&self) -> Result<OperandDescriptor> {
        OperandDescriptor::new(self.slot.tensor().clone(), &self.modes)
    }

    /// Each mode with its extent and stride.
    pub(super) fn axes(&self) -> impl Iterator<Item = (Mode, (usize, isize))> {
        self.modes.iter().copied().zip(self.slot.tensor().axes().skip(self.is_indexed().into()))
    }

    pub(super) fn bytes(&self) -> usize {
        distinct_bytes(&self.slot)
    }

    /// `length` positions of `mode`, from `start`.
    pub(super) fn narrow(&mut self, mode: Mode, start: usize, length: usize) -> Result<()> {
        for (axis, _) in
            (usize::from(self.is_indexed())..).zip(&self.modes).filter(|&(_, &own)| own == mode)
        {
            self.slot = self.slot.narrow(axis, start, length)?;
        }
        Ok(())
    }

    /// For each mode of `written`, the mode along which this reads it; none unless this is all of that
    /// tensor, at most permuted and broadcast.
    pub(super) fn modes_of(&self, written: &Self) -> Option<Vec<Mode>> {
        let moving = || self.axes().filter(|&(_, (_, stride))| stride != 0);
        let is_whole = |it: &Self| !it.is_indexed() && it.slot.byte_offset() == 0;
        let fills =
            written.slot.tensor().element_count() == written.slot.buffer_tensor().element_count();
        if !(is_whole(self)
            && is_whole(written)
            && fills
            && moving().count() == written.modes.len())
        {
            return None;
        }
        written
            .axes()
            .map(|(_, layout)| Some(moving().find(|&(_, own)| own == layout)?.0))
            .collect()
    }
}

impl Draft {
    pub(super) fn tensors(&self) -> impl Iterator<Item = &LabelledSlot> {
        self.inputs.iter().chain(&self.outputs)
    }

    pub(super) fn extent(&self, mode: Mode) -> usize {
        self.tensors()
            .flat_map(LabelledSlot::axes)
            .find(|&(own, _)| own == mode)
            .map_or(1, |(_, (extent, _))| extent)
    }

    /// The `limits` as core takes them. What the caller sees must stay as it is beyond them.
    pub(super) fn bounds<'a>(limits: impl Iterator<Item = &'a Limit>, outputs: &[Slot]) -> Bounds {
        Bounds {
            modes: limits.map(|limit| (limit.mode, limit.offset)).collect(),
            guards: outputs
                .iter()
                .map(|slot| !matches!(slot.buffer(), Buffer::Temporary(_)))
                .collect(),
        }
    }
}

/// Starts a program over `inputs`.
pub(super) fn builder(inputs: &[LabelledSlot]) -> ProgramBuilder {
    let dtypes: Vec<_> = inputs.iter().map(|input| input.slot.tensor().dtype()).collect();
    ProgramBuilder::new(&dtypes, &[])
}
