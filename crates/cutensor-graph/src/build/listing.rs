//! A graph as text and as a Graphviz picture.

use std::fmt::{self, Write};

use cutensor::TensorDescriptor;
use cutensor_fused::Fused;

use crate::check::tensors::{Entry, Role};
use crate::op::result_names;
use crate::{Access, Dst, Graph, Op, Row, Sym, TensorOpSpec, View, Window};

/// The declarations, then a line for each op and each part of one, then the outputs. A line ends
/// with the original ops that it covers.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in self.tensors.entries().iter().filter_map(declaration) {
            writeln!(f, "{line}")?;
        }
        for op in self.ops() {
            writeln!(f, "{}  # {}", self.line(op), join(&op.covers))?;
            if let Sym::Fused { parts, .. } = &op.sym {
                parts.iter().try_for_each(|part| writeln!(f, "    {}", self.line(part)))?;
            }
        }
        self.outputs().try_for_each(|entry| writeln!(f, "output {}", entry.name))
    }
}

impl Graph {
    /// The graph in Graphviz's DOT language. Each op is a box, and each edge is named for the tensor
    /// that it carries. A read of a table comes from the op that last wrote it, and a dashed edge
    /// goes to each table or buffer written.
    pub fn to_dot(&self) -> String {
        let mut dot = String::new();
        self.write_dot(&mut dot).expect("a string takes any text");
        dot
    }

    fn write_dot(&self, dot: &mut String) -> fmt::Result {
        writeln!(dot, "digraph {{\n  node [shape=box, fontname=monospace]")?;
        let mut sources = Vec::with_capacity(self.tensors.len());
        for (id, entry) in self.tensors.entries().iter().enumerate() {
            sources.push(format!("tensor{id}"));
            if let Some(text) = declaration(entry) {
                writeln!(dot, "  tensor{id} [shape=ellipse, label=\"{}\"]", escape(&text))?;
            }
        }
        for (position, op) in self.ops().iter().enumerate() {
            let mut label = escape(&self.line(op)) + "\\l";
            if let Sym::Fused { parts, .. } = &op.sym {
                parts
                    .iter()
                    .try_for_each(|part| write!(label, "  {}\\l", escape(&self.line(part))))?;
            }
            writeln!(dot, "  op{position} [label=\"{label}\"]")?;
            let mut reads: Vec<_> =
                op.ins.iter().map(String::as_str).chain(op.row_params()).collect();
            reads.sort_unstable();
            reads.dedup();
            for name in reads {
                let source = &sources[self.tensors.id(name)];
                writeln!(dot, "  {source} -> op{position} [label=\"{}\"]", escape(name))?;
            }
            for id in op.writes().into_iter().map(|name| self.tensors.id(name)) {
                let role = self.tensors[id].role;
                if role != Role::Result {
                    writeln!(dot, "  op{position} -> tensor{id} [style=dashed]")?;
                }
                if role != Role::Buffer {
                    sources[id] = format!("op{position}");
                }
            }
        }
        for (number, entry) in self.outputs().enumerate() {
            let label = escape(&entry.name);
            writeln!(dot, "  output{number} [shape=ellipse, label=\"output {label}\"]")?;
            writeln!(dot, "  {} -> output{number}", sources[self.tensors.id(&entry.name)])?;
        }
        writeln!(dot, "}}")
    }

    /// `results = Kind[details](operands)`.
    fn line(&self, op: &Op) -> String {
        let typed = |name: &String| {
            format!("{name}: {}", shape(self.tensors[self.tensors.id(name)].descriptor()))
        };
        let updated = op.state_inputs().into_iter().map(|at| operand(&op.ins[at], &op.access[at]));
        let landings = op.parts().iter().filter_map(|part| landing(&part.dst));
        let results: Vec<_> = match op.sym {
            Sym::Fused { .. } => {
                op.result().map(|_| &op.out).into_iter().chain(&op.keeps).collect()
            }
            _ => result_names(op).collect(),
        };
        let written = join(updated.chain(landings).chain(results.into_iter().map(typed)));
        let details = details(&op.sym).map_or(String::new(), |details| format!("[{details}]"));
        let operands = join(op.operands().map(|(name, access)| operand(name, access)));
        format!("{written} = {}{details}({operands})", op.kind())
    }
}

