//! One unfused op, with its names resolved to memory and its destinations checked.

use cutensor::{Mode, OperandDescriptor, Result};
use cutensor_core::operation::is_quantised_product;

use super::destination::{Landing, in_place_writes, land};
use super::operand::{Operand, RowChoice};
use super::space::{Axis, Read, Space};
use super::tensors::{Bounds, TensorId, Tensors};
use crate::mistake::{Mistake, check_count, require};
use crate::op::result_names;
use crate::{Dst, Op, Sym, TensorOpSpec};

/// Axes of extent 1 are gone from its operands and from `reduced`.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) extents: Vec<usize>,
    pub(crate) reduced: Vec<Axis>,
    pub(crate) reads: Vec<Operand>,
    /// One for each result.
    pub(crate) writes: Vec<Operand>,
    /// The part of a table or buffer in which the first result lands.
    pub(crate) landing: Option<Landing>,
    /// For an einsum, how it can run.
    pub(crate) product: Option<EinsumClass>,
    /// As in a [`Space`].
    pub(crate) bounds: Bounds,
    pub(crate) row_bound: Option<TensorId>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum EinsumClass {
    /// 8-bit codes, their scales and at most one more factor. Pairwise steps would store the codes
    /// dequantised, so it is always one loop nest.
    Quantised,
    /// Nothing is summed, or no element is used twice: one loop nest is as good as any engine.
    Pointwise,
    /// One factor spans the space, as in GEMV.
    Streaming,
    /// It needs an engine that reuses elements, as GEMM does.
    General,
}

impl Node {
    /// `op`'s results must be defined.
    pub(crate) fn new(op: &Op, tensors: &Tensors) -> Result<Self> {
        Self::from_space(op, Space::of(op, tensors)?, tensors)
    }

    pub(crate) fn from_space(op: &Op, space: Space, tensors: &Tensors) -> Result<Self> {
        let mut writes = in_place_writes(op, &space, tensors)?;
        let mut landing = None;
        let mut results = space.results[writes.len()..].iter();
        if let Some(target) = op.dst.tensor() {
            let result = results.next().expect("only an update can lack a first result");
            let (operand, place) =
                land(&op.dst, tensors.resolve(target)?, (&op.out, result), tensors)?;
            writes.push(operand);
            landing = Some(place);
        }
        for (name, result) in result_names(op).zip(results) {
            let tensor = tensors.id(name);
            let mut slot = tensors[tensor].slot.clone();
            if matches!(op.sym, Sym::View(_)) {
                slot = slot.reshape(&space.extents).expect("a packed tensor takes any extents");
            }
            writes.push(Operand::new(tensor, &slot, &result.axes, None));
        }
        let Space { extents, mut reduced, reads, bounds, row_bound, .. } = space;
        reduced.retain(|&axis| extents[axis] != 1);
        let read = |read: &Read| {
            let rows = read.is_gathered.then_some(RowChoice::Gathered);
            Operand::new(read.tensor, &read.slot, &read.axes, rows)
        };
        let reads = reads.iter().map(read).collect();
        let mut node =
            Self { extents, reduced, reads, writes, landing, product: None, bounds, row_bound };
        if let Some((_, beta)) = op.sym.einsum_factors() {
            node.product = Some(node.classify(op.ins.len() - usize::from(beta.is_some()))?);
        }
        Ok(node)
    }

    /// The axes of the space that have an extent other than 1.
    pub(crate) fn axes(&self) -> impl Iterator<Item = Axis> + Clone {
        (0..self.extents.len()).filter(|&axis| self.extents[axis] != 1)
    }

    fn classify(&self, factor_count: usize) -> Result<EinsumClass> {
        let factors = &self.reads[..factor_count];
        let spans = |factor: &Operand| self.axes().all(|axis| factor.axes.contains(&axis));
        let describe = |factor: &Operand| {
            let modes: Vec<_> = factor.axes.iter().map(|&axis| axis as Mode).collect();
            OperandDescriptor::new(factor.slot.tensor().clone(), &modes)
        };
        let described = factors.iter().map(describe).collect::<Result<Vec<_>>>()?;
        Ok(if self.writes[0].dtype().is_float() && is_quantised_product(&described) {
            EinsumClass::Quantised
        } else if self.reduced.is_empty() || factors.iter().all(spans) {
            EinsumClass::Pointwise
        } else if factors.iter().any(spans) {
            EinsumClass::Streaming
        } else {
            EinsumClass::General
        })
    }

    /// Whether it is an einsum that sums, and uses some element more than once.
    pub(crate) fn is_matrix_product(&self) -> bool {
        self.product.is_some_and(|product| product != EinsumClass::Pointwise)
            && !self.reduced.is_empty()
    }
}

/// Checks that each of an unfused op's `result_count` results has one place to go.
pub(crate) fn check_results(op: &Op, result_count: usize) -> Result<(), Mistake> {
    let state = op.sym.state();
    let is_update =
        matches!(op.prim(), Some(TensorOpSpec::Update { .. } | TensorOpSpec::Scatter { .. }));
    let can_land = !is_update && !matches!(op.sym, Sym::View(_));
    require(can_land || op.dst == Dst::Own, "a view or an update cannot land in another tensor")?;
    if is_update {
        let is_operand = |&position: &usize| position < op.ins.len();
        require(
            (1..=result_count).contains(&state.len()) && state.iter().all(is_operand),
            "an update overwrites one operand or more, each with an output of its program",
        )?;
        require(
            op.out == op.ins[state[0]],
            "the `out` of an update is the first table that it overwrites",
        )?;
    }
    check_count("name(s) in `keeps`", result_count - state.len().max(1), op.keeps.len())
}
