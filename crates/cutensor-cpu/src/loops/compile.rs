//! Turns a nest's program into operations on tiles.
//!
//! Uniform values come first. Then, for a block of rows, sections alternate: what can be computed
//! for each row so far, and a pass over the rows' points that feeds the next reductions. The last
//! pass makes the stores at each point, and the stores for each row follow it.

use cutensor_core::nest::{Access, Nest};
use cutensor_core::program::{Instruction, Store, Value};
use cutensor_core::{BinaryOp, DType, ReductionOp, Scalar};

use super::analysis::{Analysis, level_of, outermost_tiled, simple_operator};
use super::code::{Action, BitTest, Code, Fold, Level, Op, Section, TIER_SIZE};
use super::tiling::{Orientation, Tiling};
use super::transfer::{Direction, Pattern};
use super::walk::Axis;
use crate::Isa;
use crate::kernels::binary::{Side, binary, pair, select};
use crate::kernels::cast::{cast_step, is_nonzero};
use crate::kernels::copy::movers;
use crate::kernels::fold::{dot_products, folds};
use crate::kernels::{Kernel, least_width, unary::unary};

/// The code for `nest`, or `None` if some instruction has no kernel.
pub fn compile(nest: &Nest, analysis: &Analysis, tiling: &Tiling, isa: Isa) -> Option<Code> {
    let program = nest.program();
    let values = program.instructions().len();
    let mut compiler = Compiler {
        nest,
        analysis,
        tiling,
        isa,
        ops: Vec::with_capacity(values + program.stores().len()),
        sections: vec![],
        results: vec![None; values],
        spread: vec![None; values],
        scalars: vec![None; program.scalars().len()],
    };
    compiler.uniform_values()?;
    let deepest = analysis.depths.iter().copied().max().unwrap_or(0);
    for depth in 0..=deepest {
        compiler.row_values(depth)?;
        let is_reduce = |&value: &Value| {
            matches!(program.instructions()[value], Instruction::Reduce(..))
                && analysis.depths[value] == depth + 1
        };
        let reductions: Vec<_> = (0..values).filter(is_reduce).collect();
        let stores = if depth == deepest { compiler.stores(Level::Point) } else { vec![] };
        compiler.pass(&reductions, &stores)?;
    }
    let start = compiler.ops.len();
    for store in compiler.stores(Level::Row) {
        compiler.store(store, Level::Row)?;
    }
    compiler.end_section(Level::Row, start);
    Some(Code::new(compiler.ops, compiler.sections, tiling))
}

struct Compiler<'a> {
    nest: &'a Nest,
    analysis: &'a Analysis,
    tiling: &'a Tiling,
    isa: Isa,
    ops: Vec<Op>,
    sections: Vec<Section>,
    /// For each value, the operation that has it.
    results: Vec<Option<usize>>,
    /// For each value of a row, the operation that has it at each point.
    spread: Vec<Option<usize>>,
    scalars: Vec<Option<usize>>,
}

