//! Emits part of the scalar program for one point or one pack. Value 5 is the variable `v5`.
//!
//! All loads come before all stores, which is what lets an input be an output's memory.

use cutensor_core::nest::{Nest, Rows};
use cutensor_core::program::{Instruction, Store, Value};

use super::arguments::Binding;
use super::expression::{self, element_type, value_type};
use super::lanes::{Cut, Lanes};
use super::transfer::{self, Load, Transfer};
use super::writer::{Emit, KnownValues, Writer, emit};

/// What an evaluation must produce.
#[derive(Default)]
pub(super) struct Targets {
    /// Values that `statements` use.
    pub values: Vec<Value>,
    /// Run for each lane that exists.
    pub statements: Vec<String>,
    pub stores: Vec<Store>,
}

impl Targets {
    pub fn storing(stores: impl IntoIterator<Item = Store>) -> Self {
        Self { stores: stores.into_iter().collect(), ..Self::default() }
    }

    /// The values that it reads directly.
    pub fn roots(&self) -> impl Iterator<Item = Value> {
        self.values.iter().copied().chain(self.stores.iter().flat_map(|store| store.operands()))
    }

    /// All the values that it needs, in order.
    fn values_given(&self, nest: &Nest, known: &KnownValues) -> Vec<Value> {
        nest.program().reached(self.roots(), |value| known.contains_key(&value))
    }
}

/// Thread coarsening: one thread takes several packs, in *turns*, and loads them all before it uses any.
pub(super) struct Turns<'a> {
    pub count: usize,
    /// The highest `count` that registers allow.
    pub most: usize,
    lanes: Lanes,
    loads: Vec<Load>,
    known: &'a KnownValues,
    targets: &'a Targets,
}

impl<'a> Turns<'a> {
    pub fn new(nest: &Nest, lanes: Lanes, known: &'a KnownValues, targets: &'a Targets) -> Self {
        let is_read_at_each_point = |strides: &[isize]| strides.iter().any(|&stride| stride != 0);
        let loads =
            transfer::loads(nest, &targets.values_given(nest, known), known, is_read_at_each_point);
        let [count, most] = transfer::turns(nest, lanes, &loads);
        Self { count, most, lanes, loads, known, targets }
    }

    /// `within_pack` calls its second argument in a scope where the pack of `turn` exists and has its
    /// indices.
    pub fn evaluate(
        &self,
        writer: &mut Writer,
        within_pack: impl Fn(&mut Writer, &dyn Fn(&mut Writer)),
    ) {
        let for_each_turn = |writer: &mut Writer, body: &dyn Fn(&mut Writer)| {
            writer.unrolled("turn", self.count, |writer| within_pack(writer, body));
        };
        let mut known = self.known.clone();
        if self.count > 1 {
            writer.declare_packs(self.lanes, &self.loads, (self.count, "turn"), &mut known);
            for_each_turn(writer, &|writer| writer.load_packs(self.lanes, &self.loads, "turn"));
        }
        for_each_turn(writer, &|writer| writer.evaluate(self.lanes, &known, self.targets));
    }
}

