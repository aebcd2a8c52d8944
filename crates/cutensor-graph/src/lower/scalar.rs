//! What each op computes at one point of a nest.

use cutensor::{BinaryOp, DType, Mode, ReductionOp, Result, Scalar, UnaryOp};
use cutensor_core::program::{Instruction, ProgramBuilder, Value};

use super::einsum::widest_type;
use crate::region::Part;
use crate::space::Axis;
use crate::{Sym, TensorOpSpec};

/// The greatest magnitude of a quantised code.
const CODE_LIMIT: u8 = 127;

pub(super) struct Emitter {
    pub(super) builder: ProgramBuilder,
    pub(super) counters: Vec<Mode>,
}

impl Emitter {
    /// Appends `part`, and gives its results. They are rounded to their types as if they were
    /// stored, so that fusing changes no value. The table of a gather is the number of an input,
    /// and the bound of its rows follows its operands.
    pub(super) fn part(
        &mut self,
        part: Part<'_>,
        operands: &[Value],
        mode: &dyn Fn(Axis) -> Mode,
    ) -> Result<Vec<Value>> {
        let dtype = part.node.writes[0].dtype();
        // Other parts may reduce where this one has only axes of extent 1.
        let reduces = !part.node.reduced.is_empty();
        let result = match &part.op.sym {
            Sym::Prim(TensorOpSpec::Map(program) | TensorOpSpec::Update { program, .. }) => {
                return program.append_to(&mut self.builder, operands);
            }
            Sym::Quantize { .. } => return self.quantize(operands[0], reduces),
            Sym::Prim(TensorOpSpec::Einsum { .. } | TensorOpSpec::EinsumAs { .. }) => {
                let (alpha, beta) = part.op.sym.einsum_factors().expect("it is an einsum");
                self.einsum(operands, alpha, beta, arithmetic(widest_type(part.node)), reduces)?
            }
            &Sym::Prim(TensorOpSpec::Reduce { reduction, .. }) => {
                let value = self.widen(operands[0])?;
                self.reduce(reduction, value, reduces)?
            }
            Sym::Prim(TensorOpSpec::Gather { .. }) => {
                let mut row = self.push(Instruction::Cast(DType::I64, operands[1]))?;
                if let Some(&live_rows) = operands.get(2) {
                    let (is_live, none) = (
                        self.binary(BinaryOp::Less, row, live_rows)?,
                        self.constant(-1, DType::I64)?,
                    );
                    row = self.push(Instruction::Select(is_live, row, none))?;
                }
                self.push(Instruction::Gather { input: operands[0], row })?
            }
            Sym::Prim(TensorOpSpec::Iota { .. }) => match part.node.axes().next() {
                Some(axis) => self.counter(mode(axis))?,
                None => self.constant(0, DType::I64)?,
            },
            &Sym::Prim(TensorOpSpec::Argmax { axis }) if reduces => {
                self.argmax(operands[0], mode(axis))?
            }
            Sym::Prim(TensorOpSpec::Argmax { .. }) => self.constant(0, DType::I64)?,
            Sym::View(_) => operands[0],
            Sym::Fused { .. } | Sym::Prim(TensorOpSpec::Scatter { .. }) => {
                unreachable!("it is never a part")
            }
        };
        Ok(vec![self.push(Instruction::Cast(dtype, result))?])
    }

    pub(super) fn push(&mut self, instruction: Instruction) -> Result<Value> {
        self.builder.push(instruction)
    }

    fn einsum(
        &mut self,
        operands: &[Value],
        alpha: Scalar,
        beta: Option<Scalar>,
        dtype: DType,
        reduces: bool,
    ) -> Result<Value> {
        let (factors, addend) = operands.split_at(operands.len() - usize::from(beta.is_some()));
        let mut product = self.push(Instruction::Cast(dtype, factors[0]))?;
        for &factor in &factors[1..] {
            let factor = self.push(Instruction::Cast(dtype, factor))?;
            product = self.binary(BinaryOp::Mul, product, factor)?;
        }
        let sum = self.reduce(ReductionOp::Sum, product, reduces)?;
        let scaled = self.scale(sum, alpha)?;
        let Some(beta) = beta.filter(|beta| beta.to_integer() != Some(0)) else {
            return Ok(scaled);
        };
        let addend = self.widen(addend[0])?;
        let addend = self.scale(addend, beta)?;
        self.binary(BinaryOp::Add, scaled, addend)
    }

    fn argmax(&mut self, operand: Value, mode: Mode) -> Result<Value> {
        let value = self.widen(operand)?;
        self.counters.push(mode);
        self.builder.argmax(value, self.counters.len() - 1)
    }

    fn quantize(&mut self, operand: Value, reduces: bool) -> Result<Vec<Value>> {
        let value = self.widen(operand)?;
        let dtype = self.builder.dtype(value);
        let magnitude = self.push(Instruction::Unary(UnaryOp::Abs, value))?;
        let greatest = self.reduce(ReductionOp::Max, magnitude, reduces)?;
        let limit = self.constant(CODE_LIMIT, dtype)?;
        let scale = self.binary(BinaryOp::Div, greatest, limit)?;

        let (zero, infinity) = (self.constant(0, dtype)?, self.constant(f64::INFINITY, dtype)?);
        let has_no_scale = self.binary(BinaryOp::Equal, scale, zero)?;
        let divisor = self.push(Instruction::Select(has_no_scale, infinity, scale))?;
        let quotient = self.binary(BinaryOp::Div, value, divisor)?;

        // The cast drops the fraction. Adding a whole half first would round up the number just below one.
        let half = if dtype == DType::F64 { 0.5f64.next_down() } else { 0.5f32.next_down().into() };
        let (up, down) = (self.constant(half, dtype)?, self.constant(-half, dtype)?);
        let is_negative = self.binary(BinaryOp::Less, value, zero)?;
        let away = self.push(Instruction::Select(is_negative, down, up))?;
        let code = self.binary(BinaryOp::Add, quotient, away)?;
        Ok(vec![
            self.push(Instruction::Cast(DType::I8, code))?,
            self.push(Instruction::Cast(DType::F16, scale))?,
        ])
    }

    fn reduce(&mut self, reduction: ReductionOp, value: Value, reduces: bool) -> Result<Value> {
        if reduces { self.push(Instruction::Reduce(reduction, value)) } else { Ok(value) }
    }

    fn scale(&mut self, value: Value, factor: Scalar) -> Result<Value> {
        if factor.to_integer() == Some(1) {
            return Ok(value);
        }
        let factor = self.constant(factor, self.builder.dtype(value))?;
        self.binary(BinaryOp::Mul, factor, value)
    }

    fn counter(&mut self, mode: Mode) -> Result<Value> {
        self.counters.push(mode);
        self.push(Instruction::Counter(self.counters.len() - 1))
    }

    fn widen(&mut self, value: Value) -> Result<Value> {
        self.push(Instruction::Cast(arithmetic(self.builder.dtype(value)), value))
    }

    fn binary(&mut self, operator: BinaryOp, left: Value, right: Value) -> Result<Value> {
        self.push(Instruction::Binary(operator, left, right))
    }

    fn constant(&mut self, value: impl Into<Scalar>, dtype: DType) -> Result<Value> {
        self.push(Instruction::Constant(dtype, value.into().to_bits(dtype)))
    }
}

fn arithmetic(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}
