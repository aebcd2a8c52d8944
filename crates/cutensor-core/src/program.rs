//! The scalar program: what is computed at each point of an iteration space.
//!
//! A program is typed and in static single assignment (SSA) form. Half-precision values are only
//! loaded, cast, stored and stripped of their sign; arithmetic on them is written as a cast to `F32`.

use crate::{BinaryOp, DType, Error, ErrorKind, ReductionOp, Result, Scalar, TypeClass, UnaryOp};

/// The result of the instruction at this position.
pub type Value = usize;

/// One step of a [`Program`]. Its operands are earlier values.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Instruction {
    /// This input's element. A `Bool` is true if its byte is nonzero.
    Load(usize),
    /// An input's element; or zero, with no memory touched, if a launch scalar is zero.
    LoadUnlessZero {
        /// The input.
        input: usize,
        /// The scalar.
        scalar: usize,
    },
    /// The element of an [indexed](crate::nest::Rows) input in a computed row; zero if there is no
    /// such row.
    Gather {
        /// The input.
        input: usize,
        /// The row, an `I64`.
        row: Value,
    },
    /// This launch scalar.
    Scalar(usize),
    /// A literal, as [`Scalar::to_bits`](crate::Scalar) lays it out.
    Constant(DType, u128),
    /// This [counter](crate::nest::Nest::counters) at the current point, an `I64`.
    Counter(usize),
    /// An operator, never one that returns its operand. `Abs` and the parts of a complex value are real.
    Unary(UnaryOp, Value),
    /// An operator on two values of one type.
    Binary(BinaryOp, Value, Value),
    /// A value times a launch scalar of its type. A scalar of one leaves the value as it is, even
    /// a complex infinity, which multiplying would turn into NaN.
    Scale {
        /// The scalar.
        scalar: usize,
        /// The value.
        value: Value,
    },
    /// The second value where the first, a `Bool`, is true, else the third.
    Select(Value, Value, Value),
    /// A conversion to another type, never from complex to real.
    ///
    /// A floating-point result is rounded once, to nearest. Floats saturate as integers, with NaN
    /// as 0. Integers wrap as integers. Anything nonzero is a true `Bool`.
    Cast(DType, Value),
    /// The value combined over every point of the reduced axes, in any order. It may be used at
    /// each of those points in turn, by another reduction or by a store.
    Reduce(ReductionOp, Value),
}

impl Instruction {
    /// The values that it reads.
    pub fn operands(self) -> impl Iterator<Item = Value> {
        let (mut operands, mut count) = ([0; 3], 0);
        self.map_operands(|value| {
            operands[count] = value;
            count += 1;
            value
        });
        operands.into_iter().take(count)
    }

    /// The same instruction on other values.
    pub fn map_operands(self, mut map: impl FnMut(Value) -> Value) -> Self {
        match self {
            Self::Load(_)
            | Self::LoadUnlessZero { .. }
            | Self::Scalar(_)
            | Self::Constant(..)
            | Self::Counter(_) => self,
            Self::Gather { input, row } => Self::Gather { input, row: map(row) },
            Self::Unary(operator, value) => Self::Unary(operator, map(value)),
            Self::Binary(operator, left, right) => Self::Binary(operator, map(left), map(right)),
            Self::Scale { scalar, value } => Self::Scale { scalar, value: map(value) },
            Self::Select(condition, yes, no) => Self::Select(map(condition), map(yes), map(no)),
            Self::Cast(dtype, value) => Self::Cast(dtype, map(value)),
            Self::Reduce(reduction, value) => Self::Reduce(reduction, map(value)),
        }
    }

    /// The input that it reads.
    pub fn input(self) -> Option<usize> {
        match self {
            Self::Load(input) | Self::LoadUnlessZero { input, .. } | Self::Gather { input, .. } => {
                Some(input)
            }
            _ => None,
        }
    }
}

/// Where a factor such as α or β comes from.
#[derive(Clone, Copy, Debug)]
pub enum Coefficient {
    /// The scalar at this position among those that are passed to each run.
    Argument(usize),
    /// A fixed number.
    Constant(Scalar),
}

/// A write of one value to one output, of the same type.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Store {
    /// The output.
    pub output: usize,
    /// What is written.
    pub value: Value,
    /// For an [indexed](crate::nest::Rows) output the row, an `I64`. Nothing is written if there
    /// is no such row.
    pub row: Option<Value>,
}

