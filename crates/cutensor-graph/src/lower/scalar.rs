//! What each op computes at one point of a nest.

use cutensor::{BinaryOp, DType, Mode, ReductionOp, Result, UnaryOp};
use cutensor_core::program::{Coefficient, Instruction, ProgramBuilder, Value};

use super::einsum::widest_type;
use crate::check::node::Node;
use crate::check::region::Part;
use crate::check::space::Axis;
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
        let result = match &part.op.sym {
            Sym::Prim(TensorOpSpec::Map(program) | TensorOpSpec::Update { program, .. }) => {
                return program.append_to(&mut self.builder, operands);
            }
            Sym::Quantize { .. } => return self.quantize(operands[0], part.node),
            Sym::Prim(TensorOpSpec::Einsum { .. } | TensorOpSpec::EinsumAs { .. }) => {
                self.einsum(part, operands)?
            }
            &Sym::Prim(TensorOpSpec::Reduce { reduction, .. }) => {
                let value = self.widen(operands[0])?;
                self.reduce(reduction, value, part.node)?
            }
            Sym::Prim(TensorOpSpec::Gather { .. }) => {
                let mut row = self.push(Instruction::Cast(DType::I64, operands[1]))?;
                if let Some(&live_rows) = operands.get(2) {
                    let (is_live, none) = (
                        self.builder.binary(BinaryOp::Less, row, live_rows)?,
                        self.builder.constant(-1, DType::I64)?,
                    );
                    row = self.push(Instruction::Select(is_live, row, none))?;
                }
                self.push(Instruction::Gather { input: operands[0], row })?
            }
            Sym::Prim(TensorOpSpec::Iota { .. }) => match part.node.axes().next() {
                Some(axis) => self.counter(mode(axis))?,
                None => self.builder.constant(0, DType::I64)?,
            },
            &Sym::Prim(TensorOpSpec::Argmax { axis }) if !part.node.reduced.is_empty() => {
                self.argmax(operands[0], mode(axis))?
            }
            Sym::Prim(TensorOpSpec::Argmax { .. }) => self.builder.constant(0, DType::I64)?,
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

    fn einsum(&mut self, part: Part<'_>, operands: &[Value]) -> Result<Value> {
        let (alpha, beta) = part.op.sym.einsum_factors().expect("it is an einsum");
        let (factors, addend) = operands.split_at(operands.len() - usize::from(beta.is_some()));
        let product = self.builder.product(factors, arithmetic(widest_type(part.node)))?;
        let sum = self.reduce(ReductionOp::Sum, product, part.node)?;
        let addend = beta.map(|beta| (Coefficient::Constant(beta), addend[0]));
        self.builder.epilogue(Coefficient::Constant(alpha), sum, addend)
    }

    fn argmax(&mut self, operand: Value, mode: Mode) -> Result<Value> {
        let value = self.widen(operand)?;
        self.counters.push(mode);
        self.builder.argmax(value, self.counters.len() - 1)
    }

    fn quantize(&mut self, operand: Value, node: &Node) -> Result<Vec<Value>> {
        let value = self.widen(operand)?;
        let dtype = self.builder.dtype(value);
        let magnitude = self.push(Instruction::Unary(UnaryOp::Abs, value))?;
        let greatest = self.reduce(ReductionOp::Max, magnitude, node)?;
        let limit = self.builder.constant(CODE_LIMIT, dtype)?;
        let scale = self.builder.binary(BinaryOp::Div, greatest, limit)?;

        let (zero, infinity) =
            (self.builder.constant(0, dtype)?, self.builder.constant(f64::INFINITY, dtype)?);
        let has_no_scale = self.builder.binary(BinaryOp::Equal, scale, zero)?;
        let divisor = self.push(Instruction::Select(has_no_scale, infinity, scale))?;
        let quotient = self.builder.binary(BinaryOp::Div, value, divisor)?;

        // The cast drops the fraction. Adding a whole half first would round up the number just below one.
        let half = if dtype == DType::F64 { 0.5f64.next_down() } else { 0.5f32.next_down().into() };
        let (up, down) =
            (self.builder.constant(half, dtype)?, self.builder.constant(-half, dtype)?);
        let is_negative = self.builder.binary(BinaryOp::Less, value, zero)?;
        let away = self.push(Instruction::Select(is_negative, down, up))?;
        let code = self.builder.binary(BinaryOp::Add, quotient, away)?;
        Ok(vec![
            self.push(Instruction::Cast(DType::I8, code))?,
            self.push(Instruction::Cast(DType::F16, scale))?,
        ])
    }

    /// Other parts of the nest may reduce where `node` has only axes of extent 1.
    fn reduce(&mut self, reduction: ReductionOp, value: Value, node: &Node) -> Result<Value> {
        if node.reduced.is_empty() {
            Ok(value)
        } else {
            self.push(Instruction::Reduce(reduction, value))
        }
    }

    fn counter(&mut self, mode: Mode) -> Result<Value> {
        self.counters.push(mode);
        self.push(Instruction::Counter(self.counters.len() - 1))
    }

    fn widen(&mut self, value: Value) -> Result<Value> {
        self.push(Instruction::Cast(arithmetic(self.builder.dtype(value)), value))
    }
}

fn arithmetic(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}
