//! A checked list of ops, with the tensors that they name.

use std::collections::{HashMap, HashSet};

use cutensor::{DType, Result, TensorDescriptor};

use crate::check::align::align;
use crate::check::coverage::Coverage;
use crate::check::node::{Node, check_results};
use crate::check::region::{Part, Region};
use crate::check::space::Space;
use crate::check::tensors::{Entry, Role, TensorId, Tensors};
use crate::mistake::Mistake;
use crate::op::{blame, check_fused, result_names};
use crate::{Op, Sym};

/// Ops over named tensors, which take effect in list order. It belongs to no device.
///
/// A name is an [input](Self::input), a [table](Self::table), a [parameter](Self::parameter), a
/// [buffer](Self::buffer) or the result of an op. Only tables ever change. Each method that defines
/// a name returns it. `Display` gives a listing, and [`to_dot`](Self::to_dot) a picture.
///
/// ```
/// use cutensor_graph::{DType, Graph, TensorDescriptor};
///
/// let mut graph = Graph::new();
/// let x = graph.input("x", &TensorDescriptor::contiguous(&[8, 16], DType::F32)?)?;
/// let w = graph.input("w", &TensorDescriptor::contiguous(&[16, 4], DType::F32)?)?;
/// let product = graph.einsum("product", "bi,io->bo", &[&x, &w])?;
/// let y = graph.map("y", [&product], |[product]| product.relu())?;
/// graph.output(&y)?;
/// assert_eq!(graph.descriptor("y")?.extents(), [8, 4]);
///
/// let error = graph.map("z", [&x, &y], |[x, y]| x + y).unwrap_err();
/// let message = "op 2 (`z` = Map): `y` has extents [8, 4], which do not broadcast with [8, 16]";
/// assert_eq!((error.to_string().as_str(), graph.ops().len()), (message, 2));
/// # Ok::<(), cutensor_graph::Error>(())
/// ```
///
/// # Errors
/// A graph is always valid. A method that would make it otherwise fails with
/// [`Invalid`](crate::ErrorKind::Invalid), names the op, and leaves the graph as it was.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) tensors: Tensors,
    ops: Vec<Op>,
    coverage: HashMap<TensorId, Coverage>,
    /// How many unfused ops have been pushed.
    original_count: usize,
}

impl Graph {
    /// The most ops that a graph may have, counting each part of a fused one. The limit may rise.
    pub const MAX_OPS: usize = 1_000_000;

    /// A graph with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a tensor that each run borrows and only reads. It may have any layout.
    ///
    /// # Errors
    /// If `name` is taken.
    pub fn input(&mut self, name: &str, tensor: &TensorDescriptor) -> Result<String> {
        self.declare(name, Role::Input, tensor.clone())
    }

    /// Declares a tensor that each run borrows, and that ops may read and write. Elements that a run
    /// does not write keep their values. It may have any layout whose elements are distinct.
    ///
    /// # Errors
    /// If `name` is taken, or two indices of `tensor` may be one element.
    pub fn table(&mut self, name: &str, tensor: &TensorDescriptor) -> Result<String> {
        if !tensor.has_distinct_elements() {
            return Err(Mistake::TableOverlap(name.into()).into());
        }
        self.declare(name, Role::Table, tensor.clone())
    }

    /// Declares an integer that each run gives. It can name a [row](crate::Row), and any op can read
    /// it as an `I64` tensor of rank 0.
    ///
    /// # Errors
    /// If `name` is taken.
    pub fn parameter(&mut self, name: &str) -> Result<String> {
        self.declare(name, Role::Parameter, TensorDescriptor::contiguous(&[], DType::I64)?)
    }

    /// Declares a tensor that ops assemble from windows or fixed rows. They must not overlap, and
    /// must fill it before it is read.
    ///
    /// # Errors
    /// If `name` is taken, or as [`TensorDescriptor::contiguous`].
    pub fn buffer(&mut self, name: &str, extents: &[usize], dtype: DType) -> Result<String> {
        self.declare(name, Role::Buffer, TensorDescriptor::contiguous(extents, dtype)?)
    }