impl Compiler<'_> {
    fn instruction(&self, value: Value) -> Instruction {
        self.nest.program().instructions()[value]
    }

    fn push(&mut self, action: Action, sources: &[usize], level: Level, size: usize) -> usize {
        let index = self.ops.len();
        let sources = [0, 1, 2].map(|at| *sources.get(at).or(sources.first()).unwrap_or(&index));
        self.ops.push(Op { action, sources, level, size, register: 0 });
        index
    }

    fn compute(&mut self, kernel: Kernel, sources: &[usize], level: Level, dtype: DType) -> usize {
        self.push(
            Action::Compute { kernel, skipped: None, store: None },
            sources,
            level,
            dtype.size(),
        )
    }

    fn end_section(&mut self, level: Level, start: usize) {
        match self.sections.last_mut() {
            Some(last) if (last.level, level) == (Level::Row, Level::Row) => {
                last.ops.end = self.ops.len();
            }
            _ if start == self.ops.len() => {}
            _ => self.sections.push(Section { level, ops: start..self.ops.len() }),
        }
    }

    fn stores(&self, level: Level) -> Vec<Store> {
        let has_level = |store: &Store| {
            let strides = &self.nest.outputs()[store.output].strides;
            level_of(self.nest, strides).max(outermost_tiled(self.nest)) == level
        };
        self.nest.program().stores().iter().copied().filter(has_level).collect()
    }

    fn uniform_values(&mut self) -> Option<()> {
        let program = self.nest.program();
        for (value, &instruction) in program.instructions().iter().enumerate() {
            if let Instruction::Scalar(scalar)
            | Instruction::Scale { scalar, .. }
            | Instruction::LoadUnlessZero { scalar, .. } = instruction
                && self.scalars[scalar].is_none()
            {
                let dtype = program.scalars()[scalar];
                let op =
                    self.push(Action::Scalar(scalar, dtype), &[], Level::Uniform, dtype.size());
                self.scalars[scalar] = Some(op);
            }
            if self.analysis.levels[value] == Level::Uniform {
                self.emit(value)?;
            }
        }
        Some(())
    }

    fn row_values(&mut self, depth: usize) -> Option<()> {
        let start = self.ops.len();
        for value in 0..self.results.len() {
            if self.analysis.levels[value] == Level::Row && self.analysis.depths[value] == depth {
                self.emit(value)?;
            }
        }
        self.end_section(Level::Row, start);
        Some(())
    }

    /// One pass over the points, with all that `reductions` and `stores` need.
    fn pass(&mut self, reductions: &[Value], stores: &[Store]) -> Option<()> {
        let start = self.ops.len();
        let mut is_needed = vec![false; self.results.len()];
        let stored = stores.iter().flat_map(|store| store.operands());
        stored.chain(reductions.iter().copied()).for_each(|value| is_needed[value] = true);
        for value in (0..is_needed.len()).rev() {
            if is_needed[value] && self.results[value].is_none() {
                self.instruction(value).operands().for_each(|operand| is_needed[operand] = true);
            }
        }
        for value in (0..is_needed.len()).filter(|&value| is_needed[value]) {
            self.emit(value)?;
        }
        for &store in stores {
            self.store(store, Level::Point)?;
        }
        self.end_section(Level::Point, start);
        // Values at points outlast the pass only if one tile holds its rows whole.
        if self.tiling.kept_and_reduced().1.count > 1 {
            self.spread.fill(None);
            for (result, &level) in self.results.iter_mut().zip(&self.analysis.levels) {
                result.take_if(|_| level == Level::Point);
            }
        }
        Some(())
    }

    fn walks(&self, strides: &[isize], unit: usize, level: Level) -> (Vec<Axis>, Vec<Axis>) {
        let single = || vec![Axis { extent: 1, stride: 0 }];
        let Tiling { along, across, .. } = self.tiling;
        match level {
            Level::Uniform => (single(), single()),
            Level::Row => {
                (self.tiling.kept_and_reduced().0.walk(self.nest, strides, unit), single())
            }
            Level::Point => {
                (along.walk(self.nest, strides, unit), across.walk(self.nest, strides, unit))
            }
        }
    }

    fn pattern(&self, access: &Access, level: Level, direction: Direction) -> Option<Pattern> {
        let size = access.dtype().size();
        let (mut strides, mut origin) = (access.strides.clone(), 0);
        for axis in self.nest.axes(self.analysis.reversed) {
            origin += (self.nest.extents()[axis] - 1) as isize * strides[axis] * size as isize;
            strides[axis] = -strides[axis];
        }
        let (along, across) = self.walks(&strides, size, level);
        let mut pattern = Pattern::new(self.isa, [along, across], size, direction)?;
        pattern.origin = origin;
        Some(pattern)
    }

    /// The operation that has `value` in a form that operations at `level` can read.
    fn operand(&mut self, value: Value, level: Level) -> Option<usize> {
        let result = self.results[value]?;
        if (self.analysis.levels[value], level) != (Level::Row, Level::Point) {
            return Some(result);
        }
        if self.spread[value].is_none() {
            let size = self.ops[result].size;
            let axis = |stride| vec![Axis { extent: u32::MAX as usize, stride }];
            let (along, across) = match self.tiling.orientation {
                Orientation::RowsAcross => (axis(0), axis(size as isize)),
                _ => (axis(size as isize), axis(0)),
            };
            let pattern = Pattern::new(self.isa, [along, across], size, Direction::Load)?;
            self.spread[value] = Some(self.push(Action::Spread(pattern), &[result], level, size));
        }
        self.spread[value]
    }

    /// The operations that `value` reads, less the operand that it absorbs.
    fn operands(&mut self, value: Value, level: Level) -> Option<Vec<usize>> {
        let instruction = self.instruction(value);
        let mut sources = Vec::with_capacity(3);
        for operand in instruction.operands() {
            if Some(operand) != self.analysis.absorbed[value] {
                sources.push(self.operand(operand, level)?);
            }
        }
        if let Instruction::Scale { scalar, .. } | Instruction::LoadUnlessZero { scalar, .. } =
            instruction
        {
            sources.push(self.scalars[scalar]?);
        }
        Some(sources)
    }

    fn emit(&mut self, value: Value) -> Option<()> {
        if self.results[value].is_some() || self.analysis.is_absorbed[value] {
            return Some(());
        }
        let (nest, isa, instruction) = (self.nest, self.isa, self.instruction(value));
        let (dtype, level) = (nest.program().dtype(value), self.analysis.levels[value]);
        let operand_type = instruction.operands().next().map(|first| nest.program().dtype(first));
        let read_level =
            if let Instruction::Reduce(..) = instruction { Level::Point } else { level };
        let absorbed = self.analysis.absorbed[value];
        let mut sources =
            absorbed.map_or(Some(vec![]), |inner| self.operands(inner, read_level))?;
        sources.extend(self.operands(value, read_level)?);

        let result = match (instruction, absorbed) {
            (Instruction::Reduce(reduction, _), _) => {
                let mut is_product = absorbed.is_some();
                if is_product && dtype.is_complex() && self.tiling.largest().is_flat() {
                    // Short complex lines are multiplied faster as one long line.
                    let multiply = binary(isa, BinaryOp::Mul, dtype)?;
                    sources = vec![self.compute(multiply, &sources, Level::Point, dtype)];
                    is_product = false;
                }
                let fold = self.fold(reduction, dtype, is_product)?;
                self.push(Action::Fold(fold), &sources, level, dtype.size())
            }
            (_, Some(inner)) => {
                let is_first = instruction.operands().next() == Some(inner);
                let side = if is_first { Side::Left } else { Side::Right };
                let inner = simple_operator(self.instruction(inner))?;
                let kernel = pair(isa, inner, simple_operator(instruction)?, side, dtype)?;
                self.compute(kernel, &sources, level, dtype)
            }
            (Instruction::Scalar(scalar), _) => self.scalars[scalar]?,
            (Instruction::Constant(_, bits), _) => {
                self.push(Action::Constant(bits), &[], level, dtype.size())
            }
            (Instruction::Counter(counter), _) => {
                let (along, across) = self.walks(&nest.counters()[counter], 1, level);
                self.push(Action::Counter { along, across }, &[], level, dtype.size())
            }
            (Instruction::Unary(operator, _), _) => {
                self.compute(unary(isa, operator, operand_type?)?, &sources, level, dtype)
            }
            (Instruction::Binary(operator, _, right), _) => {
                let (kernel, sources) = self.binary(operator, operand_type?, &sources, right)?;
                self.compute(kernel, &sources, level, dtype)
            }
            (Instruction::Scale { .. }, _) => {
                let kernel = binary(isa, BinaryOp::Mul, dtype)?;
                let skipped = Some(bit_test(Scalar::ONE, dtype));
                self.push(
                    Action::Compute { kernel, skipped, store: None },
                    &sources,
                    level,
                    dtype.size(),
                )
            }
            (Instruction::Select(..), _) => {
                self.compute(select(isa, dtype.size())?, &sources, level, dtype)
            }
            (Instruction::Cast(..), _) => {
                let (mut result, mut reached) = (sources[0], operand_type?);
                while reached != dtype {
                    let kernel;
                    (kernel, reached) = cast_step(isa, reached, dtype)?;
                    result = self.compute(kernel, &[result], level, reached);
                }
                result
            }
            _ => self.load(value, &sources, level)?,
        };
        self.results[value] = Some(result);
        Some(())
    }

    fn binary(
        &self,
        operator: BinaryOp,
        dtype: DType,
        sources: &[usize],
        right: Value,
    ) -> Option<(Kernel, [usize; 3])> {
        let (isa, x, y) = (self.isa, sources[0], sources[1]);
        let is_power = |exponent: i32| {
            let constant = Instruction::Constant(dtype, Scalar::from(exponent).to_bits(dtype));
            operator == BinaryOp::Pow && !dtype.is_complex() && self.instruction(right) == constant
        };
        Some(match operator {
            BinaryOp::Greater => (binary(isa, BinaryOp::Less, dtype)?, [y, x, x]),
            BinaryOp::GreaterEqual => (binary(isa, BinaryOp::LessEqual, dtype)?, [y, x, x]),
            _ if is_power(2) => (binary(isa, BinaryOp::Mul, dtype)?, [x; 3]),
            _ if is_power(3) && dtype.is_float() => {
                (pair(isa, BinaryOp::Mul, BinaryOp::Mul, Side::Left, dtype)?, [x; 3])
            }
            _ => (binary(isa, operator, dtype)?, [x, y, y]),
        })
    }

    fn load(&mut self, value: Value, sources: &[usize], level: Level) -> Option<usize> {
        let instruction = self.instruction(value);
        let input = instruction.input()?;
        let access = &self.nest.inputs()[input];
        let (dtype, pattern) = (access.dtype(), self.pattern(access, level, Direction::Load)?);
        let skipped = match instruction {
            Instruction::LoadUnlessZero { scalar, .. } => {
                Some(bit_test(Scalar::ZERO, self.nest.program().scalars()[scalar]))
            }
            _ => None,
        };
        let recurs = level == Level::Point && pattern.recurs(self.tiling);
        let action = match access.rows {
            Some(rows) => Action::Gather { input, pattern, rows },
            None => Action::Load { input, dtype, pattern, skipped, is_exposed: false, recurs },
        };
        let loaded = self.push(action, sources, level, dtype.size());
        if dtype == DType::Bool && !self.analysis.may_be_any_byte[value] {
            return Some(self.compute(is_nonzero(self.isa, 1)?, &[loaded], level, dtype));
        }
        Some(loaded)
    }

    fn fold(&self, reduction: ReductionOp, dtype: DType, is_product: bool) -> Option<Fold> {
        let plain = folds(self.isa, reduction, dtype)?;
        let own = if is_product { dot_products(self.isa, dtype)? } else { plain };
        let rounds = reduction == ReductionOp::Sum && dtype.real().is_float();
        let tiles = self.tiling.kept_and_reduced().1.count;
        let widest = self.tiling.largest();
        let kernel = match self.tiling.orientation {
            Orientation::RowsAlong if widest.along.len < least_width(dtype.size()) => {
                own.short_across
            }
            Orientation::RowsAlong => own.across,
            _ if widest.is_flat() => own.short_along,
            _ => own.along,
        };
        Some(Fold {
            kernel,
            merge: plain.across,
            fill: movers(self.isa, dtype.size())?.fill,
            identity: reduction.identity(dtype).to_bits(dtype),
            tiers: if rounds { (tiles - 1).max(1).ilog(TIER_SIZE) as usize + 1 } else { 1 },
            tier_bytes: 0,
        })
    }

    fn store(&mut self, store: Store, level: Level) -> Option<()> {
        let access = &self.nest.outputs()[store.output];
        let sources: Vec<_> =
            store.operands().map(|value| self.operand(value, level)).collect::<Option<_>>()?;
        let (pattern, rows) = (self.pattern(access, level, Direction::Store)?, access.rows);
        let action = Action::Store { output: store.output, pattern, rows };
        let index = self.push(action, &sources, level, access.dtype().size());

        // A scaling by one is skipped, and then leaves its operand's kernel to write the output.
        let last = &self.ops[sources[0]];
        let operand = last.may_forward().then_some(last.sources[0]);
        for producer in [Some(sources[0]), operand].into_iter().flatten() {
            let producer = &mut self.ops[producer];
            if let Action::Compute { store, .. } = &mut producer.action
                && producer.level == level
                && rows.is_none()
            {
                *store = Some(index);
            }
        }
        for mut origin in sources {
            while self.ops[origin].may_forward() {
                origin = self.ops[origin].sources[0];
            }
            if let Action::Load { is_exposed, .. } = &mut self.ops[origin].action {
                *is_exposed = self.nest.outputs().len() > 1;
            }
        }
        Some(())
    }
}

fn bit_test(value: Scalar, dtype: DType) -> BitTest {
    let (bits, part_bits) = (value.to_bits(dtype), 8 * dtype.real().size());
    let mut mask = u128::MAX >> (128 - 8 * dtype.size());
    if dtype.is_complex() {
        mask &= !(1 << (2 * part_bits - 1));
    }
    if dtype.real().is_float() && bits == 0 {
        mask &= !(1 << (part_bits - 1));
    }
    BitTest { mask, bits }
}
