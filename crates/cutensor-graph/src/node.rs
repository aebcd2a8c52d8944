//! One unfused op, with its names resolved to memory and its destinations checked.

use cutensor::{DType, Mode, OperandDescriptor, Result};
use cutensor_core::lowering::Slot;
use cutensor_core::operation::is_quantised_product;
use cutensor_core::overlap::may_overlap;

use crate::align::align;
use crate::bounds::Bounds;
use crate::landing::{Landing, in_place_writes, land};
use crate::mistake::{Mistake, check_count, require};
use crate::space::{Axis, Read, Space};
use crate::tensors::{TensorId, Tensors};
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
    pub(crate) product: Option<Product>,
    /// As in a [`Space`].
    pub(crate) bounds: Bounds,
    pub(crate) row_bound: Option<TensorId>,
}

#[derive(Clone)]
pub(crate) struct Operand {
    pub(crate) tensor: TensorId,
    pub(crate) slot: Slot,
    /// What walks each axis of the slot; if it has `rows`, each but the first.
    pub(crate) axes: Vec<Axis>,
    pub(crate) rows: Option<RowChoice>,
}

/// What chooses a position on an operand's first axis.
#[derive(Clone, Copy)]
pub(crate) enum RowChoice {
    /// The second operand of a gather or a scatter.
    Gathered,
    Parameter(TensorId),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Product {
    /// 8-bit codes, their scales and at most one more factor. Pairwise steps would store the codes
    /// dequantised, so it is always one loop nest.
    Quantised,
    /// Nothing is summed, or no element is used twice: one loop nest is as good as any engine.
    Pointwise,
    /// One factor spans the space, as a matrix times a vector.
    Streaming,
    /// It needs an engine that reuses elements.
    General,
}

impl Node {
    /// `op`'s results must be defined.
    pub(crate) fn new(op: &Op, tensors: &Tensors) -> Result<Self> {
        Self::from_space(op, Space::of(op, tensors)?, tensors)
    }

    /// A node for each part of `op`, which has been checked.
    pub(crate) fn of_parts(op: &Op, tensors: &Tensors) -> Result<Vec<Self>> {
        let nodes = op.parts().iter().map(|part| Self::new(part, tensors));
        Ok(align(op.parts().iter(), nodes.collect::<Result<_>>()?))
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

    fn classify(&self, factor_count: usize) -> Result<Product> {
        let factors = &self.reads[..factor_count];
        let spans = |factor: &Operand| self.axes().all(|axis| factor.axes.contains(&axis));
        let describe = |factor: &Operand| {
            let modes: Vec<_> = factor.axes.iter().map(|&axis| axis as Mode).collect();
            OperandDescriptor::new(factor.slot.tensor().clone(), &modes)
        };
        let described = factors.iter().map(describe).collect::<Result<Vec<_>>>()?;
        Ok(if self.writes[0].dtype().is_float() && is_quantised_product(&described) {
            Product::Quantised
        } else if self.reduced.is_empty() || factors.iter().all(spans) {
            Product::Pointwise
        } else if factors.iter().any(spans) {
            Product::Streaming
        } else {
            Product::General
        })
    }

    /// Whether it is an einsum that sums, and uses some element more than once.
    pub(crate) fn is_matrix_product(&self) -> bool {
        self.product.is_some_and(|product| product != Product::Pointwise)
            && !self.reduced.is_empty()
    }
}

impl Operand {
    pub(crate) fn new(
        tensor: TensorId,
        slot: &Slot,
        axes: &[Axis],
        rows: Option<RowChoice>,
    ) -> Self {
        let (rows_extent, walked) = slot.tensor().extents().split_at(usize::from(rows.is_some()));
        let long = axes.iter().zip(walked).filter(|&(_, &extent)| extent != 1);
        let (axes, extents): (Vec<Axis>, Vec<usize>) = long.unzip();
        let slot = match extents.len() == walked.len() {
            true => slot.clone(),
            false => (slot.reshape(&[rows_extent, &extents].concat()))
                .expect("strides can always drop an axis of extent 1"),
        };
        Self { tensor, slot, axes, rows }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.slot.tensor().dtype()
    }
}

/// Whether two slots may share an element.
pub(crate) fn overlap(first: &Slot, second: &Slot) -> bool {
    let address = |slot: &Slot| slot.byte_offset() as i128;
    first.buffer() == second.buffer()
        && may_overlap(first.tensor(), address(first), second.tensor(), address(second))
}

/// The names that an unfused op defines. They are for its last results, in order.
pub(crate) fn result_names(op: &Op) -> impl Iterator<Item = &String> {
    let is_named = op.dst == Dst::Own && op.sym.state().is_empty();
    is_named.then_some(&op.out).into_iter().chain(&op.keeps)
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