/// A well-typed program with no dead instruction. An input or scalar may go unused.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Program {
    inputs: Vec<DType>,
    scalars: Vec<DType>,
    instructions: Vec<Instruction>,
    types: Vec<DType>,
    stores: Vec<Store>,
}

impl Program {
    /// The type of each input.
    pub fn inputs(&self) -> &[DType] {
        &self.inputs
    }

    /// The type of each launch scalar.
    pub fn scalars(&self) -> &[DType] {
        &self.scalars
    }

    /// The instructions, in an order in which they can run.
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    /// The type of `value`.
    pub fn dtype(&self, value: Value) -> DType {
        self.types[value]
    }

    /// The stores, at most one for each output.
    pub fn stores(&self) -> &[Store] {
        &self.stores
    }

    /// Whether any instruction is a [`Reduce`](Instruction::Reduce).
    pub fn reduces(&self) -> bool {
        self.instructions.iter().any(|instruction| matches!(instruction, Instruction::Reduce(..)))
    }

    /// Copies the program through `rewrite`, which gets each instruction with its operands already
    /// translated and returns the value that stands for it. Only `stores` are kept.
    pub fn rewritten(
        &self,
        stores: impl IntoIterator<Item = Store>,
        rewrite: impl FnMut(&mut ProgramBuilder, Instruction) -> Result<Value>,
    ) -> Result<Self> {
        let mut builder = ProgramBuilder::new(&self.inputs, &self.scalars);
        let values = self.append_to(&mut builder, rewrite)?;
        builder.finish(
            stores.into_iter().map(|store| store.map_values(|value| values[value])).collect(),
        )
    }

    /// Copies the instructions through `rewrite`, as [`rewritten`](Self::rewritten) does, and gives
    /// the value that stands for each.
    pub(crate) fn append_to(
        &self,
        builder: &mut ProgramBuilder,
        mut rewrite: impl FnMut(&mut ProgramBuilder, Instruction) -> Result<Value>,
    ) -> Result<Vec<Value>> {
        let mut values = Vec::with_capacity(self.instructions.len());
        for instruction in &self.instructions {
            values.push(rewrite(builder, instruction.map_operands(|value| values[value]))?);
        }
        Ok(values)
    }

    /// The values that `roots` need, in order. It does not look past those that are `known`.
    pub fn reached(
        &self,
        roots: impl IntoIterator<Item = Value>,
        known: impl Fn(Value) -> bool,
    ) -> Vec<Value> {
        let mut is_needed = vec![false; self.instructions.len()];
        roots.into_iter().for_each(|root| is_needed[root] = true);
        for value in (0..is_needed.len()).rev() {
            if is_needed[value] && !known(value) {
                self.instructions[value].operands().for_each(|operand| is_needed[operand] = true);
            }
        }
        (0..is_needed.len()).filter(|&value| is_needed[value]).collect()
    }

    /// If `value` is what [`ProgramBuilder::argmax`] gives, that call's value and counter.
    pub fn argmax_of(&self, value: Value) -> Option<(Value, usize)> {
        use Instruction::{Binary, Constant, Counter, Reduce, Select};
        let at = |value: Value| self.instructions[value];
        let Reduce(ReductionOp::Min, candidate) = at(value) else { return None };
        let Select(is_candidate, position, never) = at(candidate) else { return None };
        let (Binary(BinaryOp::Or, is_greatest, is_nan), Counter(counter)) =
            (at(is_candidate), at(position))
        else {
            return None;
        };
        let Binary(BinaryOp::Equal, value, greatest) = at(is_greatest) else { return None };
        let rest = [
            Reduce(ReductionOp::Max, value),
            Binary(BinaryOp::NotEqual, value, value),
            Constant(DType::I64, i64::MAX as u128),
        ];
        ([greatest, is_nan, never].map(at) == rest).then_some((value, counter))
    }
}

impl Store {
    pub(crate) fn map_values(self, map: impl Fn(Value) -> Value) -> Self {
        Self { value: map(self.value), row: self.row.map(map), ..self }
    }

    /// The values that it reads.
    pub fn operands(self) -> impl Iterator<Item = Value> {
        std::iter::once(self.value).chain(self.row)
    }
}

/// Builds a [`Program`], checking each instruction as it comes.
#[derive(Debug)]
pub struct ProgramBuilder(Program);

impl ProgramBuilder {
    /// Starts a program over inputs and launch scalars of these types.
    pub fn new(inputs: &[DType], scalars: &[DType]) -> Self {
        let (inputs, scalars) = (inputs.into(), scalars.into());
        Self(Program { inputs, scalars, instructions: vec![], types: vec![], stores: vec![] })
    }

