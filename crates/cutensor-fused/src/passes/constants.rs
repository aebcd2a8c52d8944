//! Steps whose result is known, or is one of their operands.

use cutensor_core::program::returns_operand;

use crate::number::Number;
use crate::{BinaryOp, DType, Expr, FusedBuilder, Primitive};

/// What can stand for a step without being one.
pub(super) fn fold<'a>(
    builder: &'a FusedBuilder,
    primitive: Primitive,
    operands: &[Expr<'a>],
) -> Option<Expr<'a>> {
    let values: Vec<_> = (operands.iter())
        .map(|&operand| builder.bits(operand).map(|bits| Number::from_bits(operand.dtype(), bits)))
        .collect();
    if let Some(position) = returned_operand(primitive, operands[0].dtype(), &values) {
        return Some(operands[position]);
    }
    let types: Vec<_> = operands.iter().map(|operand| operand.dtype()).collect();
    let dtype = primitive.result_type(&types).ok()?;
    let result = match (primitive, &values[..]) {
        (Primitive::AsType(_), &[Some(value)]) => converts_alike(value, dtype).then_some(value)?,
        // An engine keeps these in `f32`, where they may not overflow.
        _ if dtype.is_half() => return None,
        (Primitive::Unary(operator), &[Some(value)]) => value.unary(operator)?,
        (Primitive::Binary(operator), &[Some(left), Some(right)]) => {
            left.binary(operator, right)?
        }
        _ => return None,
    };
    let scalar = match result {
        // Truncating here and then to the type's width is how integers wrap.
        Number::Integer(integer) if dtype.is_integer() => (integer as u64).into(),
        _ if result.is_nan() || dtype == DType::ComplexF64 => return None,
        _ => result.to_scalar(),
    };
    Some(builder.constant_with_bits(dtype, scalar.to_bits(dtype) as u64))
}

/// Whether making a constant of `value` gives what an engine's conversion would.
fn converts_alike(value: Number, dtype: DType) -> bool {
    match value {
        Number::Integer(_) if dtype.is_integer() => true,
        _ => value.to_scalar().converts_to(dtype),
    }
}

/// The position of the operand that the step returns whatever its value. `dtype` is the first's.
fn returned_operand(
    primitive: Primitive,
    dtype: DType,
    values: &[Option<Number>],
) -> Option<usize> {
    // Complex constants never match: multiplying an infinity by 1 + 0i gives a NaN part.
    let is = |position: usize, neutral: f64| match values[position] {
        Some(Number::Real(value)) => value.to_bits() == neutral.to_bits(),
        Some(Number::Integer(value)) => value as f64 == neutral,
        _ => false,
    };
    match primitive {
        Primitive::Unary(operator) => returns_operand(operator, dtype).then_some(0),
        Primitive::AsType(to) => (to == dtype && !to.is_half()).then_some(0),
        Primitive::Select => {
            values[0].map(|condition| if condition == Number::Bool(true) { 1 } else { 2 })
        }
        // Adding +0 would turn −0 into +0.
        Primitive::Binary(BinaryOp::Add) if is(1, -0.0) => Some(0),
        Primitive::Binary(BinaryOp::Add) if is(0, -0.0) => Some(1),
        Primitive::Binary(BinaryOp::Sub) if is(1, 0.0) => Some(0),
        Primitive::Binary(BinaryOp::Mul | BinaryOp::Div | BinaryOp::Pow) if is(1, 1.0) => Some(0),
        Primitive::Binary(BinaryOp::Mul) if is(0, 1.0) => Some(1),
        Primitive::Binary(_) => None,
    }
}
