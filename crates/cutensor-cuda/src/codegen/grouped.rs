//! Grouped GEMM: the kernel for a table of products of blocks. The table lies in device memory, so the
//! source depends only on the types and the modes, and a new structure compiles nothing.
//!
//! A team of threads computes one element of the output. It finds that element's block by bisection.

use std::ops::Range;

use cutensor_core::sparse::{Axes, Table};
use cutensor_core::work::Work;
use cutensor_core::{BinaryOp, DType, Error, ErrorKind, OperationDescriptor, Result, UnaryOp};

use super::Kernel;
use super::arguments::Binding;
use super::expression::{
    binary, cast, constant, element_type, is_nonzero, multiply_add, scale, unary, value_type,
};
use super::family::{Machine, THREADS};
use super::writer::{Emit, Writer, emit};

/// The threads that keep one multiprocessor busy.
const THREADS_PER_MULTIPROCESSOR: usize = 1024;

/// A team's members each get at least this many terms.
const TERMS_PER_MEMBER: f64 = 16.0;
const TEAMS: [usize; 2] = [THREADS, 32];

/// The words of a sum: where its elements start among all, its products, and its two records.
const SUM_WORDS: usize = 5;

/// A block's record is its offset, two words of coefficient, and an extent and a stride for each label
/// that its tensor has.
const HEAD_WORDS: usize = 3;

/// The launch, and the words of its table.
pub(super) fn generate(
    work: &Work,
    operation: &OperationDescriptor,
    table: &Table,
    machine: Machine,
) -> Result<(Kernel, Vec<i64>)> {
    let elements: usize = table.sums().iter().map(|sum| table.output_size(sum)).sum();
    let idle = machine.multiprocessors * THREADS_PER_MULTIPROCESSOR / elements.max(1);
    let mean_terms = work.flops() as f64 / 2.0 / elements as f64;
    let team = TEAMS
        .into_iter()
        .find(|&it| it <= idle && it as f64 * TERMS_PER_MEMBER <= mean_terms)
        .unwrap_or(1);
    if table.longest_sum() > i64::MAX as f64 {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "a sum has more terms than a kernel can count",
        ));
    }
    let words = words(table, operation.arithmetic_type());
    let reach = words.len().max(table.longest_sum() as usize).max(elements.saturating_add(THREADS));
    let mut source = Source {
        writer: Writer::reaching(work.nest(), elements.div_ceil(THREADS / team), reach),
        table,
        dtype: operation.arithmetic_type(),
    };
    source.write(elements, team);
    let teams = if team > 1 { format!("{team} threads") } else { "one thread".into() };
    let why = format!(
        "table-driven kernel for {} products of blocks, {teams} for each element",
        table.products().len()
    );
    Ok((source.writer.finish(why, THREADS, 1)?, words))
}

/// The sums, then the products, then the records of the blocks. Each refers to others by position.
fn words(table: &Table, dtype: DType) -> Vec<i64> {
    let (labels, first_product) = (0..table.summed().end, SUM_WORDS * table.sums().len());
    let mut words = vec![0; first_product + 2 * table.products().len()];
    let mut add_records = |axes: &Axes| -> Vec<i64> {
        let record = |block| {
            let (start, bits) = (words.len(), axes.operand.coefficient(block).to_bits(dtype));
            words.extend([axes.offset(block) as i64, bits as i64, (bits >> i64::BITS) as i64]);
            let own = labels
                .clone()
                .zip(axes.along(block, labels.clone()))
                .filter(|&(it, _)| axes.has(it));
            words.extend(own.flat_map(|(_, (extent, stride))| [extent as i64, stride as i64]));
            start as i64
        };
        (0..axes.block_count()).map(record).collect()
    };
    let factors: Vec<_> = table.factors().iter().map(&mut add_records).collect();
    let (addends, outputs) =
        (table.addend().as_ref().map(&mut add_records), add_records(&table.output()));
    let mut start = 0;
    for (sum, own) in table.sums().iter().zip(words.chunks_exact_mut(SUM_WORDS)) {
        let [first, end] =
            [sum.products.start, sum.products.end].map(|it| (first_product + 2 * it) as i64);
        // No record starts the table, so zero says that C lacks the block.
        let addend = addends.as_ref().zip(sum.addend).map_or(0, |(records, block)| records[block]);
        own.copy_from_slice(&[start, first, end, outputs[sum.block], addend]);
        start += table.output_size(sum) as i64;
    }
    for (blocks, own) in table.products().iter().zip(words[first_product..].chunks_exact_mut(2)) {
        factors
            .iter()
            .zip(blocks)
            .zip(own)
            .for_each(|((records, &block), word)| *word = records[block]);
    }
    words
}

