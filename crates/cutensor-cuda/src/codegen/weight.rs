//! A rough measure of the code that a program compiles to, which bounds unrolling and inlining.

use std::collections::HashMap;

use cutensor_core::program::{Instruction, Program, Value};
use cutensor_core::{BinaryOp, UnaryOp};

/// The most weight that is worth unrolling: past it, arithmetic and not memory sets the speed.
const BUDGET: usize = 640;

/// The weight that takes as long as moving one pack of a tensor.
const WEIGHT_OF_A_PACK: usize = 128;

/// An addition is 1.
fn weight_of(program: &Program, value: Value) -> usize {
    use {BinaryOp::*, UnaryOp::*};
    match program.instructions()[value] {
        Instruction::Constant(..) | Instruction::Scalar(_) => 0,
        Instruction::Unary(Negate | Abs | Relu | Conjugate | Not | Ceil | Floor | Round, _) => 1,
        Instruction::Unary(Reciprocal, _) | Instruction::Binary(Div, ..) => 16,
        Instruction::Unary(..) | Instruction::Binary(Pow, ..)
            if program.dtype(value).is_complex() =>
        {
            400
        }
        Instruction::Unary(Sin | Cos | Tan, _) | Instruction::Binary(Pow | FloorDiv, ..) => 64,
        Instruction::Unary(..) | Instruction::Binary(LogAddExp, ..) => 16,
        _ => 1,
    }
}

pub(super) fn weight(program: &Program) -> usize {
    (0..program.instructions().len()).map(|value| weight_of(program, value)).sum()
}

/// How many copies of the program a loop may unroll to; at least one.
pub(super) fn unroll_limit(program: &Program) -> usize {
    (BUDGET / weight(program).max(1)).max(1)
}

/// How many lanes a pack may have. With many `tensors`, even a heavy program waits for memory.
pub(super) fn lane_limit(program: &Program, tensors: usize) -> usize {
    BUDGET.max(WEIGHT_OF_A_PACK * tensors) / weight(program).max(1)
}

/// For each value, whether to compute it by a call. A function whose copies alone would pass the
/// budget is compiled once: inlined, two hundred sines take NVRTC tens of seconds.
pub(super) fn outlined(program: &Program) -> Vec<bool> {
    let values = 0..program.instructions().len();
    let function =
        |value: Value| (program.instructions()[value].map_operands(|_| 0), program.dtype(value));
    let mut totals = HashMap::new();
    for value in values.clone() {
        *totals.entry(function(value)).or_insert(0) += weight_of(program, value);
    }
    values.map(|value| weight_of(program, value) > 1 && totals[&function(value)] > BUDGET).collect()
}