/// What an explanation calls the steps of `op`: the ops that it covers, and its tensors.
pub(crate) fn label(op: &Op) -> String {
    /// A longer list of ops is given by its ends.
    const MOST_LISTED: usize = 6;
    let ops = match &op.covers[..] {
        [only] => format!("op {only}"),
        all @ [first, .., last] if all.len() > MOST_LISTED => {
            format!("{} ops from {first} to {last}", all.len())
        }
        all => format!("ops {}", join(all)),
    };
    format!(
        "{} from {} ({ops})",
        join(op.writes()),
        if op.ins.is_empty() { "nothing".into() } else { join(&op.ins) }
    )
}

fn declaration(entry: &Entry) -> Option<String> {
    let keyword = match entry.role {
        Role::Input => "input",
        Role::Table => "table",
        Role::Buffer => "buffer",
        Role::Parameter => return Some(format!("parameter {}", entry.name)),
        Role::Result | Role::Internal => return None,
    };
    Some(format!("{keyword} {}: {}", entry.name, shape(entry.descriptor())))
}

fn shape(tensor: &TensorDescriptor) -> String {
    format!("{}{:?}", tensor.dtype(), tensor.extents())
}

fn operand(name: &str, access: &Access) -> String {
    match access {
        Access::Whole => name.into(),
        Access::Strided(window) => {
            let Window { offset, extents, strides, bounds } = window;
            let bounds: String =
                bounds.iter().map(|(axis, it)| format!(", axis {axis} to {it}")).collect();
            format!("{name}{{{extents:?} by {strides:?} from {offset}{bounds}}}")
        }
    }
}

fn landing(dst: &Dst) -> Option<String> {
    match dst {
        Dst::Own => None,
        Dst::Rows { table, axis, row } => {
            let row = match row {
                Row::Fixed(row) => &row.to_string(),
                Row::Parameter(name) => name,
            };
            Some(format!("{table}[{}{row}]", ":, ".repeat(*axis)))
        }
        Dst::Window { tensor, start } => {
            Some(format!("{tensor}[{}]", join(start.iter().map(|first| format!("{first}..")))))
        }
    }
}

fn details(sym: &Sym) -> Option<String> {
    Some(match sym {
        Sym::Fused { .. } | Sym::Prim(TensorOpSpec::Iota { .. }) => return None,
        Sym::Prim(TensorOpSpec::Einsum { equation, alpha, beta }) => {
            let alpha = (alpha.to_integer() != Some(1)).then(|| format!("alpha {alpha}"));
            let beta = beta.map(|beta| format!("beta {beta}"));
            join([Some(equation.clone()), alpha, beta].into_iter().flatten())
        }
        Sym::Prim(TensorOpSpec::EinsumAs { equation, .. }) => equation.clone(),
        Sym::Prim(TensorOpSpec::Map(program) | TensorOpSpec::Update { program, .. }) => {
            steps(program)
        }
        Sym::Prim(TensorOpSpec::Reduce { reduction, axes, .. }) => {
            format!("{} over {axes:?}", reduction.name())
        }
        Sym::Prim(
            TensorOpSpec::Gather { axis }
            | TensorOpSpec::Scatter { axis }
            | TensorOpSpec::Argmax { axis },
        ) => {
            format!("axis {axis}")
        }
        Sym::Quantize { group } => format!("groups of {group}"),
        Sym::View(View::Narrow { axis, start, length }) => {
            format!("{start}..{} of axis {axis}", start + length)
        }
        Sym::View(View::Step { axis, step }) => format!("steps of {step} on axis {axis}"),
        Sym::View(View::Reverse(axis)) => format!("reverse axis {axis}"),
        Sym::View(View::Permute(axes)) => format!("permute {axes:?}"),
        Sym::View(View::Broadcast(_)) => "broadcast".into(),
        Sym::View(View::Reshape(_)) => "reshape".into(),
        Sym::View(View::Bound { axis, parameter }) => format!("axis {axis} to {parameter}"),
    })
}

/// The program on one line, in which `x0` is the first operand.
fn steps(program: &Fused) -> String {
    let text = program.to_string();
    let is_obvious = program.outputs() == [program.len() - 1];
    let lines =
        text.lines().filter(|line| line.starts_with('t') || line.starts_with('y') && !is_obvious);
    lines.collect::<Vec<_>>().join("; ")
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