    /// Has each run write a result or a buffer to the caller's memory, packed and row-major.
    ///
    /// # Errors
    /// Unless `name` is a result that can be read or a buffer that has been filled, and is not yet
    /// an output.
    pub fn output(&mut self, name: &str) -> Result<()> {
        let id = self.tensors.resolve(name)?;
        self.tensors[id].require(&[Role::Result, Role::Buffer], "a result or a buffer")?;
        if self.tensors[id].is_exported() {
            return Err(Mistake::RepeatedOutput(name.into()).into());
        }
        self.check_readable(id)?;
        self.tensors.export(id);
        Ok(())
    }

    /// Appends `op` and returns its [`out`](Op::out). Its [`covers`](Op::covers) are replaced by the
    /// next number, or by one for each part.
    ///
    /// ```
    /// use cutensor_graph::{DType, Graph, Sym, TensorDescriptor};
    ///
    /// let mut graph = Graph::new();
    /// graph.input("x", &TensorDescriptor::contiguous(&[3, 3], DType::F32)?)?;
    ///
    /// // 2·x·x − x
    /// let sym = Sym::scaled_einsum("ij,jk->ik", 2.into(), Some((-1).into()));
    /// graph.push(sym.op("y", &["x", "x", "x"]))?;
    /// assert_eq!(graph.ops()[0].covers, [0]);
    /// # Ok::<(), cutensor_graph::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the op reads a name that is not defined or not yet filled, or defines one that is taken;
    /// its operands' count, types or extents do not fit it; a window or row is out of range; its
    /// writes overlap each other, or earlier ones to a buffer; a size overflows; it is fused but
    /// not as [`fuse`](crate::fuse()) describes; or [`MAX_OPS`](Self::MAX_OPS) is passed.
    pub fn push(&mut self, mut op: Op) -> Result<String> {
        let count = op.parts().len();
        op.covers = (self.original_count..self.original_count + count).collect();
        if let Sym::Fused { parts, .. } = &mut op.sym {
            parts.iter_mut().zip(&op.covers).for_each(|(part, &number)| part.covers = vec![number]);
        }
        if self.original_count + count > Self::MAX_OPS {
            return Err(blame(&op)(Mistake::OpCount { limit: Self::MAX_OPS }.into()));
        }
        let out = op.out.clone();
        self.admit(op)?;
        self.original_count += count;
        Ok(out)
    }

    /// The ops, in the order that they take effect.
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    /// The type and layout of a named tensor.
    ///
    /// # Errors
    /// If `name` is not defined.
    pub fn descriptor(&self, name: &str) -> Result<&TensorDescriptor> {
        Ok(self.tensors[self.tensors.resolve(name)?].descriptor())
    }

    /// Runs `extend`, which pushes ops that land nowhere, and undoes it if it fails.
    pub(crate) fn atomically<T>(
        &mut self,
        extend: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (tensors, ops, originals) = (self.tensors.len(), self.ops.len(), self.original_count);
        extend(self).inspect_err(|_| {
            self.tensors.truncate(tensors);
            self.ops.truncate(ops);
            self.original_count = originals;
        })
    }

    /// The number that the next op will get.
    pub(crate) fn original_count(&self) -> usize {
        self.original_count
    }

    /// The same declarations and outputs with other ops, checked as any are.
    pub(crate) fn with_ops(&self, ops: Vec<Op>) -> Result<Self> {
        let mut covered: Vec<_> = ops.iter().flat_map(|op| &op.covers).copied().collect();
        covered.sort_unstable();
        if !covered.into_iter().eq(0..self.original_count) {
            return Err(Mistake::Rule("the original ops are not each covered once").into());
        }
        let mut graph = Self { original_count: self.original_count, ..Self::default() };
        graph.ops.reserve_exact(ops.len());
        graph.tensors.reserve(self.tensors.len());
        for entry in self.tensors.entries() {
            if !matches!(entry.role, Role::Result | Role::Internal) {
                graph.declare(&entry.name, entry.role, entry.descriptor().clone())?;
            }
        }
        ops.into_iter().try_for_each(|op| graph.admit(op))?;
        self.outputs().try_for_each(|output| graph.output(&output.name))?;
        Ok(graph)
    }

