//! Evaluates a graph as written, one element and one step at a time.

use cutensor::{BinaryOp, ComputeType, DType, Engine, UnaryOp};
use cutensor_fused::{Fused, FusedRef, Primitive};

use super::Case;
use crate::reference::{Arithmetic, Estimate};
use crate::{Array, Value};

/// What each element of an output may be. Where cuTENSOR is `forced`, halves are rounded between
/// plans, and complex operands are multiplied by 1.
pub(super) fn evaluate(case: &Case, output: usize, forced: Option<Engine>) -> Vec<Estimate> {
    let extents = &case.outputs[output].extents;
    let columns: Vec<_> = case.inputs.iter().map(|(array, _)| broadcast(array, extents)).collect();
    let element = |index: usize| {
        // An input that does not broadcast to this output is one that the output does not read.
        let input = |column: &Option<Vec<Value>>| match column {
            Some(values) => Estimate::exact(values[index]),
            None => Estimate::Unspecified,
        };
        let inputs: Vec<_> = columns.iter().map(input).collect();
        steps(&case.graph, &inputs, forced)[case.graph.outputs()[output]].0
    };
    (0..extents.iter().product()).map(element).collect()
}

fn broadcast(array: &Array, extents: &[usize]) -> Option<Vec<Value>> {
    let mut strides = vec![0; extents.len().checked_sub(array.extents.len())?];
    for (&extent, &stride) in array.extents.iter().zip(&array.strides) {
        if extent != 1 && extent != extents[strides.len()] {
            return None;
        }
        strides.push(if extent == 1 { 0 } else { stride });
    }
    let positions = array.window(extents, &strides, array.offset).positions();
    Some(positions.into_iter().map(|position| array.get(position)).collect())
}

/// Whether a step must see a half as it would be stored.
fn reads_rounded(primitive: Primitive) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    match primitive {
        Primitive::Unary(operator) => matches!(operator, Ceil | Floor | Round | Trunc | Sign),
        Primitive::Binary(FloorDiv | Remainder | Fmod | Complex) => true,
        Primitive::Binary(operator) => operator.is_comparison(),
        _ => false,
    }
}

/// What each step of `graph` may be, and its type. A half is not yet rounded.
pub(crate) fn steps(
    graph: &Fused,
    inputs: &[Estimate],
    forced: Option<Engine>,
) -> Vec<(Estimate, DType)> {
    let is_forced = forced == Some(Engine::Cutensor);
    let mut results: Vec<(Estimate, DType)> = Vec::with_capacity(graph.len());
    for (primitive, operands) in graph.steps() {
        let unrounded = |position: usize| match operands[position] {
            FusedRef::Input(input) if is_forced && graph.inputs()[input].is_complex() => {
                let dtype = graph.inputs()[input];
                (Arithmetic::of(dtype).on_cutensor().scale(1.into(), inputs[input]), dtype)
            }
            FusedRef::Input(input) => (inputs[input], graph.inputs()[input]),
            FusedRef::Step(step) => results[step],
            FusedRef::Constant(constant) => {
                let (dtype, bits) = graph.constants()[constant];
                (Estimate::exact(Value::decode(dtype, &bits.to_le_bytes()[..dtype.size()])), dtype)
            }
        };
        let operand = |position: usize| {
            let (estimate, dtype) = unrounded(position);
            let is_output = matches!(operands[position], FusedRef::Step(step) if graph.outputs().contains(&step));
            let is_rounded = dtype.is_half() && (is_output || reads_rounded(*primitive));
            (if is_rounded { Arithmetic::cast(estimate, dtype) } else { estimate }, dtype)
        };
        let (first, dtype) = operand(0);
        let arithmetic = match dtype {
            DType::F16 if is_forced => Arithmetic::of(DType::F32).permitting(ComputeType::F16),
            DType::BF16 if is_forced => Arithmetic::of(DType::F32).permitting(ComputeType::BF16),
            DType::F16 | DType::BF16 => Arithmetic::of(DType::F32),
            _ => Arithmetic::of(dtype),
        };
        results.push(match *primitive {
            Primitive::Unary(operator @ (UnaryOp::Abs | UnaryOp::Real | UnaryOp::Imag))
                if dtype.is_complex() =>
            {
                let magnitude = match arithmetic.unary(operator, first) {
                    Estimate::Near(value, error) => {
                        Estimate::Near(value.complex().re.into(), error)
                    }
                    other => other,
                };
                (magnitude, dtype.real())
            }
            Primitive::Unary(operator) => (arithmetic.unary(operator, first), dtype),
            Primitive::Binary(operator) => {
                let result = arithmetic.binary(operator, first, operand(1).0);
                match operator {
                    BinaryOp::Complex if dtype == DType::F64 => (result, DType::ComplexF64),
                    BinaryOp::Complex => (result, DType::ComplexF32),
                    _ => (result, if operator.is_comparison() { DType::Bool } else { dtype }),
                }
            }
            Primitive::Select => match first {
                Estimate::Near(truth, _) => operand(if truth == 0.into() { 2 } else { 1 }),
                _ => (Estimate::Unspecified, operand(1).1),
            },
            Primitive::AsType(to) => (Arithmetic::cast(Arithmetic::cast(first, dtype), to), to),
            other => panic!("the reference lacks {other}"),
        });
    }
    results
}
