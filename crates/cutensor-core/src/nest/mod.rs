//! Loop nests: a scalar program over a normalised iteration space.

mod bound;
mod build;
mod excerpt;
mod normalise;
mod product;

pub use bound::{Bound, Bounds};
pub use build::{NestOperand, NestSpec};
pub use excerpt::{Excerpt, Region};
pub use product::{AxisRole, Factor, Product};

use crate::program::{Instruction, Program, ProgramBuilder};
use crate::{DType, Result, TensorDescriptor};

/// An axis of a tensor that a computed value indexes, outside the iteration space.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Rows {
    /// How many rows there are.
    pub count: usize,
    /// Elements between neighbouring rows.
    pub stride: isize,
    /// Whether a store to an `I64` output keeps the greater of its value and what is there, as one
    /// atomic operation. Only then may two points write the same element.
    pub keeps_greatest: bool,
}

/// Axes of a nest, a bit for each.
pub type AxisSet = u64;

/// The axes along which `strides` move.
pub fn moving_axes(strides: &[isize]) -> AxisSet {
    strides.iter().rev().fold(0, |axes, &stride| axes << 1 | AxisSet::from(stride != 0))
}

/// How a nest walks one tensor.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Access {
    /// The tensor as its caller described it. Every element reached is one of its own.
    pub tensor: TensorDescriptor,
    /// Elements to step for each axis of the nest; zero where the tensor lacks the axis.
    pub strides: Vec<isize>,
    /// The indexed axis of a gathered input or scattered output.
    pub rows: Option<Rows>,
}

impl Access {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    /// Whether every point of the nest reaches the same element.
    pub fn is_uniform(&self) -> bool {
        self.rows.is_none() && self.strides.iter().all(|&stride| stride == 0)
    }
}

/// A [`Program`] and the space that it runs over.
///
/// The space has *kept* axes and then *reduced* axes; one point of the kept axes is a *row*.
/// Normalisation has given it these properties:
///
/// - Every extent is at least 2, and their product fits `isize`. Diagonals and broadcasts have
///   become strides, and neighbouring axes that every tensor walks alike are merged.
/// - Kept axes are in order of falling stride in the first output written, and reduced axes in
///   order of falling stride in the largest tensor that has them.
/// - With no reduced axis there is no `Reduce`: a reduction of one element has become that element,
///   and one of none a constant.
/// - An output is written once for each row, from a value that does not [vary](Self::varying)
///   along it, or else once for each point. No element is written twice: whoever makes a nest with an
///   indexed output sees to it that points which differ only in their row have different ones.
/// - Work that writes nothing has no stores and no axes.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Nest {
    program: Program,
    extents: Vec<usize>,
    kept_rank: usize,
    inputs: Vec<Access>,
    outputs: Vec<Access>,
    counters: Vec<Vec<isize>>,
    bounds: Vec<Bound>,
    is_empty_reduction: bool,
}

impl Nest {
    /// A nest that lists these arguments and computes nothing.
    pub(crate) fn listing(
        inputs: &[TensorDescriptor],
        outputs: &[TensorDescriptor],
        scalars: &[DType],
    ) -> Result<Self> {
        let types: Vec<_> = inputs.iter().map(TensorDescriptor::dtype).collect();
        let program = ProgramBuilder::new(&types, scalars).finish(vec![])?;
        let [inputs, outputs] = [inputs, outputs].map(|tensors| {
            let unused = |tensor| Access { tensor, strides: vec![], rows: None };
            tensors.iter().cloned().map(unused).collect()
        });
        let (extents, counters) = (vec![], vec![]);
        Ok(Self {
            program,
            extents,
            kept_rank: 0,
            inputs,
            outputs,
            counters,
            bounds: vec![],
            is_empty_reduction: false,
        })
    }

    /// What is computed at each point.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The extents of the kept axes and then of the reduced ones.
    pub fn extents(&self) -> &[usize] {
        &self.extents
    }

    /// How many axes are kept.
    pub fn kept_rank(&self) -> usize {
        self.kept_rank
    }

    /// The number of rows.
    pub fn kept_size(&self) -> usize {
        self.extents[..self.kept_rank].iter().product()
    }

