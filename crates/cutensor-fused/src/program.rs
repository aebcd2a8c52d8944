//! From a graph to the scalar program that the engines run.

use std::collections::HashMap;

use cutensor_core::program::{Instruction, ProgramBuilder, Value};

use crate::mistake::check_types;
use crate::number::Number;
use crate::passes::Traced;
use crate::{BinaryOp, DType, Fused, FusedRef, Primitive, Result, UnaryOp};

/// Each multiplication rounds, so a higher power would be less accurate than `pow`.
const MAX_MULTIPLIED_EXPONENT: u8 = 4;

impl Fused {
    /// Appends the graph to a program. `inputs` have the types [`inputs`](Self::inputs), and the
    /// values returned have the types [`dtypes`](Self::dtypes).
    ///
    /// It is for `cutensor-graph`, which pins the same `cutensor-core`, and may change.
    #[doc(hidden)]
    pub fn append_to(&self, builder: &mut ProgramBuilder, inputs: &[Value]) -> Result<Vec<Value>> {
        let input_types = inputs.iter().map(|&value| builder.dtype(value));
        check_types("input", self.inputs().iter().copied(), input_types)?;
        Traced::new(self).with_outputs_rounded().graph.write_steps(builder, inputs)
    }

    /// Appends the steps as they stand.
    pub(crate) fn write_steps(
        &self,
        builder: &mut ProgramBuilder,
        inputs: &[Value],
    ) -> Result<Vec<Value>> {
        let mut writer = Writer { builder, casts: HashMap::new() };
        let constants = (self.constants().iter())
            .map(|&(dtype, bits)| {
                Ok((writer.builder.push(Instruction::Constant(dtype, bits.into()))?, dtype))
            })
            .collect::<Result<Vec<_>>>()?;
        let mut steps = Vec::with_capacity(self.len());
        for ((primitive, operands), &dtype) in self.steps().iter().zip(self.step_types()) {
            let operand = |&operand: &FusedRef| match operand {
                FusedRef::Input(input) => (inputs[input], self.inputs()[input]),
                FusedRef::Step(step) => steps[step],
                FusedRef::Constant(constant) => constants[constant],
            };
            let values: Vec<_> = operands.iter().map(operand).collect();
            let value = match self.small_exponent(*primitive, operands) {
                Some(exponent) => writer.power(values[0], exponent)?,
                None => writer.step(*primitive, &values)?,
            };
            steps.push((value, dtype));
        }
        self.outputs().iter().map(|&step| writer.rounded(steps[step])).collect()
    }

    /// The exponent of a real power that multiplications give as accurately as `pow`, and sooner.
    fn small_exponent(&self, primitive: Primitive, operands: &[FusedRef]) -> Option<u8> {
        let (Primitive::Binary(BinaryOp::Pow), &[_, FusedRef::Constant(constant)]) =
            (primitive, operands)
        else {
            return None;
        };
        let (dtype, bits) = self.constants()[constant];
        let exponent = Number::from_bits(dtype, bits).to_real()?;
        (2..=MAX_MULTIPLIED_EXPONENT).find(|&small| f64::from(small) == exponent)
    }
}

/// A value and its type in the graph. If that is a half type, the value may be an `F32`.
type TypedValue = (Value, DType);

struct Writer<'a> {
    builder: &'a mut ProgramBuilder,
    casts: HashMap<(Value, DType), Value>,
}

impl Writer<'_> {
    fn step(&mut self, primitive: Primitive, operands: &[TypedValue]) -> Result<Value> {
        // Kept in `f32`, a half that overflows would be finite to `isinf`, and one that rounds up to a
        // whole number would be below it to `floor`. The parts of a complex number leave the type.
        let rounds = primitive.jumps() || primitive == Primitive::Binary(BinaryOp::Complex);
        let mut operand = |position: usize| {
            let carried @ (_, dtype) = operands[position];
            let carried = if rounds { (self.rounded(carried)?, dtype) } else { carried };
            self.widened(carried)
        };
        let instruction = match primitive {
            // It clears a bit, for which a half need not be widened.
            Primitive::Unary(UnaryOp::Abs) => Instruction::Unary(UnaryOp::Abs, operands[0].0),
            Primitive::Unary(operator) => Instruction::Unary(operator, operand(0)?),
            Primitive::Binary(operator) => Instruction::Binary(operator, operand(0)?, operand(1)?),
            Primitive::Select => Instruction::Select(operand(0)?, operand(1)?, operand(2)?),
            Primitive::AsType(dtype) => {
                let rounded = self.rounded(operands[0])?;
                return self.cast(rounded, dtype);
            }
        };
        self.builder.push(instruction)
    }

    fn power(&mut self, base: TypedValue, exponent: u8) -> Result<Value> {
        let base = self.widened(base)?;
        (1..exponent).try_fold(base, |product, _| {
            self.builder.push(Instruction::Binary(BinaryOp::Mul, product, base))
        })
    }

    fn widened(&mut self, (value, dtype): TypedValue) -> Result<Value> {
        if dtype.is_half() { self.cast(value, DType::F32) } else { Ok(value) }
    }

    fn rounded(&mut self, (value, dtype): TypedValue) -> Result<Value> {
        self.cast(value, dtype)
    }

    fn cast(&mut self, value: Value, dtype: DType) -> Result<Value> {
        if let Some(&cast) = self.casts.get(&(value, dtype)) {
            return Ok(cast);
        }
        let cast = self.builder.push(Instruction::Cast(dtype, value))?;
        self.casts.insert((value, dtype), cast);
        Ok(cast)
    }
}
