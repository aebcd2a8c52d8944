//! A rough measure of the code that a program compiles to, which bounds unrolling and inlining,
//! and the choice of what stays out of the source.

use std::collections::HashMap;

use cutensor_core::program::{Instruction, Program, Value};
use cutensor_core::{BinaryOp, DType, Scalar, UnaryOp};

/// The most weight that is worth unrolling: past it, arithmetic and not memory sets the speed.
const BUDGET: usize = 640;

/// The weight that takes as long as moving one pack of a tensor.
const WEIGHT_OF_A_PACK: usize = 128;

/// The weight of a division or a function such as `exp`; of one with a long path for some arguments, as
/// `sin` has for large ones; and of a function of complex numbers.
const SHORT_FUNCTION: usize = 16;
const LONG_FUNCTION: usize = 64;
const COMPLEX_FUNCTION: usize = 400;

/// An addition is 1.
fn weight_of(program: &Program, value: Value) -> usize {
    use {BinaryOp::*, UnaryOp::*};
    let is_complex = program.dtype(value).is_complex();
    match program.instructions()[value] {
        Instruction::Constant(..) | Instruction::Scalar(_) => 0,
        Instruction::Unary(Sign, _) if is_complex => LONG_FUNCTION,
        Instruction::Unary(operator, _) if operator.is_cheap() => 1,
        Instruction::Binary(operator, ..) if operator.is_cheap() => 1,
        Instruction::Unary(Reciprocal, _) | Instruction::Binary(Div, ..) => SHORT_FUNCTION,
        Instruction::Unary(..) | Instruction::Binary(..) if is_complex => COMPLEX_FUNCTION,
        Instruction::Unary(Sin | Cos | Tan, _)
        | Instruction::Binary(Pow | FloorDiv | Remainder | Fmod | Atan2, ..) => LONG_FUNCTION,
        Instruction::Unary(..) | Instruction::Binary(..) => SHORT_FUNCTION,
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

/// The most constants that are arguments, of which a kernel has little room.
const MOST_PASSED: usize = 64;

/// For each value, whether it is a constant to pass as an argument. Those that follow from a shape,
/// as the divisor of a mean does, would otherwise compile a kernel for each shape, and an instruction
/// reads an argument as cheaply as a literal. The few that let the compiler simplify stay literals.
pub(super) fn passed_constants(program: &Program) -> Vec<bool> {
    let instructions = program.instructions();
    let is_arbitrary =
        |value: f64| value.is_finite() && ![0.0, 0.5, 1.0, 2.0].contains(&value.abs());
    let mut is_passed: Vec<bool> = (instructions.iter())
        .map(|instruction| match *instruction {
            Instruction::Constant(dtype @ (DType::F32 | DType::F64), bits) => {
                is_arbitrary(Scalar::from_bits(bits, dtype).to_complex().re)
            }
            Instruction::Constant(DType::F16 | DType::BF16, bits) => bits != 0,
            _ => false,
        })
        .collect();
    for instruction in instructions {
        if let Instruction::Binary(BinaryOp::Pow, _, exponent) = *instruction {
            is_passed[exponent] = false;
        }
    }
    is_passed.iter_mut().filter(|it| **it).skip(MOST_PASSED).for_each(|it| *it = false);
    is_passed
}
