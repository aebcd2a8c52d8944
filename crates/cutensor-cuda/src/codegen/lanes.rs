//! Vectorised memory access: how many neighbouring points a thread takes at once, as a *pack* of *lanes*
//! like CUDA's `float4`, and where those packs begin.

use cutensor_core::nest::{Access, Nest};

use super::axes::dense_strides;
use super::weight::lane_limit;

/// The widest access of a thread.
pub(super) const PACK_BYTES: usize = 16;
/// The most tensors whose packs are held in registers together.
const MAX_PACKS: usize = 24;
/// In a shorter row, the two partial packs at its ends would outweigh the aligned ones.
const MIN_SHIFTED_PACKS: usize = 8;
/// Each lane of a flat pack works out every index, which pays only in short rows and at low rank.
const MAX_FLAT_PACKS: usize = 32;
const MAX_FLAT_RANK: usize = 6;

/// A pack of `width` neighbouring points along `axis`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lanes {
    pub axis: usize,
    pub width: usize,
    pub cut: Cut,
}

/// How rows, which are the lines along the axis, are cut into packs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cut {
    /// From the start of each row, whose last pack may be short.
    FromStart,
    /// The same, where the width is known to divide the extent.
    Exact,
    /// Wherever the offset of this one of the [`tensors`] is a multiple of the width, so that a
    /// row's first pack may be short too. Offsets and not addresses decide, or the order of a sum
    /// would depend on the pointer.
    AlignedTo(usize),
    /// Not at all: packs run on from one row into the next, through the whole nest.
    Flat,
}

impl Lanes {
    /// One point.
    pub const SINGLE: Self = Self { axis: usize::MAX, width: 1, cut: Cut::FromStart };

    /// Packs whose width divides the extent of `axis`.
    pub fn exact(axis: usize, width: usize) -> Self {
        Self { axis, width, cut: Cut::Exact }
    }

    /// The widest pack along `axis` that each tensor can move in one access.
    pub fn along(nest: &Nest, axis: usize) -> Self {
        if !tensors(nest).any(|access| access.strides[axis] == 1) {
            return Self::SINGLE;
        }
        let mut width = widest(nest, |access| access.strides[axis] != 0);
        if nest.extents().len() > 1 {
            // A short innermost axis would leave lanes idle in every pack.
            width = width.min(1 << nest.extents()[axis].ilog2());
        }
        Self { axis, width, cut: Cut::FromStart }
    }

    /// Flat packs, if the short rows of an element-wise nest do not divide into packs and its outputs
    /// have no gaps between rows.
    pub fn flat(nest: &Nest) -> Option<Self> {
        let (rank, width) = (nest.extents().len(), widest(nest, |access| !access.is_uniform()));
        let suits = (2..=MAX_FLAT_RANK).contains(&rank)
            && nest.extents()[rank - 1] < MAX_FLAT_PACKS * width
            && !nest.extents()[rank - 1].is_multiple_of(width)
            && nest.outputs().iter().all(|output| is_dense(nest, output));
        suits.then(|| Self { axis: rank - 1, width, cut: Cut::Flat })
    }

    /// The same packs, cut to suit one of the [`tensors`] if its rows are long and some begin
    /// inside a pack.
    pub fn aligned_to(self, nest: &Nest, tensor: usize) -> Self {
        let gains = tensors(nest).nth(tensor).is_some_and(|access| {
            self.misses_rows_of(access)
                && access.strides[self.axis] == 1
                && nest.extents()[self.axis] >= MIN_SHIFTED_PACKS * self.width
        });
        if gains { Self { cut: Cut::AlignedTo(tensor), ..self } } else { self }
    }

    /// How far into a pack a step along each other axis takes the tensor. Tensors with the same
    /// phases are aligned in the same rows.
    pub fn phases(self, access: &Access) -> Vec<usize> {
        let strides = access.strides.iter().enumerate().filter(|&(axis, _)| axis != self.axis);
        strides.map(|(_, &stride)| stride as usize % self.width).collect()
    }

    /// Whether some rows of the tensor begin inside a pack.
    pub fn misses_rows_of(self, access: &Access) -> bool {
        self.phases(access).iter().any(|&phase| phase != 0)
    }

    /// What goes before a statement to skip the lanes that a short pack lacks.
    pub fn guard(self) -> &'static str {
        if self.width > 1 { "if (lane < count) " } else { "" }
    }

    pub fn width_along(self, axis: usize) -> usize {
        if axis == self.axis { self.width } else { 1 }
    }

    /// Whether a tensor with these strides differs between the lanes.
    pub fn moves(self, strides: &[isize]) -> bool {
        match self.cut {
            Cut::Flat => strides.iter().any(|&stride| stride != 0),
            _ => self.width > 1 && strides[self.axis] != 0,
        }
    }

    /// The packs along one axis, of which the last may be empty.
    pub fn packs_along(self, nest: &Nest, axis: usize) -> usize {
        let width = self.width_along(axis);
        let shift = if matches!(self.cut, Cut::AlignedTo(_)) { width - 1 } else { 0 };
        (nest.extents()[axis] + shift).div_ceil(width)
    }

    /// The number of packs in the space of `axes`.
    pub fn packs(self, nest: &Nest, axes: &[usize]) -> usize {
        match self.cut {
            Cut::Flat => nest.kept_size().div_ceil(self.width),
            _ => axes.iter().map(|&axis| self.packs_along(nest, axis)).product(),
        }
    }

    /// How explanations put it.
    pub fn describe(self) -> String {
        match (self.width, self.cut) {
            (1, _) => "one element at a time".into(),
            (width, Cut::Flat) => format!("{width} elements at a time across the ends of rows"),
            (width, Cut::AlignedTo(_)) => format!("{width} elements at a time after a short head"),
            (width, _) => format!("{width} elements at a time"),
        }
    }
}

/// The most lanes that suit the tensors that move.
fn widest(nest: &Nest, moves: impl Fn(&Access) -> bool) -> usize {
    let sizes: Vec<_> =
        tensors(nest).filter(|access| moves(access)).map(|access| access.dtype().size()).collect();
    let Some(largest) = sizes.iter().max() else { return 1 };
    let in_one_access = PACK_BYTES / largest;
    let in_registers = in_one_access * MAX_PACKS / sizes.len();
    let width = in_one_access.min(in_registers).min(lane_limit(nest.program(), sizes.len()));
    1 << width.max(1).ilog2()
}

/// Whether the tensor's offset is the nest's own row-major index.
pub(super) fn is_dense(nest: &Nest, access: &Access) -> bool {
    let axes: Vec<usize> = (0..nest.extents().len()).collect();
    access.rows.is_none() && access.strides[..] == dense_strides(nest, &axes)[..]
}

/// The inputs, then the outputs.
pub(super) fn tensors(nest: &Nest) -> impl Iterator<Item = &Access> {
    nest.inputs().iter().chain(nest.outputs())
}