impl Writer<'_> {
    /// Emits `targets` into the current scope. Every `Reduce` that it needs must be `known`.
    pub fn evaluate(&mut self, lanes: Lanes, known: &KnownValues, targets: &Targets) {
        let nest = self.nest;
        let (values, mut known) = (targets.values_given(nest, known), known.clone());
        let loads = transfer::loads(nest, &values, &known, |strides| lanes.moves(strides));
        self.declare_packs(lanes, &loads, (1, "0"), &mut known);
        self.load_packs(lanes, &loads, "0");
        let (packed, direct): (Vec<Store>, Vec<Store>) =
            targets.stores.iter().partition(|store| lanes.width > 1 && store.row.is_none());
        let results: Vec<Transfer> = packed
            .iter()
            .map(|&Store { output, .. }| {
                let tensor = nest.inputs().len() + output;
                let (name, access) = self.tensor(tensor);
                emit!(self, "Pack<{}, {}> {name};", element_type(access.dtype()), lanes.width);
                self.pack_in(name, tensor, lanes)
            })
            .collect();

        let at_point = |writer: &mut Self| {
            writer.define_values(&values, &known, targets.roots(), |writer, value| {
                known.get(&value).cloned().unwrap_or_else(|| writer.compute(value, lanes))
            });
            for store in &packed {
                emit!(writer, "output{}.at[lane] = v{};", store.output, store.value);
            }
            let direct: Vec<String> =
                direct.iter().map(|&store| writer.store(store, lanes)).collect();
            for statement in targets.statements.iter().chain(&direct) {
                emit!(writer, "{}{statement}", lanes.guard());
            }
        };
        if lanes.width == 1 {
            return at_point(self);
        }
        self.for_each_lane(lanes, at_point);
        self.transfer("store", lanes, &results);
    }

    fn compute(&mut self, value: Value, lanes: Lanes) -> String {
        let (nest, program) = (self.nest, self.nest.program());
        let name = |value: Value| format!("v{value}");
        let dtype = program.dtype(value);
        let zero = format!("{}()", element_type(dtype));
        match program.instructions()[value] {
            Instruction::Load(input) => self.load(input),
            Instruction::LoadUnlessZero { input, scalar } => {
                format!("{} ? ({}) : {zero}", self.scalar_is_nonzero(scalar), self.load(input))
            }
            Instruction::Gather { input, row } => {
                let (tensor, access) = (format!("input{input}"), &nest.inputs()[input]);
                let (exists, offset) = self.row(&tensor, access.rows, row);
                let guard = if lanes.width > 1 { "lane < count && " } else { "" };
                let lane = self.lane_offset(&tensor, &access.strides, lanes);
                format!(
                    "{guard}{exists} ? {}[(Offset)({offset}{lane})] : {zero}",
                    self.address(input)
                )
            }
            Instruction::Scalar(scalar) => self.scalar(scalar),
            Instruction::Constant(_, bits) => self.literal(value).unwrap_or_else(|| {
                let name = format!("constant{value}");
                self.arguments.fixed(value_type(dtype), &name, dtype.size(), &[bits as u64])
            }),
            Instruction::Counter(counter) => {
                let (counter, strides) = (format!("counter{counter}"), &nest.counters()[counter]);
                self.offset(&counter, strides) + &self.lane_offset(&counter, strides, lanes)
            }
            Instruction::Scale { scalar, value } => {
                expression::scale(dtype, &self.scalar(scalar), &name(value))
            }
            _ => self.operation(value, &name),
        }
    }

    /// The text of `value`, if it is a constant that is in the source.
    pub fn literal(&self, value: Value) -> Option<String> {
        match self.nest.program().instructions()[value] {
            Instruction::Constant(dtype, bits) if !self.is_passed[value] => {
                Some(expression::constant(dtype, bits))
            }
            _ => None,
        }
    }

    /// A value that needs nothing but its operands, whose variables have these names.
    pub fn operation(&mut self, value: Value, name: &dyn Fn(Value) -> String) -> String {
        let program = self.nest.program();
        let dtype = program.dtype(value);
        match program.instructions()[value] {
            Instruction::Unary(operator, x) if self.outlined[value] => {
                let body = expression::unary(operator, dtype, "x");
                let function =
                    self.functions.operator(operator.name(), value_type(dtype), &["x"], &body);
                format!("{function}({})", name(x))
            }
            Instruction::Binary(operator, x, y) if self.outlined[value] => {
                let body = expression::binary(operator, dtype, "x", "y");
                let function =
                    self.functions.operator(operator.name(), value_type(dtype), &["x", "y"], &body);
                format!("{function}({}, {})", name(x), name(y))
            }
            Instruction::Unary(operator, x) => {
                expression::unary(operator, program.dtype(x), &name(x))
            }
            Instruction::Binary(operator, x, y) => {
                expression::binary(operator, program.dtype(x), &name(x), &name(y))
            }
            Instruction::Select(condition, yes, no) => {
                format!("{} ? {} : {}", name(condition), name(yes), name(no))
            }
            Instruction::Cast(_, x) => expression::cast(dtype, program.dtype(x), &name(x)),
            _ => unreachable!("families compute reductions before their uses"),
        }
    }

    /// An input's element at the current point.
    pub fn load(&mut self, input: usize) -> String {
        let access = &self.nest.inputs()[input];
        if !access.is_uniform() {
            return format!("*{}", self.address(input));
        }
        let (pointer, dtype) = (self.pointer(input), access.dtype());
        let binding = Binding::InputValue(input, dtype);
        let value = self.arguments.bound(element_type(dtype), &format!("value{input}"), binding);
        // The casts make both arms prvalues, or the argument's address would be taken.
        let kind = element_type(dtype);
        format!("{pointer} ? {kind}(*{pointer}) : {kind}({value})")
    }

    fn store(&mut self, Store { output, value, row }: Store, lanes: Lanes) -> String {
        let address = self.address(self.nest.inputs().len() + output);
        let Some(row) = row else { return format!("*{address} = v{value};") };
        let (tensor, access) = (format!("output{output}"), &self.nest.outputs()[output]);
        let (exists, offset) = self.row(&tensor, access.rows, row);
        let lane = self.lane_offset(&tensor, &access.strides, lanes);
        let element = format!("{address}[(Offset)({offset}{lane})]");
        match access.rows.is_some_and(|rows| rows.keeps_greatest) {
            true => format!("if ({exists}) atomicMax(&{element}, v{value});"),
            false => format!("if ({exists}) {element} = v{value};"),
        }
    }

    /// Whether the value `row` is a row of an indexed tensor, and that row's offset.
    fn row(&mut self, tensor: &str, rows: Option<Rows>, row: Value) -> (String, String) {
        let rows = rows.expect("a nest gives rows to every indexed tensor");
        // With a stride of zero there may be more rows than an `Index` counts.
        let count = self.arguments.fixed("u64", &format!("{tensor}_rows"), 8, &[rows.count as u64]);
        let stride = self.size(&format!("{tensor}_row_stride"), rows.stride as usize);
        (format!("(u64)v{row} < {count}"), format!("(Index)v{row} * {stride}"))
    }

    /// A term to append to an offset, which takes it from the first lane to the current one.
    pub fn lane_offset(&mut self, name: &str, strides: &[isize], lanes: Lanes) -> String {
        // The lanes of a flat pack have indices of their own.
        if lanes.cut == Cut::Flat || !lanes.moves(strides) {
            return String::new();
        }
        format!(" + lane * {}", self.stride(name, strides, lanes.axis))
    }

    fn scalar(&mut self, scalar: usize) -> String {
        let dtype = self.nest.program().scalars()[scalar];
        let binding = Binding::Scalar(scalar, dtype);
        self.arguments.bound(value_type(dtype), &format!("scalar{scalar}"), binding)
    }

    pub fn scalar_is_nonzero(&mut self, scalar: usize) -> String {
        expression::is_nonzero(self.nest.program().scalars()[scalar], &self.scalar(scalar))
    }
}
