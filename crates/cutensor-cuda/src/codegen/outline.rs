//! Parts of a program as functions that are not inlined. NVRTC's time grows faster than the length
//! of a function, so a long program is compiled as many short ones, and equal ones are shared.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use cutensor_core::program::{Instruction, Program, Value};

use super::expression::value_type;
use super::writer::{Emit, KnownValues, Writer, emit};

/// The most values that are computed in the kernel's own function.
const MOST_INLINE: usize = 1024;
/// The most values of each function of a longer program.
const SEGMENT: usize = 256;

/// Whether `value` needs nothing but its operands.
fn is_pure(program: &Program, known: &KnownValues, value: Value) -> bool {
    use Instruction::{Binary, Cast, Select, Unary};
    matches!(program.instructions()[value], Unary(..) | Binary(..) | Select(..) | Cast(..))
        && !known.contains_key(&value)
}

impl Writer<'_> {
    /// Defines the variable of each of `values` that `roots` are or that is read outside its segment.
    /// `expression` gives those that are not computed from operands alone.
    pub fn define_values(
        &mut self,
        values: &[Value],
        known: &KnownValues,
        roots: impl Iterator<Item = Value>,
        expression: impl Fn(&mut Self, Value) -> String,
    ) {
        let program = self.nest.program();
        let define = |writer: &mut Self, value: Value| {
            let expression = expression(writer, value);
            emit!(writer, "const {} v{value} = {expression};", value_type(program.dtype(value)));
        };
        if values.len() <= MOST_INLINE {
            return values.iter().for_each(|&value| define(self, value));
        }
        let operands = |value: Value| {
            program.instructions()[value].operands().filter(move |_| !known.contains_key(&value))
        };
        // Values that read no others come first, so that they end no segment.
        let (leaves, rest): (Vec<Value>, Vec<Value>) =
            values.iter().partition(|&&value| operands(value).next().is_none());
        let mut last_readers = HashMap::new();
        for &value in &rest {
            last_readers.extend(operands(value).map(|operand| (operand, value)));
        }
        let is_pure = |value: Value| is_pure(program, known, value);
        let mut is_read_here: HashSet<Value> = roots.collect();
        last_readers.extend(is_read_here.iter().map(|&root| (root, Value::MAX)));
        is_read_here.extend(
            rest.iter().filter(|&&value| !is_pure(value)).flat_map(|&value| operands(value)),
        );
        for value in leaves {
            // Segments have their own copies of literals.
            if self.literal(value).is_none() || is_read_here.contains(&value) {
                define(self, value);
            }
        }

        let runs = rest.chunk_by(|&value, &next| is_pure(value) && is_pure(next));
        for segment in runs.flat_map(|run| run.chunks(SEGMENT)) {
            match *segment {
                [value] if !is_pure(value) => define(self, value),
                [.., last] => self.call_segment(segment, |value| last_readers[&value] > last),
                [] => {}
            }
        }
    }

    /// Computes `segment` by a call, and defines the variables of those values that `outlive` it.
    fn call_segment(&mut self, segment: &[Value], outlives: impl Fn(Value) -> bool) {
        let program = self.nest.program();
        let kind = |value: Value| value_type(program.dtype(value));
        let mut seen: HashSet<Value> = segment.iter().copied().collect();
        let operands = segment.iter().flat_map(|&value| program.instructions()[value].operands());
        let (literals, arguments): (Vec<Value>, Vec<Value>) = operands
            .filter(|&operand| seen.insert(operand))
            .partition(|&operand| self.literal(operand).is_some());

        // Variables are numbered from the segment's start, so that repeats have one definition.
        let order = arguments.iter().chain(&literals).chain(segment);
        let numbers: HashMap<Value, usize> = order.copied().zip(0..).collect();
        let name = |value: Value| format!("w{}", numbers[&value]);
        let mut body = String::new();
        for &value in literals.iter().chain(segment) {
            let expression = self.literal(value).unwrap_or_else(|| self.operation(value, &name));
            let _ = writeln!(body, "    const {} {} = {expression};", kind(value), name(value));
        }
        let results: Vec<Value> =
            segment.iter().copied().filter(|&value| outlives(value)).collect();
        let list = |values: &[Value], item: &dyn Fn(Value) -> String, separator| {
            values.iter().map(|&value| item(value)).collect::<Vec<_>>().join(separator)
        };
        let declaration = |value: Value| format!("{} {}", kind(value), name(value));
        let function = self.functions.define(
            "segment",
            format!(
                "struct NAME_results {{ {}; }};\n\
                 __device__ __noinline__ NAME_results NAME({}) {{\n{body}    return {{{}}};\n}}\n",
                list(&results, &declaration, "; "),
                list(&arguments, &declaration, ", "),
                list(&results, &name, ", "),
            ),
        );
        let (call, arguments) = (segment[0], list(&arguments, &|value| format!("v{value}"), ", "));
        emit!(self, "const {function}_results call{call} = {function}({arguments});");
        for value in results {
            emit!(self, "const {} v{value} = call{call}.{};", kind(value), name(value));
        }
    }
}