struct Source<'a> {
    writer: Writer<'a>,
    table: &'a Table,
    dtype: DType,
}

/// A tensor, and the variable that points to its block's record.
struct Record<'a> {
    name: &'static str,
    axes: Axes<'a>,
}

impl Record<'_> {
    fn word(&self, label: usize) -> usize {
        HEAD_WORDS + 2 * (0..label).filter(|&it| self.axes.has(it)).count()
    }

    fn extent(&self, label: usize) -> String {
        format!("(Index){}[{}]", self.name, self.word(label))
    }

    /// The terms that the indices of `labels` add to an offset.
    fn along(&self, labels: impl Iterator<Item = usize>) -> String {
        let term = |label| format!(" + i{label} * (Index){}[{}]", self.name, self.word(label) + 1);
        labels.filter(|&label| self.axes.has(label)).map(term).collect()
    }
}

impl Emit for Source<'_> {
    fn line(&mut self, line: &str) {
        self.writer.line(line);
    }
}

impl Source<'_> {
    fn write(&mut self, elements: usize, team: usize) {
        let (table, dtype, kind) = (self.table, self.dtype, value_type(self.dtype));
        let (writer, output) = (&mut self.writer, Record { name: "result", axes: table.output() });
        emit!(
            writer,
            "const i64* const table = {};",
            writer.arguments.bound("const i64*", "table", Binding::Table)
        );
        emit!(writer, "const Index element = block * (THREADS / {team}) + threadIdx.x / {team};");
        emit!(writer, "const bool exists = element < {};", writer.size("elements", elements));
        // A team is combined by all threads of the block together, so none may leave early.
        writer.line("Index rest = exists ? element : 0, low = 0;");
        let sums = writer.size("sums", table.sums().len());
        writer.block(&format!("for (Index high = {sums}; high - low > 1;)"), |writer| {
            writer.line("const Index middle = (low + high) / 2;");
            let start = format!("(Index)table[middle * {SUM_WORDS}]");
            emit!(writer, "if ({start} <= rest) low = middle; else high = middle;");
        });
        emit!(writer, "const i64* const sum = table + low * {SUM_WORDS};");
        writer.line("const i64* const result = table + sum[3];");
        writer.line("rest -= (Index)sum[0];");
        for label in table.kept().rev() {
            let extent = output.extent(label);
            emit!(writer, "const Index i{label} = rest % {extent}; rest /= {extent};");
        }
        emit!(writer, "{kind} total = {};", constant(dtype, 0));
        let products = "for (Index at = sum[1]; exists && at < (Index)sum[2]; at += 2)";
        self.block(products, |source| source.write_product(team));
        let writer = &mut self.writer;
        if team > 1 {
            let add = binary(BinaryOp::Add, dtype, "x", "y");
            emit!(
                writer,
                "total = combine_team(total, 1, {team}, []({kind} x, {kind} y) -> {kind} {{ return {add}; }});"
            );
        }
        emit!(writer, "if (!exists || threadIdx.x % {team} != 0) return;");
        self.block("if (sum[1] < sum[2])", |source| {
            source.scale_by_coefficient(&output, "total");
            emit!(source, "total = {};", scale(dtype, &source.scalar(0), "total"));
        });
        if let Some(axes) = table.addend() {
            self.write_addend(&Record { name: "addend", axes });
        }
        let writer = &mut self.writer;
        let pointer = writer.pointer(table.operands().inputs().len());
        let value = cast(output.axes.operand.tensor().dtype(), dtype, "total");
        emit!(
            writer,
            "{pointer}[(Offset)((Index)result[0]{})] = {value};",
            output.along(table.kept())
        );
    }

    /// Adds the product at `at` to the total.
    fn write_product(&mut self, team: usize) {
        let (table, dtype, kind) = (self.table, self.dtype, value_type(self.dtype));
        let names = ["left", "right"].into_iter();
        let factors: Vec<_> =
            names.zip(table.factors()).map(|(name, axes)| Record { name, axes }).collect();
        let writer = &mut self.writer;
        for (side, factor @ Record { name, .. }) in factors.iter().enumerate() {
            emit!(writer, "const i64* const {name} = table + table[at + {side}];");
            emit!(
                writer,
                "const Index {name}_start = (Index){name}[0]{};",
                factor.along(table.kept())
            );
        }
        for label in table.summed() {
            let extent: String = factors
                .iter()
                .find(|it| it.axes.has(label))
                .map(|it| it.extent(label))
                .into_iter()
                .collect();
            emit!(writer, "const Index extent{label} = {extent};");
        }
        // A lone term is kept as it is, since adding it to +0 would turn −0 into +0.
        let is_copy = factors.len() == 1 && table.summed().is_empty();
        emit!(writer, "{kind} part = {};", constant(dtype, 0));
        let part = match factors.len() {
            _ if is_copy => "left_value".into(),
            1 => binary(BinaryOp::Add, dtype, "part", "left_value"),
            _ => multiply_add(dtype, "left_value", "right_value", "part"),
        };
        let add_term = |source: &mut Self| {
            for (input, factor @ Record { name, .. }) in factors.iter().enumerate() {
                source.load(
                    input,
                    factor,
                    &format!("{name}_start{}", factor.along(table.summed())),
                );
            }
            emit!(source, "part = {part};");
        };
        if team > 1 {
            let depth: String = table.summed().map(|label| format!(" * extent{label}")).collect();
            let terms =
                format!("for (Index term = threadIdx.x % {team}; term < 1{depth}; term += {team})");
            self.block(&terms, |source| {
                source.line("[[maybe_unused]] Index rest = term;");
                for label in table.summed().rev() {
                    let extent = format!("extent{label}");
                    emit!(source, "const Index i{label} = rest % {extent}; rest /= {extent};");
                }
                add_term(source);
            });
        } else {
            self.loop_over(table.summed(), &add_term);
        }
        factors.iter().for_each(|factor| self.scale_by_coefficient(factor, "part"));
        let total =
            if is_copy { "part".into() } else { binary(BinaryOp::Add, dtype, "total", "part") };
        emit!(self.writer, "total = {total};");
    }

    /// Appends nested loops over `labels`, the first outermost.
    fn loop_over(&mut self, mut labels: Range<usize>, body: &dyn Fn(&mut Self)) {
        let Some(label) = labels.next() else { return body(self) };
        let head = format!("for (Index i{label} = 0; i{label} < extent{label}; ++i{label})");
        self.block(&head, |source| source.loop_over(labels, body));
    }

    fn write_addend(&mut self, addend: &Record) {
        let (table, dtype, beta) = (self.table, self.dtype, self.scalar(1));
        self.writer.line("const i64* const addend = table + sum[4];");
        emit!(self.writer, "{} beta = {beta};", value_type(dtype));
        self.block("if (sum[4] != 0)", |source| source.scale_by_coefficient(addend, "beta"));
        self.block(&format!("if (sum[4] != 0 && {})", is_nonzero(dtype, "beta")), |source| {
            let offset = format!("(Index)addend[0]{}", addend.along(table.kept()));
            source.load(table.operands().factors().len(), addend, &offset);
            emit!(source, "addend_value = {};", scale(dtype, "beta", "addend_value"));
            emit!(source, "total = {};", binary(BinaryOp::Add, dtype, "total", "addend_value"));
        });
    }

    fn scalar(&mut self, index: usize) -> String {
        self.writer.arguments.bound(
            value_type(self.dtype),
            &format!("scalar{index}"),
            Binding::Scalar(index, self.dtype),
        )
    }

    /// Defines the record's `_value`: its element at `offset`, in the arithmetic's type.
    fn load(&mut self, input: usize, Record { name, axes }: &Record, offset: &str) {
        let (writer, tensor) = (&mut self.writer, axes.operand.tensor());
        let (own, pointer) = (tensor.dtype(), writer.pointer(input));
        let mut element = format!("{pointer}[(Offset)({offset})]");
        if tensor.buffer().span().len() <= 1 {
            let value = writer.arguments.bound(
                element_type(own),
                &format!("value{input}"),
                Binding::InputValue(input, own),
            );
            element = format!("{pointer} ? {element} : {value}");
        }
        emit!(writer, "const {} {name}_element = {element};", value_type(own));
        let mut value = cast(self.dtype, own, &format!("{name}_element"));
        if own.is_complex() && axes.operand.unary() == UnaryOp::Conjugate {
            value = unary(UnaryOp::Conjugate, self.dtype, &format!("({value})"));
        }
        emit!(writer, "{} {name}_value = {value};", value_type(self.dtype));
    }

    fn scale_by_coefficient(&mut self, Record { name, axes }: &Record, variable: &str) {
        if axes.operand.has_coefficients() {
            let kind = value_type(self.dtype);
            emit!(self.writer, "const {kind} {name}_coefficient = from_words<{kind}>({name} + 1);");
            emit!(
                self.writer,
                "{variable} = {};",
                scale(self.dtype, &format!("{name}_coefficient"), variable)
            );
        }
    }
}
