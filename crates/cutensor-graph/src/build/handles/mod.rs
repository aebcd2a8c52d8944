//! Graphs written with values and operators, which need no names.

mod quantized;
mod value;

use std::cell::RefCell;
use std::collections::HashMap;

use cutensor::{DType, Error, Result, TensorDescriptor};
use cutensor_fused::Expr;

pub use self::quantized::{BlockFormat, Quantized};
pub use self::value::Value;
use crate::check::tensors::{Role, TensorId};
use crate::mistake::Mistake;
use crate::{Graph, Op, Sym, Weights};

/// Builds a [`Graph`] from [`Value`]s. Results get names of their own, and the first mistake is kept
/// for [`finish`](Self::finish), so no call on the way returns a `Result`.
///
/// ```
/// use cutensor_graph::{DType, GraphBuilder, TensorDescriptor};
///
/// let matrix = |rows, columns| TensorDescriptor::contiguous(&[rows, columns], DType::F32);
/// let builder = GraphBuilder::new();
/// let (x, w) = (builder.input("x", &matrix(8, 16)?), builder.input("w", &matrix(4, 16)?));
/// let logits = builder.einsum("bi,oi->bo", [x, w]) * 0.5;
/// logits.softmax().output("shares");
///
/// let graph = builder.finish()?;
/// assert_eq!(graph.descriptor("shares")?.extents(), [8, 4]);
/// # Ok::<(), cutensor_graph::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct GraphBuilder(RefCell<State>);

#[derive(Debug, Default)]
struct State {
    graph: Graph,
    mistake: Option<Error>,
    /// The names that results are to have in the end.
    names: HashMap<String, String>,
    outputs: Vec<String>,
    /// Whether this stands in for the real state, which a call has taken out.
    is_busy: bool,
}

