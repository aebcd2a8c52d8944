//! What is known of a program's values before tiles are chosen.

use cutensor_core::nest::{AxisSet, Nest};
use cutensor_core::program::{Instruction, Value};
use cutensor_core::{BinaryOp, DType, ReductionOp};

use super::code::Level;
use super::tiling::reach;
use crate::Isa;
use crate::kernels::binary::logical;

pub struct Analysis {
    pub levels: Vec<Level>,
    /// For each value, how many passes over a row must come before it.
    pub depths: Vec<usize>,
    /// For each value, the operand that its own kernel computes on the way.
    pub absorbed: Vec<Option<Value>>,
    pub is_absorbed: Vec<bool>,
    /// For each `Bool` value, whether all that read it take any nonzero byte as true.
    pub may_be_any_byte: Vec<bool>,
    /// The axes that are walked from their ends, since most of the data runs backwards along them.
    pub reversed: AxisSet,
}

/// The operator of an instruction that two-step kernels can include.
pub fn simple_operator(instruction: Instruction) -> Option<BinaryOp> {
    match instruction {
        Instruction::Binary(operator @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul), ..) => {
            Some(operator)
        }
        Instruction::Scale { .. } => Some(BinaryOp::Mul),
        _ => None,
    }
}

/// The level at which a tensor with these strides is read or written.
pub fn level_of(nest: &Nest, strides: &[isize]) -> Level {
    if strides.iter().all(|&stride| stride == 0) {
        Level::Uniform
    } else if nest.moves_in_row(strides) {
        Level::Point
    } else {
        outermost_tiled(nest)
    }
}

/// The lowest level that has tiles.
pub fn outermost_tiled(nest: &Nest) -> Level {
    if nest.kept_rank() == nest.extents().len() { Level::Point } else { Level::Row }
}

fn reversed_axes(nest: &Nest) -> AxisSet {
    let runs_backwards = |&axis: &usize| {
        let accesses = nest.inputs().iter().chain(nest.outputs());
        let votes = accesses.map(|it| it.strides[axis].signum() as f64 * reach(nest, it) as f64);
        nest.counters().iter().all(|counter| counter[axis] == 0) && votes.sum::<f64>() < 0.0
    };
    (0..nest.extents().len()).filter(runs_backwards).fold(0, |axes, axis| axes | 1 << axis)
}

impl Analysis {
    pub fn new(nest: &Nest) -> Self {
        let program = nest.program();
        let instructions = program.instructions();
        let mut uses = vec![0usize; instructions.len()];
        let stored = program.stores().iter().flat_map(|store| store.operands());
        let read = instructions.iter().flat_map(|instruction| instruction.operands());
        read.chain(stored).for_each(|value| uses[value] += 1);

        let mut tolerant_uses = vec![0; instructions.len()];
        for &instruction in instructions {
            match instruction {
                Instruction::Binary(operator, x, y)
                    if logical(Isa::Baseline, operator).is_some() =>
                {
                    [x, y].into_iter().for_each(|value| tolerant_uses[value] += 1);
                }
                Instruction::Select(condition, ..) => tolerant_uses[condition] += 1,
                _ => {}
            }
        }
        let may_be_any_byte =
            tolerant_uses.iter().zip(&uses).map(|(some, all)| some == all).collect();

        let is_absorbed = vec![false; instructions.len()];
        let mut analysis = Self {
            levels: vec![],
            depths: vec![],
            absorbed: vec![],
            is_absorbed,
            may_be_any_byte,
            reversed: reversed_axes(nest),
        };
        for &instruction in instructions {
            let own = match instruction {
                Instruction::Counter(counter) => {
                    level_of(nest, &nest.counters()[counter]).max(outermost_tiled(nest))
                }
                Instruction::Gather { input, .. } => {
                    level_of(nest, &nest.inputs()[input].strides).max(outermost_tiled(nest))
                }
                _ => (instruction.input())
                    .map_or(Level::Uniform, |input| level_of(nest, &nest.inputs()[input].strides)),
            };
            let is_reduce = matches!(instruction, Instruction::Reduce(..));
            let operands = || instruction.operands();
            let level = operands().map(|operand| analysis.levels[operand]).fold(own, Level::max);
            let depth = operands().map(|operand| analysis.depths[operand]).max().unwrap_or(0);

            let can_absorb = |&operand: &Value| {
                let inner = simple_operator(instructions[operand]);
                let dtype = program.dtype(operand);
                let is_real = matches!(dtype, DType::F32 | DType::F64);
                let has_kernel = match instruction {
                    Instruction::Reduce(ReductionOp::Sum, _) => {
                        inner == Some(BinaryOp::Mul)
                            && level == Level::Point
                            && (is_real || dtype.is_complex())
                    }
                    _ => is_real && inner.is_some() && simple_operator(instruction).is_some(),
                };
                has_kernel
                    && uses[operand] == 1
                    && analysis.levels[operand] == level
                    && analysis.absorbed[operand].is_none()
            };
            let absorbed = operands().find(can_absorb);
            absorbed.inspect(|&operand| analysis.is_absorbed[operand] = true);
            analysis.absorbed.push(absorbed);
            analysis.levels.push(if is_reduce { Level::Row } else { level });
            analysis.depths.push(depth + usize::from(is_reduce));
        }
        analysis
    }
}