    /// The number of points in a row.
    pub fn reduced_size(&self) -> usize {
        self.extents[self.kept_rank..].iter().product()
    }

    /// The inputs. One that no instruction reads has zero strides and may have no memory.
    pub fn inputs(&self) -> &[Access] {
        &self.inputs
    }

    /// The outputs. One that no store writes has zero strides and no memory.
    pub fn outputs(&self) -> &[Access] {
        &self.outputs
    }

    /// For each counter, what it gains for a step along each axis. All start from zero.
    pub fn counters(&self) -> &[Vec<isize>] {
        &self.counters
    }

    /// The axes, as modes, beyond whose bounds no point has an effect that anything reads. The program
    /// has its whole meaning without them, so a back end may skip those points or not.
    pub fn bounds(&self) -> &[Bound] {
        &self.bounds
    }

    /// The number of points that `axes` span.
    pub fn size(&self, axes: AxisSet) -> usize {
        self.axes(axes).map(|axis| self.extents[axis]).product()
    }

    /// The members of `axes`, outermost first.
    pub fn axes(&self, axes: AxisSet) -> impl DoubleEndedIterator<Item = usize> + Clone + use<> {
        (0..self.extents.len()).filter(move |axis| axes >> axis & 1 == 1)
    }

    /// The kept axes.
    pub fn kept_axes(&self) -> AxisSet {
        (1 << self.kept_rank) - 1
    }

    /// For each value, the axes along which it can change.
    pub fn dependence(&self) -> Vec<AxisSet> {
        let mut sets: Vec<AxisSet> = Vec::with_capacity(self.program.instructions().len());
        for &instruction in self.program.instructions() {
            let own = match instruction {
                Instruction::Counter(counter) => moving_axes(&self.counters[counter]),
                _ => instruction.input().map_or(0, |it| moving_axes(&self.inputs[it].strides)),
            };
            let all = instruction.operands().fold(own, |axes, operand| axes | sets[operand]);
            let is_reduce = matches!(instruction, Instruction::Reduce(..));
            sets.push(if is_reduce { all & self.kept_axes() } else { all });
        }
        sets
    }

    /// Whether a reduced extent was 0, so that constants have replaced the reductions.
    pub fn is_empty_reduction(&self) -> bool {
        self.is_empty_reduction
    }

    /// Whether `strides` move along a reduced axis. An output that does is written at each point.
    pub fn moves_in_row(&self, strides: &[isize]) -> bool {
        strides[self.kept_rank..].iter().any(|&stride| stride != 0)
    }

    /// For each value, whether it can differ between the points of one row.
    pub fn varying(&self) -> Vec<bool> {
        let input_moves = |input: usize| self.moves_in_row(&self.inputs[input].strides);
        varying(&self.program, input_moves, |counter| self.moves_in_row(&self.counters[counter]))
    }

    /// Whether `input` may be the very memory of `output`.
    ///
    /// A back end makes that work by finishing all loads of an element before any store to it, and
    /// by storing at each point only in its last pass over a row.
    pub fn allows_in_place(&self, input: usize, output: usize) -> bool {
        let (read, written) = (&self.inputs[input], &self.outputs[output]);
        let is_read = || {
            self.program.instructions().iter().any(|instruction| instruction.input() == Some(input))
        };
        // The threads of a split row would race to read what one of them writes once for the row.
        let races_in_row = self.kept_rank < self.extents.len()
            && !self.moves_in_row(&written.strides)
            && self.outputs.iter().any(|other| self.moves_in_row(&other.strides));
        let is_aligned = read.dtype() == written.dtype()
            && read.strides == written.strides
            && read.rows.is_none()
            && written.rows.is_none();
        is_aligned && !races_in_row || !is_read()
    }
}

fn varying(
    program: &Program,
    input_moves: impl Fn(usize) -> bool,
    counter_moves: impl Fn(usize) -> bool,
) -> Vec<bool> {
    let mut varies = Vec::with_capacity(program.instructions().len());
    for &instruction in program.instructions() {
        varies.push(match instruction {
            Instruction::Reduce(..) => false,
            Instruction::Counter(counter) => counter_moves(counter),
            _ => {
                instruction.input().is_some_and(&input_moves)
                    || instruction.operands().any(|value| varies[value])
            }
        });
    }
    varies
}