    /// The type of `value`.
    pub fn dtype(&self, value: Value) -> DType {
        self.0.dtype(value)
    }

    /// Appends `instruction`. One that would return its operand is left out, and gives that.
    pub fn push(&mut self, instruction: Instruction) -> Result<Value> {
        let dtype = self.result_type(instruction).ok_or_else(|| {
            let types: Vec<_> =
                instruction.operands().map(|value| self.0.types.get(value)).collect();
            Error::new(
                ErrorKind::Invalid,
                format!("{instruction:?} is ill-typed, with operands {types:?}"),
            )
        })?;
        match instruction {
            Instruction::Cast(_, value) if self.dtype(value) == dtype => return Ok(value),
            Instruction::Unary(operator, value) if returns_operand(operator, self.dtype(value)) => {
                return Ok(value);
            }
            _ => {}
        }
        self.0.instructions.push(instruction);
        self.0.types.push(dtype);
        Ok(self.0.types.len() - 1)
    }

    /// Appends `value` as a constant of `dtype`.
    pub fn constant(&mut self, value: impl Into<Scalar>, dtype: DType) -> Result<Value> {
        self.push(Instruction::Constant(dtype, value.into().to_bits(dtype)))
    }

    /// Appends `operator` on two values.
    pub fn binary(&mut self, operator: BinaryOp, left: Value, right: Value) -> Result<Value> {
        self.push(Instruction::Binary(operator, left, right))
    }

    /// Appends the product of one or more `factors`, each converted to `dtype`, from left to right.
    pub fn product(&mut self, factors: &[Value], dtype: DType) -> Result<Value> {
        let first = self.push(Instruction::Cast(dtype, factors[0]))?;
        factors[1..].iter().try_fold(first, |product, &factor| {
            let factor = self.push(Instruction::Cast(dtype, factor))?;
            self.binary(BinaryOp::Mul, product, factor)
        })
    }

    /// Appends GEMM's epilogue, α·`sum` + β·C, where `addend` is β and C. As in BLAS, a β of zero
    /// ignores C even if that is NaN.
    pub fn epilogue(
        &mut self,
        alpha: Coefficient,
        sum: Value,
        addend: Option<(Coefficient, Value)>,
    ) -> Result<Value> {
        let (dtype, scaled) = (self.dtype(sum), self.scale(alpha, sum)?);
        let (beta, c) = match addend {
            None => return Ok(scaled),
            Some((Coefficient::Constant(beta), _)) if beta.to_integer() == Some(0) => {
                return Ok(scaled);
            }
            Some((beta, c)) => (beta, self.push(Instruction::Cast(dtype, c))?),
        };
        let c = self.scale(beta, c)?;
        let total = self.binary(BinaryOp::Add, scaled, c)?;
        let Coefficient::Argument(beta) = beta else { return Ok(total) };
        // An unread C is zero, but its operator may make that infinite, and zero times infinity is NaN.
        let (beta, zero) = (self.push(Instruction::Scalar(beta))?, self.constant(0, dtype)?);
        let ignores_addend = self.binary(BinaryOp::Equal, beta, zero)?;
        self.push(Instruction::Select(ignores_addend, scaled, total))
    }

    fn scale(&mut self, factor: Coefficient, value: Value) -> Result<Value> {
        match factor {
            Coefficient::Argument(scalar) => self.push(Instruction::Scale { scalar, value }),
            Coefficient::Constant(factor) if factor.to_integer() == Some(1) => Ok(value),
            Coefficient::Constant(factor) => {
                let factor = self.constant(factor, self.dtype(value))?;
                self.binary(BinaryOp::Mul, factor, value)
            }
        }
    }

    /// The least that `counter` is where `value` is greatest along its row, or NaN.
    pub fn argmax(&mut self, value: Value, counter: usize) -> Result<Value> {
        let greatest = self.push(Instruction::Reduce(ReductionOp::Max, value))?;
        // If any element is NaN then so is the greatest, which equals nothing.
        let is_greatest = self.push(Instruction::Binary(BinaryOp::Equal, value, greatest))?;
        let is_nan = self.push(Instruction::Binary(BinaryOp::NotEqual, value, value))?;
        let is_candidate = self.push(Instruction::Binary(BinaryOp::Or, is_greatest, is_nan))?;
        let position = self.push(Instruction::Counter(counter))?;
        let never = self.push(Instruction::Constant(DType::I64, i64::MAX as u128))?;
        let candidate = self.push(Instruction::Select(is_candidate, position, never))?;
        self.push(Instruction::Reduce(ReductionOp::Min, candidate))
    }

