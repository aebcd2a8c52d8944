//! Recognises a batched GEMM in a nest. Its rows, columns and depth are BLAS's M, N and K, and each may
//! span several axes.
//!
//! ```text
//! outputs = epilogue( Σ left · right )
//! ```
//!
//! The left factor does not change along the columns, nor the right along the rows. Each is a program
//! of its own: a load, a cast, codes times their group's scale, unpacked nibbles, a gather.

use std::cmp::Reverse;

use super::{AxisSet, Nest};
use crate::program::{Instruction, Value};
use crate::{BinaryOp, DType, ReductionOp};

/// A product is taken apart into at most this many multiplicands, since each squaring doubles them.
const MOST_MULTIPLICANDS: usize = 16;

/// One side of a [`Product`].
#[derive(Clone, Debug, Default)]
pub struct Factor {
    /// The values that are multiplied, at least one.
    pub multiplicands: Vec<Value>,
    /// The axes along which it changes.
    pub axes: AxisSet,
}

/// What an axis is to a [`Product`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum AxisRole {
    /// Kept, and only the factor at this position changes along it.
    Free(usize),
    /// Kept, and both factors or neither change along it.
    Batch,
    /// Summed.
    Depth,
}

/// A nest whose one reduction sums a product, and that stores once for each row.
#[derive(Clone, Debug)]
pub struct Product<'a> {
    /// The nest.
    pub nest: &'a Nest,
    /// The left and the right factor. The left has the largest multiplicand.
    pub factors: [Factor; 2],
    /// Scales of integer codes that do not change along the depth. The epilogue applies them to the sum.
    pub scales: Vec<Value>,
    /// Both factors count as zero unless all these hold.
    pub conditions: Vec<Value>,
    /// The `Reduce`.
    pub sum: Value,
}

impl<'a> Product<'a> {
    /// The product that `nest` is, if any.
    pub fn of(nest: &'a Nest) -> Option<Self> {
        let (program, kept) = (nest.program(), nest.kept_axes());
        let instructions = program.instructions();
        let mut reductions = (0..instructions.len())
            .filter(|&value| matches!(instructions[value], Instruction::Reduce(..)));
        let (Some(sum), None) = (reductions.next(), reductions.next()) else { return None };
        let Instruction::Reduce(ReductionOp::Sum, mut term) = instructions[sum] else {
            return None;
        };
        if nest.outputs().iter().any(|output| nest.moves_in_row(&output.strides)) {
            return None;
        }
        let mut conditions = Vec::new();
        while let Instruction::Select(condition, live, dead) = instructions[term]
            && matches!(instructions[dead], Instruction::Constant(_, 0))
        {
            conditions.push(condition);
            term = live;
        }

        let axes = nest.dependence();
        let (mut terms, mut scales): (Vec<_>, Vec<_>) =
            multiplicands(instructions, term).into_iter().partition(|&it| axes[it] & !kept != 0);
        // Moving a scale out of the sum would multiply a mask's zeros by it, and could let a sum of floats
        // overflow before it is scaled down. So it moves only for unmasked 8-bit codes, which are small.
        let is_code = |&term: &Value| matches!(instructions[term], Instruction::Cast(_, from) if program.dtype(from).is_integer() && program.dtype(from).size() == 1);
        let varying = terms.len();
        if !conditions.is_empty() || !terms.iter().any(is_code) {
            terms.append(&mut scales);
        }
        let mut factors = split(nest, &terms, varying, &axes)?;
        let masked = conditions.iter().fold(0, |all, &condition| all | axes[condition]);
        if masked & kept & !(factors[0].axes & factors[1].axes) != 0 {
            return None;
        }
        factors.iter_mut().for_each(|factor| factor.axes |= masked);
        Some(Self { nest, factors, scales, conditions, sum })
    }

    /// The type of the multiplicands and the sum.
    pub fn dtype(&self) -> DType {
        self.nest.program().dtype(self.sum)
    }

    /// What `axis` is to the product.
    pub fn role(&self, axis: usize) -> AxisRole {
        match self.factors.each_ref().map(|factor| factor.axes >> axis & 1 == 1) {
            _ if axis >= self.nest.kept_rank() => AxisRole::Depth,
            [true, false] => AxisRole::Free(0),
            [false, true] => AxisRole::Free(1),
            _ => AxisRole::Batch,
        }
    }

    /// The axes that have `role`.
    pub fn axes(&self, role: AxisRole) -> AxisSet {
        let members = (0..self.nest.extents().len()).filter(|&axis| self.role(axis) == role);
        members.fold(0, |axes, axis| axes | 1 << axis)
    }

    /// The rows and the columns of each result: how often an element of the other factor is used.
    pub fn sides(&self) -> [usize; 2] {
        [0, 1].map(|side| self.nest.size(self.axes(AxisRole::Free(side))))
    }

    /// The load or gather that `value` is, perhaps converted to a type that it promotes to.
    pub fn source(&self, value: Value) -> Option<Instruction> {
        let program = self.nest.program();
        match program.instructions()[value] {
            read @ (Instruction::Load(_) | Instruction::Gather { .. }) => Some(read),
            Instruction::Cast(dtype, from) if program.dtype(from).promote(dtype) == dtype => {
                self.source(from)
            }
            _ => None,
        }
    }

    /// The load or gather that the factor at `side` is, with no arithmetic but a conversion.
    pub fn stored_factor(&self, side: usize) -> Option<Instruction> {
        match self.factors[side].multiplicands[..] {
            [only] if self.conditions.is_empty() => self.source(only),
            _ => None,
        }
    }
}

/// The leaves of the tree of multiplications at `term`.
fn multiplicands(instructions: &[Instruction], term: Value) -> Vec<Value> {
    let (mut leaves, mut position) = (vec![term], 0);
    while position < leaves.len() && leaves.len() < MOST_MULTIPLICANDS {
        match instructions[leaves[position]] {
            Instruction::Binary(BinaryOp::Mul, left, right) => {
                leaves.splice(position..=position, [left, right]);
            }
            _ => position += 1,
        }
    }
    leaves
}

/// Shares `terms` between two factors, so that a scale goes with the codes that have its kept axes.
/// Each has one of the first `varying`.
fn split(nest: &Nest, terms: &[Value], varying: usize, axes: &[AxisSet]) -> Option<[Factor; 2]> {
    let kept = |at: usize| axes[terms[at]] & nest.kept_axes();
    let left = (0..varying).max_by_key(|&at| (nest.size(axes[terms[at]]), Reverse(at)))?;
    let right = (0..varying).filter(|&at| at != left).max_by_key(|&at| {
        let depth = nest.size(axes[terms[at]] & !nest.kept_axes());
        (kept(at) & !kept(left) != 0, kept(at) != kept(left), depth, Reverse(at))
    })?;
    let mut factors =
        [left, right].map(|at| Factor { multiplicands: vec![], axes: axes[terms[at]] });
    for (at, &term) in terms.iter().enumerate() {
        let cost = |factor: &Factor| {
            let gained = nest.size(kept(at) & !factor.axes);
            (gained, nest.size(factor.axes | axes[term]))
        };
        let is_right = at == right || at != left && cost(&factors[1]) <= cost(&factors[0]);
        let factor = &mut factors[usize::from(is_right)];
        factor.multiplicands.push(term);
        factor.axes |= axes[term];
    }
    Some(factors)
}