impl GraphBuilder {
    /// A builder with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// See [`Graph::input`].
    pub fn input(&self, name: &str, tensor: &TensorDescriptor) -> Value<'_> {
        self.with(|graph| graph.input(name, tensor))
    }

    /// The input `name`, laid out as that one of `weights`. It may be asked for again.
    pub fn weight(&self, weights: &Weights<'_>, name: &str) -> Value<'_> {
        self.with(|graph| {
            let missing = || Mistake::MissingArgument { what: "weight", name: name.into() };
            let tensor = weights.get(name).ok_or_else(missing)?.descriptor();
            let known = graph.tensors.find(name).map(|id| &graph.tensors[id]);
            match known
                .is_some_and(|it| it.role == Role::Input && it.descriptor().is_equivalent(tensor))
            {
                true => Ok(name.into()),
                false => graph.input(name, tensor),
            }
        })
    }

    /// See [`Graph::table`].
    pub fn table(&self, name: &str, tensor: &TensorDescriptor) -> Value<'_> {
        self.with(|graph| graph.table(name, tensor))
    }

    /// See [`Graph::parameter`].
    pub fn parameter(&self, name: &str) -> Value<'_> {
        self.with(|graph| graph.parameter(name))
    }

    /// See [`Graph::iota`].
    pub fn iota(&self, extent: usize, dtype: DType) -> Value<'_> {
        self.apply("iota", [], |graph, out, []| graph.iota(out, extent, dtype))
    }

    /// See [`Graph::einsum`].
    pub fn einsum<'a>(
        &'a self,
        equation: &str,
        operands: impl IntoIterator<Item = Value<'a>>,
    ) -> Value<'a> {
        self.apply_to_many("einsum", operands, |graph, out, names| {
            graph.einsum(out, equation, names)
        })
    }

    /// See [`Graph::einsum_as`].
    pub fn einsum_as<'a>(
        &'a self,
        equation: &str,
        operands: impl IntoIterator<Item = Value<'a>>,
        dtype: DType,
    ) -> Value<'a> {
        self.apply_to_many("einsum", operands, |graph, out, names| {
            graph.einsum_as(out, equation, names, dtype)
        })
    }

    /// See [`Graph::map`].
    pub fn map<'a, const N: usize>(
        &'a self,
        operands: [Value<'a>; N],
        formula: impl FnOnce([Expr<'_>; N]) -> Expr<'_>,
    ) -> Value<'a> {
        self.apply("map", operands, |graph, out, names| graph.map(out, names, formula))
    }

    /// Calls any of [`Graph`]'s methods, with the name for its result and those of `operands`. `extend`
    /// returns the name of the value. `stem` begins the new name. After a mistake it is not called.
    ///
    /// ```
    /// use cutensor_graph::{DType, GraphBuilder, Sym, TensorDescriptor};
    ///
    /// let builder = GraphBuilder::new();
    /// let x = builder.input("x", &TensorDescriptor::contiguous(&[3, 3], DType::F32)?);
    /// let sym = Sym::scaled_einsum("ij,jk->ik", 2.into(), None);
    /// let twice = builder.apply("twice", [x, x], |graph, out, ins| graph.push(sym.op(out, &ins)));
    /// assert_eq!(twice.extents(), [3, 3]);
    /// # Ok::<(), cutensor_graph::Error>(())
    /// ```
    pub fn apply<'a, const N: usize>(
        &'a self,
        stem: &str,
        operands: [Value<'a>; N],
        extend: impl FnOnce(&mut Graph, &str, [&str; N]) -> Result<String>,
    ) -> Value<'a> {
        self.apply_to_many(stem, operands, |graph, out, names| {
            extend(graph, out, std::array::from_fn(|index| names[index]))
        })
    }

    fn apply_to_many<'a>(
        &'a self,
        stem: &str,
        operands: impl IntoIterator<Item = Value<'a>>,
        extend: impl FnOnce(&mut Graph, &str, &[&str]) -> Result<String>,
    ) -> Value<'a> {
        // The iterator may itself use the builder, so it ends before the state is taken out.
        let operands: Vec<_> = operands.into_iter().collect();
        self.with(|graph| {
            let mut names = Vec::new();
            for operand in operands {
                let id = operand.id.filter(|_| std::ptr::eq(operand.builder, self));
                let id = id.ok_or(Mistake::Rule("a value belongs to another builder"))?;
                names.push(graph.tensors[id].name.clone());
            }
            let mut unused = (graph.original_count()..).map(|number| format!("{stem}#{number}"));
            let out = unused.find(|name| graph.tensors.find(name).is_none()).unwrap_or_default();
            extend(graph, &out, &names.iter().map(String::as_str).collect::<Vec<_>>())
        })
    }

    /// The graph.
    ///
    /// # Errors
    /// The first mistake, as the method of [`Graph`] gave it; or if a name was given twice.
    pub fn finish(&self) -> Result<Graph> {
        let State { graph, mistake, names, outputs, .. } = &*self.0.borrow();
        if let Some(error) = mistake {
            return Err(Error::new(error.kind(), error.to_string()));
        }
        let mut ops = graph.ops().to_vec();
        ops.iter_mut().for_each(|op| rename(op, names));
        let mut renamed = graph.with_ops(ops)?;
        outputs.iter().try_for_each(|name| renamed.output(names.get(name).unwrap_or(name)))?;
        Ok(renamed)
    }

    /// The state leaves its cell for the call, so a closure that uses the builder gets an error, not a panic.
    fn with(&self, extend: impl FnOnce(&mut Graph) -> Result<String>) -> Value<'_> {
        let mut state = self.0.replace(State { is_busy: true, ..State::default() });
        let mut id = None;
        if state.is_busy {
            state.mistake =
                Some(Mistake::Rule("a builder is used within one of its own calls").into());
        } else if state.mistake.is_none() {
            let found =
                extend(&mut state.graph).and_then(|name| state.graph.tensors.resolve(&name));
            match self.0.take().mistake.map_or(found, Err) {
                Ok(found) => id = Some(found),
                Err(error) => state.mistake = Some(error),
            }
        }
        self.0.replace(state);
        Value { builder: self, id }
    }

    fn descriptor(&self, id: Option<TensorId>) -> Option<TensorDescriptor> {
        Some(self.0.borrow().graph.tensors.entries().get(id?)?.descriptor().clone())
    }
}

fn rename(op: &mut Op, names: &HashMap<String, String>) {
    for name in op.ins.iter_mut().chain(&mut op.keeps).chain([&mut op.out]) {
        if let Some(new) = names.get(name) {
            name.clone_from(new);
        }
    }
    if let Sym::Fused { parts, .. } = &mut op.sym {
        parts.iter_mut().for_each(|part| rename(part, names));
    }
}