    /// Ends the program with `stores`, and eliminates the dead code: what they do not need.
    pub fn finish(self, stores: Vec<Store>) -> Result<Program> {
        let Program { inputs, scalars, instructions, types, .. } = self.0;
        let mut is_live = vec![false; instructions.len()];
        for (index, store) in stores.iter().enumerate() {
            let is_valid = store.value < types.len()
                && store.row.is_none_or(|row| types.get(row) == Some(&DType::I64))
                && stores[..index].iter().all(|earlier| earlier.output != store.output);
            if !is_valid {
                return Err(Error::new(
                    ErrorKind::Invalid,
                    format!("{store:?} is ill-typed or repeats an output"),
                ));
            }
            store.operands().for_each(|value| is_live[value] = true);
        }
        for value in (0..instructions.len()).rev() {
            if is_live[value] {
                instructions[value].operands().for_each(|operand| is_live[operand] = true);
            }
        }
        let mut renumbered = vec![0; instructions.len()];
        let mut program = ProgramBuilder::new(&inputs, &scalars).0;
        for value in (0..instructions.len()).filter(|&value| is_live[value]) {
            renumbered[value] = program.instructions.len();
            program
                .instructions
                .push(instructions[value].map_operands(|operand| renumbered[operand]));
            program.types.push(types[value]);
        }
        program.stores =
            stores.iter().map(|store| store.map_values(|value| renumbered[value])).collect();
        Ok(program)
    }

    fn result_type(&self, instruction: Instruction) -> Option<DType> {
        let Program { inputs, scalars, types, .. } = &self.0;
        let stored = |value: Value| types.get(value).copied();
        let computed = |value: Value| stored(value).filter(|dtype| !dtype.is_half());
        let scalar_type =
            |scalar: usize| scalars.get(scalar).copied().filter(|dtype| !dtype.is_half());
        let both = |left, right| computed(left).filter(|&dtype| stored(right) == Some(dtype));
        match instruction {
            Instruction::Load(input) => inputs.get(input).copied(),
            Instruction::LoadUnlessZero { input, scalar } => {
                scalar_type(scalar).and(inputs.get(input).copied())
            }
            Instruction::Gather { input, row } => {
                inputs.get(input).copied().filter(|_| stored(row) == Some(DType::I64))
            }
            Instruction::Scalar(scalar) => scalar_type(scalar),
            Instruction::Constant(dtype, bits) => {
                let width = if dtype == DType::Bool { 1 } else { 8 * dtype.size() as u32 };
                (bits.unbounded_shr(width) == 0).then_some(dtype)
            }
            Instruction::Counter(_) => Some(DType::I64),
            Instruction::Unary(UnaryOp::Abs, value) => stored(value).map(DType::real),
            Instruction::Unary(operator, value) => {
                let dtype = computed(value).filter(|&dtype| operator.supports(dtype))?;
                Some(operator.result_type(dtype))
            }
            Instruction::Binary(operator, left, right) => {
                let dtype = both(left, right).filter(|&dtype| operator.supports(dtype))?;
                Some(operator.result_type(dtype))
            }
            Instruction::Scale { scalar, value } => {
                computed(value).filter(|&dtype| scalar_type(scalar) == Some(dtype))
            }
            Instruction::Select(condition, yes, no) => {
                both(yes, no).filter(|_| stored(condition) == Some(DType::Bool))
            }
            Instruction::Cast(dtype, value) => {
                (dtype.is_complex() || !stored(value)?.is_complex()).then_some(dtype)
            }
            Instruction::Reduce(reduction, value) => {
                computed(value).filter(|&dtype| reduction.combiner().supports(dtype))
            }
        }
    }
}

/// Whether `operator` leaves every value of `dtype` unchanged.
pub fn returns_operand(operator: UnaryOp, dtype: DType) -> bool {
    let is_unsigned = matches!(dtype.class(), TypeClass::Bool | TypeClass::Unsigned);
    match operator {
        UnaryOp::Identity => true,
        UnaryOp::Conjugate | UnaryOp::Real => !dtype.is_complex(),
        UnaryOp::Ceil | UnaryOp::Floor | UnaryOp::Round | UnaryOp::Trunc => dtype.is_integer(),
        UnaryOp::Abs | UnaryOp::Relu => is_unsigned,
        _ => false,
    }
}