    pub(crate) fn outputs(&self) -> impl Iterator<Item = &Entry> {
        let exported = self.tensors.exported.iter().map(|&id| &self.tensors[id]);
        exported.filter(|entry| entry.role != Role::Table)
    }

    fn declare(&mut self, name: &str, role: Role, tensor: TensorDescriptor) -> Result<String> {
        self.tensors.define(name, role, tensor)?;
        Ok(name.into())
    }

    fn admit(&mut self, op: Op) -> Result<()> {
        check_fused(&op).map_err(|mistake| blame(&op)(mistake.into()))?;
        let nodes = self.atomically(|graph| {
            let first_new = graph.tensors.len();
            let define = |part| graph.define_results(part).map_err(blame(part));
            let nodes = op.parts().iter().map(define).collect::<Result<Vec<_>>>()?;
            let nodes = align(op.parts().iter(), nodes);
            if op.is_fused() {
                graph.enclose_parts(&op, &nodes, first_new).map_err(blame(&op))?;
            }
            Ok(nodes)
        })?;
        for (part, landing) in op.parts().iter().zip(nodes.iter().map(|node| &node.landing)) {
            if let Some(landing) = landing.as_ref().filter(|it| self.is_buffer(it.tensor)) {
                self.coverage.entry(landing.tensor).or_default().add(landing, part.title());
            }
        }
        self.ops.push(op);
        Ok(())
    }

    fn define_results(&mut self, op: &Op) -> Result<Node> {
        let space = Space::of(op, &self.tensors)?;
        space.reads.iter().try_for_each(|read| self.check_readable(read.tensor))?;
        check_results(op, space.results.len())?;
        let unnamed = space.results.len() - result_names(op).count();
        for (name, result) in result_names(op).zip(&space.results[unnamed..]) {
            self.tensors.define(name, Role::Result, result.tensor.clone())?;
            self.tensors.bound_last(result.bounds.clone());
        }
        let node = Node::from_space(op, space, &self.tensors)?;
        if let Some(landing) = &node.landing
            && let Some(earlier) =
                self.coverage.get(&landing.tensor).and_then(|it| it.conflict(landing))
        {
            let name = self.tensors[landing.tensor].name.clone();
            return Err(Mistake::Overlap { name, earlier: earlier.into() }.into());
        }
        Ok(node)
    }

    /// Checks that the parts of a fused op share a loop nest, and hides the results that it does not
    /// keep, which are among the tensors from `first_new`.
    fn enclose_parts(&mut self, op: &Op, nodes: &[Node], first_new: TensorId) -> Result<()> {
        let written: HashSet<_> =
            op.writes().into_iter().map(|name| self.tensors.id(name)).collect();
        let parts: Vec<_> = Part::zip(op, nodes).collect();
        Region::new(&parts, &self.tensors, &|id| written.contains(&id)).map_err(Mistake::Rule)?;
        for id in (first_new..self.tensors.len()).filter(|id| !written.contains(id)) {
            self.tensors.hide(id);
        }
        Ok(())
    }

    fn is_buffer(&self, id: TensorId) -> bool {
        self.tensors[id].role == Role::Buffer
    }

    fn check_readable(&self, id: TensorId) -> Result<(), Mistake> {
        let (name, total) = (&self.tensors[id].name, self.tensors[id].descriptor().element_count());
        match self.tensors[id].role {
            Role::Internal => Err(Mistake::Internal(name.clone())),
            Role::Buffer => match self.coverage.get(&id).map_or(0, Coverage::written) {
                written if written == total => Ok(()),
                written => Err(Mistake::Unfinished { name: name.clone(), written, total }),
            },
            Role::Input | Role::Parameter | Role::Table | Role::Result => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_op_after_the_last_is_refused() {
        let mut graph = Graph { original_count: Graph::MAX_OPS - 1, ..Graph::new() };
        graph.iota("last", 1, DType::I64).unwrap();
        let error = graph.iota("more", 1, DType::I64).unwrap_err().to_string();
        assert_eq!(error, "op 1000000 (`more` = Iota): a graph may have at most 1000000 ops");
    }
}
